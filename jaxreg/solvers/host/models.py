"""The loss as the working-set engine uses it: solved on a few features, checked on all."""

import functools
from typing import NamedTuple, Self

import numpy as np

from jaxreg.penalties import Penalty
from jaxreg.problem import Evaluation, Problem, evaluate
from jaxreg.problem.quadratic import quadratic_evaluation
from jaxreg.solvers.host.effort import Effort
from jaxreg.solvers.host.grams import FoldGrams
from jaxreg.solvers.host.hessians import Factored, Gram, Hessian, MatrixFree, form_for
from jaxreg.solvers.host.products.budget import ProductBudget
from jaxreg.solvers.host.products.model import least_squares_by_products
from jaxreg.solvers.host.rough_matrix import RoughMatrix
from jaxreg.solvers.host.subproblem import Subproblem
from jaxreg.solvers.host.working_set import WorkingSet, everything, gather, pool, scatter

# With fewer rows than this, a fold's Gram is cheaper to form than to look up.
_FEW_ROWS = 150
# Hessian entries to solve with at once. Fewer, larger operations spare the interpreter lock.
_BATCH_ENTRIES = 2**20


class Improvement(NamedTuple):
    """The result of one round on the working sets of some folds."""

    coef: np.ndarray
    intercept: np.ndarray
    error: np.ndarray  # per lane; at most 1 where the aim was met
    residual: np.ndarray  # of the optimality condition, per coefficient
    drift: np.ndarray
    n_iter: int


