"""Solving on one working set: how accurately, and with which step sizes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxreg.backend import lane_max, lane_sum, ratio
from jaxreg.penalties import Penalty
from jaxreg.solvers.host.douglas_rachford import CYCLE, DouglasRachford, Outcome
from jaxreg.solvers.host.hessians import Hessian
from jaxreg.solvers.host.working_set import WorkingSet

_K = 0.3
_SP = 100
_MO = 3
_CY = 8


class Effort(NamedTuple):
    """What one round on a working set should achieve, and what it may spend."""

    aim: np.ndarray  # the relative gap and residual to reach, in each lane
    null: np.ndarray  # the objective that they are relative to
    curvature: np.ndarray  # the units of the residual
    stalls: int  # earlier rounds that ran out of iterations on these lanes
    max_iter: int

    def error(self, coef: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """A cheap stand-in for the certificate, in units of the aim."""
        gap = lane_max(residual) * lane_sum(abs(coef)) / self.null
        size = np.sqrt(self.curvature)
        reach = np.sqrt(2 * self.null)
        rounding = 2 * np.finfo(float).eps * (1 + lane_sum(size * abs(coef)) / reach)
        scaled = lane_max(residual / size) / reach
        return np.minimum(np.maximum(1.5 * gap, scaled) / self.aim, scaled / rounding)


def prepare(
    hessian: Hessian, penalty: Penalty, start: WorkingSet, effort: Effort
) -> tuple[DouglasRachford, np.ndarray, np.ndarray]:
    """Factorize, and turn the start into a point and a subgradient that belong together."""
    diagonal = hessian.diagonal()
    diagonal = np.maximum(diagonal, 1e-6 * effort.curvature)
    metric = _metric(hessian, diagonal, penalty, start, effort.stalls)
    try:
        splitting = DouglasRachford(hessian, penalty, metric, rough=effort.stalls == 0)
    except np.linalg.LinAlgError:  # rounding made a singular Hessian indefinite
        splitting = DouglasRachford(hessian, penalty, metric + 1e-6 * diagonal, rough=False)
    if len(penalty.pieces) > 1:
        return splitting, start.coef, np.tile(start.pull, (len(penalty.pieces), 1))
    step = np.exp(-penalty.block_mean(np.log(np.maximum(diagonal, metric))))
    point = start.coef + step * start.pull
    coef = penalty.proximal_map(step)(point)
    return splitting, coef, (point - coef) / step


def solve_quadratic(
    hessian: Hessian,
    pull_at: Callable[[np.ndarray], np.ndarray],
    penalty: Penalty,
    start: WorkingSet,
    effort: Effort,
) -> Outcome:
    splitting, coef, subgradient = prepare(hessian, penalty, start, effort)
    budget = min(effort.max_iter, _CY * CYCLE * (1 + effort.stalls))
    return splitting.solve(pull_at, coef, subgradient, effort.error, budget)


def _metric(
    hessian: Hessian, diagonal: np.ndarray, penalty: Penalty, start: WorkingSet, stalls: int
) -> np.ndarray:
    """Inverse step sizes, one per feature.

    The best uniform value is near the geometric mean of the extreme curvatures on the set, which
    relative to the diagonal are about 1 and the curvature along the drift. A coefficient that is
    large beside the typical drift will not reach zero, and takes longer steps.
    """
    drift = start.drift
    spread = lane_sum(drift * drift * diagonal)
    along_drift = ratio(lane_sum(drift * hessian.product(drift)), spread, otherwise=0.5)
    base = _K * np.sqrt(np.clip(along_drift, 1e-10, 1))
    moving = np.maximum(lane_sum(drift != 0), 1)
    typical = lane_sum(abs(drift) * np.sqrt(diagonal)) / moving
    size = abs(start.coef).min(axis=1, keepdims=True).mean(axis=2, keepdims=True)
    safety = np.clip(ratio(_MO * size * np.sqrt(diagonal), typical), 1, _SP)
    stiffness = penalty.stiffness(start.coef)
    if np.ndim(stiffness):
        stiffness = stiffness.mean(axis=(1, 2), keepdims=True)
    metric = diagonal * base / safety + stiffness
    if not penalty.convex:  # short enough steps always converge
        metric = metric + diagonal * (4.0**stalls - 1) / 3
    return metric if penalty.coupling == "entry" else np.exp(penalty.block_mean(np.log(metric)))
