"""A Newton step's elastic net by block pivoting, which is quick once the support has settled."""

import numpy as np

from jaxreg.penalties import Penalty
from jaxreg.solvers.host.effort import Effort
from jaxreg.solvers.host.hessians import Gram
from jaxreg.solvers.host.pivoting.exchange import DAMPING, Net, pivot
from jaxreg.solvers.host.pivoting.rates import HUGE
from jaxreg.solvers.host.pivoting.tableau import Tableau
from jaxreg.solvers.host.products.orthants import rates_of
from jaxreg.solvers.host.subproblem import Outcome
from jaxreg.solvers.host.working_set import WorkingSet

_MOST_ENTRIES = 150  # beyond this, splitting's matrix products are faster


def pays_to_pivot(penalty: Penalty, coef: np.ndarray, effort: Effort) -> bool:
    is_net = {term.kind for term in penalty.terms} in ({"l1"}, {"l1", "ridge"})
    return is_net and coef.shape[-2] == 1 and coef.shape[-1] <= _MOST_ENTRIES and not effort.stalls


class PivotedModel:
    """Minimizes ``b' G b / 2 - linear . b + penalty(b)``, each time from the last solution."""

    def __init__(self, gram: Gram, penalty: Penalty, start: WorkingSet, effort: Effort) -> None:
        self._gram, self._start = gram, start
        self.coef = start.coef
        self._thresholds, self._ridge = rates_of(penalty, start.coef)
        self._unit = np.maximum(gram.diagonal(), 1e-6 * effort.curvature)[:, 0] ** -0.5
        matrix = gram.matrix * self._unit * self._unit.mT
        self._tableau = Tableau(matrix, matrix.shape[-1], rough=False)

    def solve(self, linear: np.ndarray, effort: Effort) -> Outcome | None:
        """None if the support does not settle."""
        unit, coef = self._unit, self.coef[:, :, 0]
        thresholds = np.minimum(self._thresholds[:, :, 0] * unit, HUGE)
        # Pivoting would count on the ridge term to shrink the gap, which `Effort` does not.
        tol = effort.aim.min() / (100 if self._ridge.any() else 1)
        net = Net(thresholds, self._ridge[:, :, 0] * unit**2, effort.null[:, 0], tol)
        pull = (linear - self._gram.product(self.coef))[:, :, 0] * unit
        usual = (coef != 0).mean(axis=1, keepdims=True) >= 0.5
        ridge = np.maximum(net.ridge[:, coef.shape[1] // 2, None], DAMPING)
        try:
            self._tableau.sweep(usual, ridge)
            result = pivot(self._tableau, net, coef / unit, pull, fresh=True)
        except np.linalg.LinAlgError:
            return None
        if not result.settled:
            return None
        coef = self.coef = (result.coef * unit)[:, :, None]
        pull = linear - self._gram.product(coef)
        held = np.clip(pull, -self._thresholds, self._thresholds)
        subgradient = np.where(coef != 0, np.copysign(self._thresholds, coef), held)
        subgradient += self._ridge * coef
        residual = abs(pull - subgradient)
        error = np.minimum(effort.error(coef, residual), 1)
        return Outcome(
            coef, subgradient, 0.0, residual, error, self._start.drift, result.n_iter + 1
        )
