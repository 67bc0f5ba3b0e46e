"""The inverse step sizes that make Douglas-Rachford splitting converge quickly."""

import numpy as np

from jaxreg.backend import lane_max, lane_sum, ratio
from jaxreg.penalties import Penalty
from jaxreg.solvers.host.hessians import Stored
from jaxreg.solvers.host.working_set import WorkingSet

_BALANCE = 0.2  # times the geometric mean of the extreme curvatures
_SAFE_DRIFTS = 1 / 3  # steps lengthen once a coefficient is this many typical drifts from zero
_LONGEST = 10
_RETRY_FACTORS = (1, 1, 5, 1 / 5, 25, 1 / 25)


def splitting_metric(
    hessian: Stored, diagonal: np.ndarray, penalty: Penalty, start: WorkingSet, stalls: int
) -> np.ndarray:
    """One value per feature, for a round that follows `stalls` unfinished ones.

    The best uniform value is near the geometric mean of the extreme curvatures on the set, which
    relative to the diagonal are about 1 and the curvature along the drift. A coefficient that is
    large beside the typical drift will not reach zero, and takes longer steps.
    """
    if penalty.coupling == "all" and penalty.convex:
        return _uniform(diagonal, start) * _RETRY_FACTORS[stalls % len(_RETRY_FACTORS)]
    drift, root = start.drift, np.sqrt(diagonal)
    moves = abs(drift) * root
    along_drift = ratio(lane_sum(drift * hessian.product(drift)), lane_sum(moves**2), 0.5)
    base = _BALANCE * np.sqrt(np.clip(along_drift, 1e-10, 1))
    typical = lane_sum(moves) / np.maximum(lane_sum(drift != 0), 1)
    size = abs(start.coef).min(axis=1, keepdims=True).mean(axis=2, keepdims=True) * root
    size *= drift.any(axis=2, keepdims=True)  # a still one is held by a bound
    metric = diagonal * base / np.clip(ratio(size, _SAFE_DRIFTS * typical), 1, _LONGEST)
    stiffness = penalty.stiffness(start.coef)
    if penalty.coupling == "group":  # a short group is stiff sideways, but must be free to grow
        stiffness = np.minimum(stiffness, 2 * base * diagonal)
    metric += stiffness.mean(axis=(1, 2), keepdims=True) if np.ndim(stiffness) else stiffness
    if not penalty.convex:  # short enough steps always converge
        metric += diagonal * min((3.0 ** min(stalls, 20) - 1) / 2, diagonal.shape[-1])
    if penalty.jumps:  # each jump is then its coordinate's best move
        metric = np.maximum(metric, diagonal)
    return evened(penalty, metric)


def _uniform(diagonal: np.ndarray, start: WorkingSet) -> np.ndarray:
    """Midway between the loss's typical curvature and the penalty's, about |pull| / |coef|."""
    typical = np.exp(np.log(diagonal).mean(axis=-1, keepdims=True))
    own = np.sqrt(ratio(lane_sum(start.pull**2), lane_sum(start.coef**2), np.inf))
    own = np.log(np.clip(own, 1e-6 * typical, lane_max(diagonal))).mean(axis=1, keepdims=True)
    return np.sqrt(np.exp(own) * typical) * np.ones_like(diagonal)


def evened(penalty: Penalty, values: np.ndarray) -> np.ndarray:
    """Positive values, made equal over the coefficients that the prox couples."""
    return values if penalty.coupling == "entry" else np.exp(penalty.block_mean(np.log(values)))
