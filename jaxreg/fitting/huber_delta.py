"""The Huber loss's default delta: 1.345 robust standard deviations of a pilot fit's residuals.

That multiple keeps 95% of least squares' efficiency for normal errors (Huber, 1964). The pilot is
a ridge that knows nothing of the penalty, so one delta serves every lambda and fold of a call.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from jaxreg.backend import Array, is_concrete, lane_sum, namespace, stop_gradient
from jaxreg.fitting.notices import warn
from jaxreg.losses import Loss
from jaxreg.losses.least_squares import Squared
from jaxreg.losses.robust import Huber
from jaxreg.penalties import Penalty
from jaxreg.penalties.l2 import L2
from jaxreg.problem import Problem
from jaxreg.solvers.solution import Solution

_EFFICIENT = 1.345
_NORMAL_MIDDLE = 0.6773  # `_middle` of the sizes of standard normal errors
_PILOTS = 2  # the first starts from the spread of y, which may dwarf that of the errors


class _Fitter(Protocol):
    @property
    def problem(self) -> Problem: ...

    def solve_one(self, penalty: Penalty) -> Solution: ...


def needs_delta(loss: Loss) -> bool:
    return isinstance(loss, Huber) and loss.delta is None


def huber_for(with_loss: Callable[[Loss], _Fitter]) -> Huber:
    """``with_loss(loss)`` fits that loss to all rows. Each response gets a delta of its own."""
    problem = with_loss(Squared()).problem
    y, w = problem.y, problem.weights[0, 0]
    loss = _for_residuals(y - _middle(y, w) if problem.fit_intercept else y, w)
    # Negligible for tall data, and so strong for wide data that it cannot fit the noise.
    n_features = lane_sum(problem.design.variance > 0).astype(y.dtype)
    strength = (namespace(y).maximum(n_features, 1) / _distinct_rows(problem)) ** 2
    ridge = L2(strength, problem.curvature)
    for _ in range(_PILOTS):
        fit = with_loss(loss).solve_one(ridge)
        loss = _for_residuals(y - problem.predict(fit.coef, fit.intercept)[0, 0], w)
    return loss


def _for_residuals(residuals: Array, w: Array) -> Huber:
    xp, sizes = namespace(residuals, w), abs(residuals)
    mean = (w * sizes).sum(axis=-1, keepdims=True)
    scale = _middle(sizes, w) / _NORMAL_MIDDLE
    scale = xp.where(scale > 0, scale, xp.where(mean > 0, mean, 1))  # most rows may fit exactly
    return Huber(_EFFICIENT * (scale if len(scale) > 1 else scale[0, 0]))


def _middle(values: Array, w: Array) -> Array:
    """The mean of the middle fifth: like a median, but continuous in the weights."""
    xp = namespace(values, w)
    order = xp.argsort(stop_gradient(values), axis=-1)
    edges = xp.clip(xp.cumulative_sum(w[0][order], axis=-1, include_initial=True), 0.4, 0.6)
    return 5 * (xp.diff(edges) * xp.take_along_axis(values, order, -1)).sum(-1, keepdims=True)


def _distinct_rows(problem: Problem) -> Array:
    """A repeated row counts once, as a row with a larger weight does."""
    problem = stop_gradient(problem)
    xp, counted = namespace(problem.y), problem.weights.ravel() > 0
    mix = np.random.RandomState(0).uniform(1, 2, problem.design.n_features).astype(problem.dtype)
    keys = problem.design.dot(mix / xp.sqrt(problem.curvature)).ravel()
    keys = keys + problem.y.sum(axis=0) / xp.sqrt(problem.null_objective.ravel())
    keys = xp.sort(xp.where(counted, keys, keys[counted.argmax()]))
    rounding = xp.finfo(keys.dtype).eps ** 0.8 * abs(keys).max()
    return (1 + (xp.diff(keys) > rounding).sum()).astype(problem.dtype)


def warn_if_overwhelmed(problem: Problem, fit: Solution) -> None:
    """The loss's slope is at most delta, so a small one lets a mild penalty remove everything."""
    if not is_concrete((problem, fit.coef)):
        return
    loss: Any = problem.loss
    residuals = problem.y - problem.predict(fit.coef, fit.intercept)[0, 0]
    if (_for_residuals(residuals, problem.weights[0, 0]).delta > 10 * loss.delta).any():
        warn(
            "The penalty leaves residuals over ten times the noise, which the default Huber delta "
            f"({np.min(loss.delta):.3g}) follows, so most rows count as outliers. Lower lam, "
            "cross-validate it, or pass jaxreg.losses.huber(delta) with a larger delta.",
            UserWarning,
        )