class Model:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.curvature = problem.curvature

    def select(self, folds: np.ndarray) -> Self:
        """A model of some folds that can run on another thread."""
        return type(self)(self.problem.select(folds))

    def evaluate(self, folds: np.ndarray, fits: WorkingSet, free: np.ndarray) -> Evaluation:
        """The loss's side of the certificate, over all features."""
        problem = self.problem if len(folds) == self.problem.n_folds else self.problem.select(folds)
        p = problem.design.n_features
        columns, position = pool(fits.features, n_features=p)
        if len(columns) > p / 2:
            eta = problem.predict(scatter(fits.coef, fits.features, p), fits.intercept)
        else:
            coef = scatter(fits.coef, position[fits.features], len(columns))
            eta = problem.with_design(problem.design.take(columns)).predict(coef, fits.intercept)
        return evaluate(problem, eta, free)

    def pull(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """The negative gradient in every fold, for one lambda."""
        used = np.flatnonzero(coef.any(axis=(0, 1, 2)) | (np.arange(coef.shape[-1]) == 0))
        features = np.broadcast_to(used, (len(coef), len(used)))
        fits = WorkingSet(features, coef[..., used], coef, intercept, coef)
        return self.evaluate(np.arange(len(coef)), fits, used[:0]).pull

    def begin_round(self, index: np.ndarray) -> int:
        """Prepare for all folds' working sets; say how many `improve` should take together."""
        return max(_BATCH_ENTRIES // index.shape[1] ** 2, 1)

    def improve(
        self, folds: np.ndarray, penalty: Penalty, start: WorkingSet, effort: Effort
    ) -> Improvement:
        """Optimize over the working set."""
        raise NotImplementedError


class LeastSquares(Model):
    """The squared loss, whose Hessian is the same at every point."""

    def __init__(
        self,
        problem: Problem,
        full_grams: np.ndarray | None = None,
        null_pull: np.ndarray | None = None,
    ) -> None:
        super().__init__(problem)
        self.rough_matrix = RoughMatrix()
        self._budget = ProductBudget()
        if null_pull is None:
            residual = problem.weights * (problem.y - problem.null_intercept)
            null_pull = problem.design.transpose_dot(residual)
        self.null_pull: np.ndarray = null_pull
        self.full_grams = full_grams  # of all features, for tall data

    @functools.cached_property
    def _grams(self) -> FoldGrams:
        return FoldGrams(self.problem)

    def select(self, folds: np.ndarray) -> Self:
        grams = None if self.full_grams is None else self.full_grams[folds]
        part = type(self)(self.problem.select(folds), grams, self.null_pull[folds])
        part.rough_matrix = self.rough_matrix
        return part

    def begin_round(self, index: np.ndarray) -> int:
        self._wanted = index
        return super().begin_round(index)

    def pull(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        return super().pull(coef, intercept) if coef.any() else self.null_pull

    def _looks_up(self, index: np.ndarray) -> bool:
        matrix = self.problem.design.matrix
        many_rows = matrix.shape[0] > _FEW_ROWS
        return self.full_grams is None and many_rows and form_for(matrix, index.shape[1]) is Gram

    def hessian(self, folds: np.ndarray, index: np.ndarray) -> Hessian:
        m, p = index.shape[1], self.problem.design.n_features
        if self.full_grams is not None:
            if m == p:
                return Gram(self.full_grams[folds])
            pairs = zip(folds, index, strict=True)
            return Gram(np.stack([self.full_grams[f][i].take(i, axis=1) for f, i in pairs]))
        if self._looks_up(index):
            self._grams.shared.include(np.unique(self._wanted))  # one wide product for all folds
            return Gram(self._grams(folds, index))
        form = form_for(self.problem.design.matrix, m)
        if form is MatrixFree:
            design, w = (
                self.problem.design.select(folds).take_per_fold(index),
                self.problem.weights[folds],
            )
            return MatrixFree(lambda v: design.transpose_dot(w * design.dot(v)), design.variance)
        factor = self._factor(folds, index)
        return Factored(factor) if form is Factored else Gram(factor @ factor.mT)

    def whole_hessian(self, fold: int) -> Gram | Factored:
        """One fold's Hessian in all features, in whichever form is smaller."""
        n, p = self.problem.design.matrix.shape
        folds, index = np.array([fold]), everything(1, p)
        if p > n:
            return Factored(self._factor(folds, index))
        if self.full_grams is not None:
            return Gram(self.full_grams[folds])
        self._grams.shared.include(index[0])
        return Gram(self._grams(folds, index))

    def _factor(self, folds: np.ndarray, index: np.ndarray) -> np.ndarray:
        columns = self.problem.design.select(folds).take_per_fold(index).columns()
        columns *= np.sqrt(self.problem.weights[folds])
        return columns[:, 0]

    def with_full_grams(self, grams: np.ndarray) -> Self:
        """The same model given every fold's whole Gram, after which no step touches the rows."""
        return type(self)(self.problem, grams, self.null_pull)

    def evaluate(self, folds: np.ndarray, fits: WorkingSet, free: np.ndarray) -> Evaluation:
        if self.full_grams is None or len(free):
            return super().evaluate(folds, fits, free)
        coef = scatter(fits.coef, fits.features, self.problem.design.n_features)
        null_pull = self.null_pull[folds]
        grams = self.full_grams if len(folds) == len(self.full_grams) else self.full_grams[folds]
        pull = null_pull - Gram(grams).product(coef)
        return quadratic_evaluation(coef, null_pull, pull, self.problem.null_objective[folds])

    def improve(
        self, folds: np.ndarray, penalty: Penalty, start: WorkingSet, effort: Effort
    ) -> Improvement:
        null_pull, outcome = gather(self.null_pull[folds], start.features), None
        if self.full_grams is None:
            problem = self.problem.select(folds)
            outcome = least_squares_by_products(
                problem, penalty, start, null_pull, effort, self._budget
            )
        if outcome is None or (outcome.error > 1).any():
            start = start if outcome is None else start._replace(coef=outcome.coef)
            hessian = self.hessian(folds, start.features)
            outcome = Subproblem(hessian, penalty, start, effort).solve(null_pull, effort)
        return Improvement(
            outcome.coef,
            start.intercept,
            outcome.error,
            outcome.residual,
            outcome.drift,
            outcome.n_iter,
        )
