"""Douglas-Rachford splitting (solvers/splitting.py) with step sizes that make it converge quickly.

The best uniform metric is near the geometric mean of the Hessian's extreme eigenvalues (Giselsson
and Boyd, 2017). A metric that is small on coefficients sure to stay nonzero makes the step on those
nearly a Newton step.
"""

import numpy as np

from jaxreg.backend import lane_max, lane_sum, ratio
from jaxreg.penalties import Penalty
from jaxreg.solvers.quadratic.base import Method, Outcome, QuadraticTerm, Start, evened
from jaxreg.solvers.quadratic.cycles import Cycles
from jaxreg.solvers.quadratic.hessians import Hessian, MatrixFree
from jaxreg.solvers.quadratic.tolerance import Tolerance

_BALANCE = 0.2  # times the geometric mean of the extreme curvatures
_SAFE_MOVES = 1 / 3  # steps lengthen once a coefficient is this many typical moves from zero
_LONGEST = 10
_RETRY_FACTORS = (1, 1, 5, 1 / 5, 25, 1 / 25)


class DouglasRachford(Method):
    """Each call takes one cycle of iterations, unless the start is good enough."""

    def __init__(
        self, hessian: Hessian, penalty: Penalty, start: Start, tolerance: Tolerance
    ) -> None:
        super().__init__(hessian, penalty, start, tolerance)
        metric = _metric(hessian, self.diagonal, penalty, start, tolerance.stalls)
        try:
            self._splitting = Cycles(hessian, penalty, metric, tolerance.stalls)
        except np.linalg.LinAlgError:  # rounding made a singular Hessian indefinite
            self._splitting = Cycles(hessian, penalty, metric + 1e-6 * self.diagonal, 1)
        if len(penalty.pieces) > 1:
            self._splitting.restart(start.coef, start.neg_grad)
        else:  # one proximal step makes a point and a subgradient that belong together
            step = 1 / evened(penalty, np.maximum(self.diagonal, metric * (tolerance.stalls > 0)))
            point = start.coef + step * start.neg_grad
            coef = penalty.proximal_map(step)(point)
            self._splitting.restart(coef, (point - coef) / step)
        self._quadratic: QuadraticTerm | None = None
        self._outcome: Outcome | None = None

    @staticmethod
    def supports(hessian: Hessian, penalty: Penalty) -> bool:
        return not isinstance(hessian, MatrixFree)

    def improve(
        self, quadratic: QuadraticTerm, coef: np.ndarray, last: Outcome | None, tolerance: Tolerance
    ) -> Outcome:
        splitting, steps = self._splitting, min(self._splitting.cycle_length, tolerance.max_iter)
        if last is not None and self._outcome is not None and last is not self._outcome:
            splitting.restart(last.coef, last.subgradient)  # another method has moved on
            self._quadratic = None
        if quadratic is not self._quadratic:
            self._quadratic, self._outcome = quadratic, splitting.measure(quadratic, tolerance)
            if not self._outcome.error.max() > 1 or steps <= 0:
                return self._outcome
        splitting.cycle(steps)
        self._outcome = splitting.measure(quadratic, tolerance)._replace(n_iter=steps)
        return self._outcome


def _metric(
    hessian: Hessian, diagonal: np.ndarray, penalty: Penalty, start: Start, stalls: int
) -> np.ndarray:
    """One value per feature, for a round that follows `stalls` unfinished ones.

    Relative to the diagonal, the extreme curvatures are about 1 and that along the last move. A
    coefficient that is large beside the typical move will not reach zero, and takes longer steps.
    """
    if penalty.structure.coupling == "all" and penalty.structure.convex:
        return _uniform(diagonal, start) * _RETRY_FACTORS[stalls % len(_RETRY_FACTORS)]
    last_move, root = start.last_move, np.sqrt(diagonal)
    moves = abs(last_move) * root
    along_move = ratio(lane_sum(last_move * hessian.product(last_move)), lane_sum(moves**2), 0.5)
    base = _BALANCE * np.sqrt(np.clip(along_move, 1e-10, 1))
    typical = lane_sum(moves) / np.maximum(lane_sum(last_move != 0), 1)
    size = abs(start.coef).min(axis=1, keepdims=True).mean(axis=2, keepdims=True) * root
    size *= last_move.any(axis=2, keepdims=True)  # a still one is held by a bound
    metric = diagonal * base / np.clip(ratio(size, _SAFE_MOVES * typical), 1, _LONGEST)
    stiffness = penalty.curvature(start.coef)
    # A short group is stiff sideways, but must be free to grow.
    if penalty.structure.coupling == "group":
        stiffness = np.minimum(stiffness, 2 * base * diagonal)
    metric += stiffness.mean(axis=(1, 2), keepdims=True) if np.ndim(stiffness) else stiffness
    if not penalty.structure.convex:  # short enough steps always converge
        metric += diagonal * min((3.0 ** min(stalls, 20) - 1) / 2, diagonal.shape[-1])
    if penalty.structure.jumps:  # each jump is then its coordinate's best move
        metric = np.maximum(metric, diagonal)
    return evened(penalty, metric)


def _uniform(diagonal: np.ndarray, start: Start) -> np.ndarray:
    """Midway between the loss's typical curvature and the penalty's, about |gradient| / |coef|."""
    typical = np.exp(np.log(diagonal).mean(axis=-1, keepdims=True))
    own = np.sqrt(ratio(lane_sum(start.neg_grad**2), lane_sum(start.coef**2), np.inf))
    own = np.log(np.clip(own, 1e-6 * typical, lane_max(diagonal))).mean(axis=1, keepdims=True)
    return np.sqrt(np.exp(own) * typical) * np.ones_like(diagonal)
