"""Where a Newton iteration stands, and the backtracking line search that moves it.

A step must gain a tenth of what its model promises: Armijo's rule, as Tseng and Yun (2009) extend
it to a penalty.
"""

from typing import NamedTuple

import numpy as np

from jaxreg.backend import as_floats, lane_max, lane_sum
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem
from jaxreg.solvers.quadratic.tolerance import Tolerance
from jaxreg.solvers.working_set.features import Fits

_MAX_HALVINGS = 30


class Point(NamedTuple):
    coef: np.ndarray
    intercept: np.ndarray
    neg_grad: np.ndarray
    slope: np.ndarray  # the gradient in the intercept


class Position:
    """`rough` is the problem in the precision of the first gradient, which only steers."""

    def __init__(
        self, problem: Problem, rough: Problem, penalty: Penalty, start: Fits, tolerance: Tolerance
    ) -> None:
        self._problem, self._penalty, self._tolerance = problem, penalty, tolerance
        coef = start.coef
        for piece in penalty.pieces:  # an extrapolated start may be out of bounds
            coef = piece.proximal_map(0.0)(coef)
        self.eta = problem.predict(coef, start.intercept)
        self.here = _point(rough, coef, start.intercept, self.eta.astype(rough.dtype, copy=False))
        # The derivative that the primal-dual Newton method expects, just inside its bounds.
        self._expected = 0.9 * self._derivative() if problem.loss.structure.residual_only else None

    def _derivative(self) -> np.ndarray:
        return self._problem.loss.derivative(self.eta, self._problem.y, self._problem.weights)

    def _loss(self, eta: np.ndarray, lams: np.ndarray) -> np.ndarray:
        problem = self._problem.at(lams)
        return problem.loss.value(eta[:, lams], problem.y, problem.weights)

    def _moved(
        self, coef: np.ndarray, intercept: np.ndarray, eta: np.ndarray, moves: np.ndarray
    ) -> Point:
        """A lambda that has finished in every fold keeps its gradient."""
        lams = np.flatnonzero(moves.any(axis=(0, 2, 3)))
        if not 0 < len(lams) < eta.shape[1]:
            return _point(self._problem, coef, intercept, eta)
        point = Point(coef, intercept, self.here.neg_grad.copy(), self.here.slope.copy())
        new = _point(self._problem.at(lams), coef, intercept, eta[:, lams])
        point.neg_grad[:, lams], point.slope[:, lams] = new[2:]
        return point

    def curvature(self, lams: slice) -> np.ndarray:
        """For the next steps' model, at the predictors of `lams`."""
        problem = self._problem.at(lams)
        expected = None if self._expected is None else self._expected[:, lams]
        self._curvature = problem.loss.model_curvature(
            self.eta[:, lams], problem.y, problem.weights, expected
        )
        return self._curvature

    def advance(self, target: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """Move toward `target`, halving steps that gain too little; say which lanes reached it."""
        problem, here, tolerance = self._problem, self.here, self._tolerance
        loss = problem.loss
        if not (usable := np.isfinite(lane_sum(target) + lane_sum(shift))).all():
            target, shift = np.where(usable, target, here.coef), np.where(usable, shift, 0)
        move = target - here.coef
        change = problem.design.dot(move, shift)
        if self._expected is not None:
            predicted = self._derivative() + self._curvature * change
            self._expected = loss.next_expectation(self._expected, predicted)

        def rate(at: Point) -> np.ndarray:
            return lane_sum(at.slope * shift) - lane_sum(at.neg_grad * move)

        cost, initial_rate = self._penalty.value(here.coef), rate(here)
        extra = self._penalty.value(target) - cost
        promised = np.where(np.isfinite(extra), np.minimum(initial_rate + extra, 0), 0)
        extent = lane_sum(abs(move) * np.sqrt(tolerance.curvature / tolerance.null))
        rounding = 1e-14 * (cost + (1 + 0.02 * extent) * tolerance.null)
        reach = np.maximum(lane_max(change), -change.min(axis=(-2, -1), keepdims=True))
        length, trial, eta = np.ones_like(cost), target, self.eta + change
        for halvings in range(_MAX_HALVINGS + 1):
            there = self._moved(trial, here.intercept + length * shift, eta, reach > 0)
            # Over a short step on a log scale, the mean of the two slopes gives the loss's change
            # without evaluating it, and without the rounding that can hide a small gain.
            final_rate = rate(there)
            rise = length * (initial_rate + final_rate) / 2
            short = (length * reach < 0.5) & loss.structure.log_scale
            # By convexity, the final slope alone bounds what a longer step can lose.
            short |= (length * (final_rate + 0.3 * promised) + extra <= rounding) & (extent < 3)
            if len(lams := np.flatnonzero(~short.all(axis=(0, 2, 3)))):
                before, after = (self._loss(each, lams) for each in (self.eta, eta))
                exact = after - before - 1e-14 * abs(before)
                rise[:, lams] = np.where(short[:, lams], rise[:, lams], exact)
            gains = rise + extra <= 0.1 * length * promised + rounding
            refused = ~(gains & np.isfinite(final_rate)) & (length > 0)
            if not refused.any():
                break
            shorter = length / 2
            # No useful step moves a predictor on a log scale by hundreds.
            if not loss.structure.residual_only:
                shorter = np.fmin(shorter, 20 / lane_max(abs(change) * (problem.weights > 0)))
            most = _MAX_HALVINGS - 1 if self._penalty.structure.convex else 3
            hopeful = (promised < 0) & (halvings < most)
            length = np.where(refused, shorter * hopeful, length)
            trial = np.where(length == 1, target, here.coef + length * move)
            eta = self.eta + length * change
            extra = self._penalty.value(trial) - cost
        self.here, self.eta = there, eta
        return (length == 1) & usable


def _point(problem: Problem, coef: np.ndarray, intercept: np.ndarray, eta: np.ndarray) -> Point:
    gradient, slope = as_floats(problem.gradient_at(eta), np, float)
    return Point(coef, intercept, -gradient, slope * problem.fit_intercept)
