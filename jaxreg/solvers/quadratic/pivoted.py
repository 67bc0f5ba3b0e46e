"""Block principal pivoting (pivoting.py) on a small working set, from a support that is near."""

from typing import Any

import numpy as np

from jaxreg.penalties import Penalty
from jaxreg.solvers.quadratic.base import Method, Outcome, QuadraticTerm, Start
from jaxreg.solvers.quadratic.hessians import Gram, Hessian
from jaxreg.solvers.quadratic.pivoting import DAMPING, HUGE, Net, pivot
from jaxreg.solvers.quadratic.tableau import Tableau
from jaxreg.solvers.quadratic.tolerance import Tolerance


class Pivoting(Method):
    def __init__(self, hessian: Any, penalty: Any, start: Start, tolerance: Tolerance) -> None:
        super().__init__(hessian, penalty, start, tolerance)
        self._l1, self._l2 = (rate + 0 * start.coef for rate in penalty.coordinatewise().rates())
        self._unit = self.diagonal[:, 0] ** -0.5
        matrix = hessian.matrix * self._unit * self._unit.mT
        self._tableau: Tableau | None = Tableau(matrix, matrix.shape[-1], single=False)

    @staticmethod
    def supports(hessian: Hessian, penalty: Penalty) -> bool:
        form = penalty.coordinatewise()
        return isinstance(hessian, Gram) and bool(form and not (form.is_bounded or form.is_ridge))

    def improve(
        self, quadratic: QuadraticTerm, coef: np.ndarray, last: Outcome | None, tolerance: Tolerance
    ) -> Outcome | None:
        tableau, self._tableau = self._tableau, None  # after one failure it is not tried again
        if tableau is None:
            return None
        unit, l1, l2 = self._unit, self._l1, self._l2
        # Pivoting would count on the ridge term to shrink the gap, which `Tolerance` does not.
        tol = tolerance.aim.min() / (100 if l2.any() else 1)
        thresholds = np.minimum(l1[:, :, 0] * unit, HUGE)
        net = Net(thresholds, l2[:, :, 0] * unit**2, tolerance.null[:, 0], tol)
        start, neg_grad = coef[:, :, 0] / unit, quadratic.neg_grad(coef)[:, :, 0] * unit
        usual = (start != 0).mean(axis=1, keepdims=True) >= 0.5
        try:
            tableau.sweep(usual, np.maximum(net.ridge[:, start.shape[1] // 2, None], DAMPING))
            result = pivot(tableau, net, start, neg_grad, fresh=True)
        except np.linalg.LinAlgError:
            return None
        if not result.settled:
            return None
        self._tableau, coef = tableau, (result.coef * unit)[:, :, None]
        neg_grad = quadratic.neg_grad(coef)
        subgradient = np.where(coef != 0, np.copysign(l1, coef), np.clip(neg_grad, -l1, l1))
        subgradient += l2 * coef
        residual = abs(neg_grad - subgradient)
        error = np.minimum(tolerance.error(coef, residual), 1)
        return Outcome(coef, subgradient, residual, error, result.n_iter + 1)
