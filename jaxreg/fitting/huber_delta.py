"""The Huber loss's default delta: 1.345 robust standard deviations of a pilot fit's residuals.

That multiple keeps 95% of least squares' efficiency for normal errors (Huber, 1964). The pilot is
a ridge that knows nothing of the penalty, so its delta can score every lambda and fold of a call.

A strong penalty leaves residuals far larger than the noise. They are not outliers, and since the
loss's slope is at most delta, treating them so would let a mild penalty remove every feature. So
the part of the residuals' spread that the penalty adds takes the noise's place when it is larger.
It is measured by a least-squares fit to y with its outliers clipped, under twice the penalty, since
the Huber loss gives way to a penalty sooner than least squares does.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Protocol

import numpy as np

from jaxreg.backend import Array, as_floats, clip, lane_sum, namespace, stop_gradient
from jaxreg.losses import Loss
from jaxreg.losses.least_squares import Squared
from jaxreg.losses.robust import Huber
from jaxreg.penalties import lanes
from jaxreg.penalties.l2 import L2
from jaxreg.problem import Problem
from jaxreg.problem.intercept import best_intercept
from jaxreg.solvers.session import Session
from jaxreg.solvers.solution import Request, Solution

_EFFICIENT = 1.345
_NORMAL_MIDDLE = 0.6773  # `_middle` of the sizes of standard normal errors
_PILOTS = 2  # the first starts from the spread of y, which may dwarf that of the errors


class _Fitter(Protocol):
    session: Session

    @property
    def problem(self) -> Problem: ...

    def solve(self, request: Request) -> Solution: ...


def needs_delta(loss: Loss) -> bool:
    return isinstance(loss, Huber) and loss.delta is None


class DefaultHuber:
    """Each response gets a delta of its own. `least` is the loss with the noise's."""

    def __init__(
        self, with_loss: Callable[[Loss], _Fitter], without: Callable[[Array], _Fitter]
    ) -> None:
        """Both arguments fit all rows: with that loss, or by least squares with y less that."""
        problem = with_loss(Squared()).problem
        y, w = problem.y, problem.weights[0, 0]
        residuals = y - _middle(y, w) if problem.fit_intercept else y
        # Negligible for tall data, and so strong for wide data that it cannot fit the noise.
        n_features = lane_sum(problem.design.variance > 0).astype(y.dtype)
        strength = (namespace(y).maximum(n_features, 1) / _distinct_rows(problem)) ** 2
        ridge = Request(L2(strength, problem.curvature), np.ones(1), polish=True)
        for _ in range(_PILOTS):
            fit = with_loss(_for_noise(_spread(residuals, w))).solve(ridge)
            residuals = y - problem.predict(fit.coef, fit.intercept)[0, 0]
        self._noise = _spread(residuals, w)
        self.least = _for_noise(self._noise)
        self._clipped = without(residuals - clip(residuals, -self.least.delta, self.least.delta))

    def along(self, request: Request) -> Huber:
        """The loss at each lambda of `request`."""
        penalty = lanes.select(request.penalty, slice(-1, None)).at_level(2.0)
        if not (penalty.structure.convex or penalty.structure.jumps):
            # MCP shrinks nothing in the end, but a delta under its slope at zero would hold every
            # feature there. So it is measured by the lasso that it starts as.
            penalty = penalty.majorizer(np.zeros((1, 1, 1, 1), self._noise.dtype))
        fits = self._clipped.solve(Request(penalty, request.lams, polish=request.polish))
        return self._at(self._clipped.problem, *fits[:2])

    @functools.cached_property
    def at_null(self) -> Huber:
        """The loss of the fit without features."""
        problem = self._clipped.session.problem
        return self._at(problem, *problem.null_fit())

    def with_null_intercept(self, problem: Problem) -> Problem:
        """A path must start from exactly the fit that its largest lambda was found at."""
        if not problem.fit_intercept:
            return problem
        loss = as_floats(self.at_null, namespace(problem.y), problem.dtype)
        intercept = best_intercept(loss, 0 * problem.y, problem.y, problem.weights)
        return dataclasses.replace(problem, null_intercept=intercept)

    def _at(self, problem: Problem, coef: Array, intercept: Array) -> Huber:
        spread = _spread(problem.y - problem.predict(coef, intercept), problem.weights[0, 0])
        added = namespace(spread).maximum((spread / self._noise) ** 2 - 1, 1) ** 0.5
        return Huber((_EFFICIENT * self._noise * added).astype(spread.dtype))


def _for_noise(spread: Array) -> Huber:
    return Huber(_EFFICIENT * (spread if len(spread) > 1 else spread[0, 0]))


def _spread(residuals: Array, w: Array) -> Array:
    """A robust standard deviation, which is positive even if most rows fit exactly."""
    xp, sizes = namespace(residuals, w), abs(residuals)
    mean, spread = (w * sizes).sum(axis=-1, keepdims=True), _middle(sizes, w) / _NORMAL_MIDDLE
    return xp.where(spread > 0, spread, xp.where(mean > 0, mean, 1))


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
