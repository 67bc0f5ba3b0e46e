"""Splitting (solvers/splitting.py) in cycles, each of which ends in an Anderson extrapolation."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxreg.backend import lane_sum, ratio
from jaxreg.linalg.anderson import anderson_weights
from jaxreg.penalties import Penalty
from jaxreg.solvers.quadratic.base import Outcome, QuadraticTerm
from jaxreg.solvers.quadratic.tolerance import Tolerance
from jaxreg.solvers.splitting import Splitting, relaxation

_FIRST_REACH = 100.0  # the longest leap, in plain steps
_TOLERATED = 2  # growth of the squared move that a leap may cause
_SNAPSHOTS = 5  # iterates that one extrapolation combines
_GUESS_STEPS = 20
_STRIDE = 2  # iterations between them


class Cycles(Splitting):
    def __init__(
        self, hessian: Any, penalty: Penalty, metric: np.ndarray, stalls: int, single: bool = True
    ):
        """After `stalls` unfinished rounds it remembers more iterates, and then uses float64."""
        self._snapshots = _SNAPSHOTS * min(1 + 2 * stalls, 8)
        self.cycle_length = self._snapshots * _STRIDE
        self._hessian, self._root, self._convex = hessian, np.sqrt(metric), penalty.structure.convex
        resolve = hessian.resolvent(metric, relaxation(penalty), single and stalls < 2)
        self._bounded = penalty.pieces[-1]
        proximals = [piece.proximal_map(len(penalty.pieces) / metric) for piece in penalty.pieces]
        super().__init__(resolve, proximals, metric, relaxation(penalty))

    def restart(self, coef: np.ndarray, subgradient: np.ndarray) -> None:
        self._state = self.spread(coef + subgradient / self.metric)
        self._reach = np.full((), _FIRST_REACH)

    def take_over(self, other: "Cycles") -> None:
        """Go on from each piece's point and subgradient in a splitting with another metric."""
        points = other.proximal(other._state)
        self._state = points + (other._state - points) * (other.metric / self.metric)
        self._reach = np.full((), _FIRST_REACH)

    def measure(self, quadratic: QuadraticTerm, tolerance: Tolerance) -> Outcome:
        """The present point, and how far it is from the minimum."""
        self._points = self.proximal(self._state)
        coef = mean = self.merge(self._points)
        subgradient, disagreement = self.metric * (self.merge(self._state) - mean), 0.0
        if self.n_pieces > 1:
            points = self.by_piece(self._points)
            apart = abs(points - mean[:, :, None]).max(axis=2)
            disagreement = apart * np.maximum(self.metric, self._hessian.diagonal())
            # Give the mean of the pieces' points the exact zeros and bounds that each has alone.
            coef = self._bounded.proximal_map(0.0)(np.where((points == 0).any(axis=2), 0, mean))
        self._neg_grad = quadratic.neg_grad(mean)
        residual = abs(self._neg_grad - subgradient) + disagreement
        return Outcome(
            coef, subgradient, residual, tolerance.error(mean, residual), 0, disagreement
        )

    def cycle(self, steps: int) -> None:
        """Take `steps` iterations from the point last measured, and extrapolate.

        Starting each cycle from the exact gradient there removes the error of a float32 inverse,
        and lets the caller change the linear term.
        """
        advance, state = self.iteration(self.merge(self._points), self._neg_grad), self._state
        states, moves = np.empty((2, self._snapshots, *state.shape))
        for i in range(steps):
            following = advance(state, self.proximal(state) if i else self._points)
            if i % _STRIDE == _STRIDE - 1:
                np.subtract(following, state, out=moves[i // _STRIDE])
                states[i // _STRIDE] = following
            state = following
        self._state = state
        if steps == self.cycle_length:
            moves *= self._root
            self._extrapolate(states, moves, advance)

    def guess(self, linear: np.ndarray) -> np.ndarray:
        """Where a few plain iterations lead from zero, for a caller that checks the result."""
        state, advance = self.spread(0 * linear), self.iteration(np.zeros((1, 1)), linear)
        for _ in range(_GUESS_STEPS):
            state = advance(state, self.proximal(state))
        return self.merge(self.proximal(state))

    def _extrapolate(self, states: np.ndarray, moves: np.ndarray, advance: Callable) -> None:
        """Leap, unless that leaves a much larger move; the next leaps are then shorter."""
        plain, last_move = self._state, moves[-1]
        states, moves = (
            a.reshape(len(a), -1, plain[0, 0].size).swapaxes(0, 1) for a in (states, moves)
        )
        states -= plain.reshape(len(states), 1, -1)  # large mixing weights would amplify rounding
        leap = (anderson_weights(moves)[:, None] @ states).reshape(plain.shape)
        if not self._convex:  # a leap backward heads for a saddle that the iteration is leaving
            leap *= lane_sum(leap * self._root * last_move) > 0
        stride = lane_sum(last_move**2)
        length = np.sqrt(ratio(lane_sum((leap * self._root) ** 2), stride))
        leapt = plain + leap * np.minimum(ratio(self._reach, length), 1)
        following = advance(leapt, self.proximal(leapt))
        better = lane_sum(((following - leapt) * self._root) ** 2) <= _TOLERATED * stride
        self._state = np.where(better, following, plain)
        self._reach = np.where(
            better, 4 * self._reach, np.maximum(np.minimum(length, self._reach) / 4, 4)
        )
