"""FISTA (Beck and Teboulle, 2009) on a working set whose Hessian is known only by its products."""

import numpy as np

from jaxreg.penalties import Penalty
from jaxreg.solvers.first_order.proximal_gradient import Composite, proximal_gradient
from jaxreg.solvers.quadratic.base import Method, Outcome, QuadraticTerm, evened
from jaxreg.solvers.quadratic.hessians import Hessian
from jaxreg.solvers.quadratic.tolerance import Tolerance
from jaxreg.threads import checkpoint


class ProximalGradient(Method):
    @staticmethod
    def supports(hessian: Hessian, penalty: Penalty) -> bool:
        return True

    def improve(
        self, quadratic: QuadraticTerm, coef: np.ndarray, last: Outcome | None, tolerance: Tolerance
    ) -> Outcome:
        def finished(coef: np.ndarray, residual: np.ndarray) -> np.ndarray:
            checkpoint()
            return tolerance.error(coef, np.minimum(abs(residual), 1e100)) <= 1

        proximals = tuple(
            lambda v, step, piece=piece: piece.proximal_map(step)(v)
            for piece in self.penalty.pieces
        )
        metric = evened(self.penalty, self.diagonal)
        objective = Composite(lambda b: -quadratic.neg_grad(b), proximals, metric, 1.0, affine=True)
        coef, residual, n_iter = proximal_gradient(objective, coef, finished, tolerance.max_iter)
        subgradient, error = (
            residual + quadratic.neg_grad(coef),
            tolerance.error(coef, abs(residual)),
        )
        return Outcome(coef, subgradient, abs(residual), error, n_iter)
