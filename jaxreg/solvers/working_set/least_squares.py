"""The squared loss on a working set, where it is one quadratic at every point."""

import numpy as np

from jaxreg.penalties import Penalty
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


class LeastSquares(Model):
    def begin_round(self, folds: np.ndarray, penalty: Penalty, features: np.ndarray) -> int:
        problem, (n, p), m = self.problem, self.problem.design.matrix.shape, features.shape[1]
        self._forms = self.settings.hessian_forms(problem, penalty, m)
        # Grams of which each fold's is a part, and where folds and features are in them.
        self._grams, self._rows, self._columns = problem.grams, np.arange(problem.n_folds), None
        if problem.grams is None and self._forms == [Gram]:
            columns, self._columns = pool(features, n_features=p)
            size = len(columns) ** 2 * len(folds)
            # One pass over the rows for all folds, if that spares more than mixing them costs.
            if size * (n / len(folds) + 100) < n * m * m * len(folds) and size <= _POOLED_ENTRIES:
                pooled = problem.select(folds)
                self._grams = fold_grams(pooled.with_design(pooled.design.take(columns)))
                self._rows[folds] = np.arange(len(folds))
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
        if self._grams is not None:
            if features.shape[1] == self._grams.shape[1]:
                return Gram(self._grams[self._rows[folds]])
            index = features if self._columns is None else self._columns[features]
            pairs = zip(self._rows[folds], index, strict=True)
            return Gram(np.stack([self._grams[row][i].take(i, axis=1) for row, i in pairs]))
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
