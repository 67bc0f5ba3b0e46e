"""The squared loss on a working set, where it is one quadratic at every point."""

import numpy as np

from jaxreg.penalties import Penalty
from jaxreg.solvers.quadratic.base import QuadraticTerm
from jaxreg.solvers.quadratic.hessians import Factored, Gram, Hessian, MatrixFree
from jaxreg.solvers.quadratic.subproblem import Subproblem
from jaxreg.solvers.quadratic.tolerance import Tolerance
from jaxreg.solvers.working_set.features import Fits, gather
from jaxreg.solvers.working_set.model import TRIAL_PRODUCTS, Improvement, Model

# Hessian entries to solve with at once. Fewer, larger operations spare the interpreter lock.
_BATCH_ENTRIES = 2**20


class LeastSquares(Model):
    def begin_round(self, folds: np.ndarray, penalty: Penalty, features: np.ndarray) -> int:
        m = features.shape[1]
        self._forms = self.settings.hessian_forms(self.problem, penalty, m)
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
