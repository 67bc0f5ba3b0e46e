"""Where a Newton descent stands, and the line search that moves it."""

from typing import Any

import numpy as np

from jaxreg.backend import lane_max, lane_sum
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem
from jaxreg.solvers.host.effort import Effort
from jaxreg.solvers.host.products.rows import Gradient, Rows
from jaxreg.solvers.host.working_set import WorkingSet

_MAX_HALVINGS = 30


class Position:
    def __init__(
        self, problem: Problem, penalty: Penalty, start: WorkingSet, effort: Effort
    ) -> None:
        self._problem, self._penalty, self._effort = problem, penalty, effort
        coef = start.coef
        for piece in penalty.pieces:  # an extrapolated start may be out of bounds
            coef = piece.proximal_map(0.0)(coef)
        self._place(coef, start.intercept, rough=effort.stalls == 0)
        self._first_rows, self._expected = self.rows, None
        if problem.loss.residual_only:
            self._expected = 0.9 * self.rows.derivative(self.rows.eta)

    def _place(self, coef: np.ndarray, intercept: np.ndarray, rough: bool) -> None:
        self.rows = Rows(self._problem, coef, intercept, rough)
        self.here = self.rows.gradient(coef, intercept, self.rows.eta)
        self._value: np.ndarray | None = None

    def sharpen(self) -> None:
        """Go on in float64."""
        if self.rows.rough:
            self._place(self.here.coef, self.here.intercept, rough=False)

    def rough_rows(self) -> Rows:
        """The current predictor in the first precision, which is enough to steer by."""
        rows = self._first_rows
        rows.eta = self.rows.eta.astype(rows.problem.dtype, copy=False)
        return rows

    def noise(self) -> np.ndarray | float:
        """The error, in units of the aim, that float32 can hide."""
        if not self.rows.rough:
            return 0.0
        unit = np.sqrt(2 * self._effort.null * self._effort.curvature)
        return self._effort.error(self.here.coef, 1e-6 * abs(self.here.pull) + 3e-8 * unit)

    def curvature(self, lanes: Any) -> np.ndarray:
        """For the next steps' model, at the predictors ``eta[lanes]``."""
        problem = self.rows.problem
        expected = None if self._expected is None else self._expected[lanes]
        self._curvature = problem.loss.model_curvature(
            self.rows.eta[lanes], problem.y, problem.weights, expected
        )
        return self._curvature

    def advance(self, target: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """Move toward `target`, halving steps that gain too little; say which lanes reached it."""
        rows, here, loss, effort = self.rows, self.here, self._problem.loss, self._effort
        if not (usable := np.isfinite(lane_sum(target) + lane_sum(shift))).all():
            target, shift = np.where(usable, target, here.coef), np.where(usable, shift, 0)
        move = target - here.coef
        change = rows.change(move, shift)
        if self._expected is not None:
            predicted = rows.derivative(rows.eta) + self._curvature * change
            self._expected = loss.next_expectation(self._expected, predicted)

        def rate(at: Gradient) -> np.ndarray:
            return lane_sum(at.slope * shift) - lane_sum(at.pull * move)

        cost, initial_rate = self._penalty.value(here.coef), rate(here)
        extra = self._penalty.value(target) - cost
        promised = np.where(np.isfinite(extra), np.minimum(initial_rate + extra, 0), 0)
        eps = np.finfo(change.dtype).eps
        extent = lane_sum(abs(move) * np.sqrt(effort.curvature / effort.null))
        rounding = 1e-14 * cost + (1e-14 + eps * extent) * effort.null
        reach = np.maximum(lane_max(change), -change.min(axis=(-2, -1), keepdims=True))
        length, trial, eta = np.ones_like(cost), target, rows.eta + change
        for halvings in range(_MAX_HALVINGS + 1):
            there = rows.gradient(trial, here.intercept + length * shift, eta)
            # Over a short step on a log scale, the mean of the two slopes gives the loss's change
            # without evaluating it, and without the rounding that can hide a small gain.
            final_rate = rate(there)
            rise, value = length * (initial_rate + final_rate) / 2, None
            short = (length * reach < 0.5) & bool(loss.unbounded_fit)
            # By convexity, the final slope alone bounds what a longer step can lose.
            short |= (length * (final_rate + 0.3 * promised) + extra <= rounding) & (extent < 3)
            if not short.all():
                before = self._value = rows.value(rows.eta) if self._value is None else self._value
                value = rows.value(eta)
                rise = np.where(short, rise, value - before - 50 * eps * abs(before))
            gains = rise + extra <= 0.1 * length * promised + rounding
            refused = ~(gains & np.isfinite(final_rate)) & (length > 0)
            if not refused.any():
                break
            shorter = length / 2
            if not loss.residual_only:  # no useful step moves a log-scale predictor by hundreds
                shorter = np.fmin(shorter, 20 / lane_max(abs(change) * (rows.problem.weights > 0)))
            hopeful = (promised < 0) & (
                halvings < (_MAX_HALVINGS - 1 if self._penalty.convex else 3)
            )
            length = np.where(refused, shorter * hopeful, length)
            trial = np.where(length == 1, target, here.coef + length * move)
            eta = rows.eta + length.astype(change.dtype) * change
            extra = self._penalty.value(trial) - cost
        self.here, rows.eta, self._value = there, eta, value
        return (length == 1) & usable
