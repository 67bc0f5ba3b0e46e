"""The squared loss on a working set, where it is one quadratic at every point."""

import numpy as np

from jaxreg.penalties import Penalty
from jaxreg.problem import Problem
from jaxreg.problem.grams import fold_grams
from jaxreg.solvers.quadratic.base import QuadraticTerm
from jaxreg.solvers.quadratic.hessians import Factored, Gram, Hessian, MatrixFree
from jaxreg.solvers.quadratic.subproblem import Subproblem
from jaxreg.solvers.quadratic.tolerance import Tolerance
from jaxreg.solvers.solution import pool
from jaxreg.solvers.working_set.features import Fits, gather
from jaxreg.solvers.working_set.model import TRIAL_PRODUCTS, Improvement, Model

# Hessian entries to solve with at once. Fewer, larger operations spare the interpreter lock.
_BATCH_ENTRIES = 2**20
_POOLED_ENTRIES = 2**25
_MIXING_ROWS = 500  # mixing and gathering one fold's Gram costs about as much as this many rows


class _Pool:
    """The Grams of all the folds' features, formed for `count` of the folds at a time."""

    def __init__(
        self,
        problem: Problem,
        columns: np.ndarray,
        position: np.ndarray,
        folds: np.ndarray,
        count: int,
    ) -> None:
        self._problem = problem.with_design(problem.design.take(columns))
        self._position, self._folds, self._count = position, folds, count
        self._grams: dict[int, np.ndarray] = {}

    def gram(self, fold: int, features: np.ndarray) -> np.ndarray:
        if fold not in self._grams:
            chosen = self._folds[self._folds >= fold][: self._count]
            self._grams.clear()
            self._grams.update(zip(chosen, fold_grams(self._problem.select(chosen)), strict=True))
        own = self._position[features]
        return self._grams[fold][own].take(own, axis=1)


class LeastSquares(Model):
    def begin_round(self, folds: np.ndarray, penalty: Penalty, features: np.ndarray) -> int:
        problem, (n, p), m = self.problem, self.problem.design.matrix.shape, features.shape[1]
        self._forms, self._pool = self.settings.hessian_forms(problem, penalty, m), None
        if problem.grams is None and self._forms == [Gram]:
            columns, position = pool(features, n_features=p)
            room = max(_POOLED_ENTRIES, 2 * problem.design.matrix.cost)
            count = min(room // len(columns) ** 2, len(folds))
            # One pass over the rows for several folds, if that spares more than mixing them costs.
            if len(columns) ** 2 * (n + _MIXING_ROWS * count) < n * m * m * count:
                self._pool = _Pool(problem, columns, position, folds, count)
        return max(_BATCH_ENTRIES // m**2, 1)

    def improve(
        self, folds: np.ndarray, penalty: Penalty, fits: Fits, tolerance: Tolerance
    ) -> Improvement:
        correlation, start = gather(self.problem.correlation[folds], fits.features), fits.start
        for form in self._forms:
            hessian = self._hessian(form, folds, fits.features)
            subproblem = Subproblem(hessian, penalty, start, self.settings)
            limit = tolerance.max_iter if form is self._forms[-1] else TRIAL_PRODUCTS
            limited = tolerance._replace(max_iter=min(limit, tolerance.max_iter))
            outcome = subproblem.solve(QuadraticTerm(hessian, correlation), limited)
            if not subproblem.n_unfinished:
                break
            start = start._replace(coef=outcome.coef)
        last_move = subproblem.last_move(tolerance.stalls)
        return Improvement(
            outcome.coef, fits.intercept, outcome.error, outcome.residual, last_move, outcome.n_iter
        )

    def _hessian(self, form: type, folds: np.ndarray, features: np.ndarray) -> Hessian:
        grams, pairs = self.problem.grams, zip(folds, features, strict=True)
        if self._pool is not None:
            return Gram(np.stack([self._pool.gram(*pair) for pair in pairs]))
        if grams is not None and features.shape[1] == grams.shape[1]:
            return Gram(grams[folds])
        if grams is not None:
            return Gram(np.stack([grams[fold][own].take(own, axis=1) for fold, own in pairs]))
        design = self.problem.design.select(folds).take_per_fold(features)
        weights = self.problem.weights[folds]
        if form is MatrixFree:
            return MatrixFree(
                lambda v: design.transpose_dot(weights * design.dot(v), balanced=True),
                design.variance,
            )
        if form is Gram and design.n_rows > design.n_features:
            return Gram(design.gram(weights, recentre=False))
        factor = design.columns()[:, 0]
        factor *= np.sqrt(weights[:, 0])
        return Factored(factor) if form is Factored else Gram(factor @ factor.mT)
