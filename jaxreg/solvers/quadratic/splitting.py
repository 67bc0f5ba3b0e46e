"""Douglas-Rachford splitting (Lions and Mercier, 1979) for a quadratic f plus a penalty g.

With a diagonal metric R and proxes in that metric, each step is

    x = prox_g(z),        z <- z + 2 a (prox_f(2 x - z) - x),

where prox_f is a product with the inverse of H + R. One inverse serves every lambda of a block and
any penalty, and takes the correlations between columns out of the iteration. Anderson extrapolation
does the rest. A sum without an exact prox gets one copy of the coefficients for each piece.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxreg.backend import lane_sum, ratio
from jaxreg.linalg.anderson import anderson_weights
from jaxreg.penalties import Penalty
from jaxreg.solvers.quadratic.base import Outcome, QuadraticTerm
from jaxreg.solvers.quadratic.tolerance import Tolerance

_RELAXATION = 0.9
_CONCAVE_RELAXATION = 0.5
_FIRST_REACH = 100.0  # the longest leap, in plain steps
_TOLERATED = 2  # growth of the squared move that a leap may cause
_SNAPSHOTS = 5  # iterates that one extrapolation combines
_GUESS_STEPS = 20
_STRIDE = 2  # iterations between them


class Splitting:
    def __init__(
        self, hessian: Any, penalty: Penalty, metric: np.ndarray, stalls: int, single: bool = True
    ):
        """After `stalls` unfinished rounds it remembers more iterates, and then uses float64."""
        self._snapshots = _SNAPSHOTS * min(1 + 2 * stalls, 8)
        self.cycle_length = self._snapshots * _STRIDE
        self._hessian, self._metric, self._root = hessian, metric, np.sqrt(metric)
        # Concavity makes the prox's reflection expand, which more averaging must make up for.
        self._relaxation = _RELAXATION if penalty.structure.convex else _CONCAVE_RELAXATION
        self._resolve = hessian.resolvent(metric, 2 * self._relaxation, single and stalls < 2)
        self._pieces, self._convex = penalty.pieces, penalty.structure.convex
        self._proximals = [piece.proximal_map(len(self._pieces) / metric) for piece in self._pieces]

    def restart(self, coef: np.ndarray, subgradient: np.ndarray) -> None:
        self._state = self._spread(coef + subgradient / self._metric)
        self._reach = np.full((), _FIRST_REACH)

    def take_over(self, other: "Splitting") -> None:
        """Go on from each piece's point and subgradient in a splitting with another metric."""
        points = other._proximal(other._state)
        self._state = points + (other._state - points) * (other._metric / self._metric)
        self._reach = np.full((), _FIRST_REACH)

    def measure(self, quadratic: QuadraticTerm, tolerance: Tolerance) -> Outcome:
        """The present point, and how far it is from the minimum."""
        self._points = self._proximal(self._state)
        coef = mean = self._merge(self._points)
        subgradient, disagreement = self._metric * (self._merge(self._state) - mean), 0.0
        if len(self._pieces) > 1:
            points = self._by_piece(self._points)
            apart = abs(points - mean[:, :, None]).max(axis=2)
            disagreement = apart * np.maximum(self._metric, self._hessian.diagonal())
            # Give the mean of the pieces' points the exact zeros and bounds that each has alone.
            coef = self._pieces[-1].proximal_map(0.0)(np.where((points == 0).any(axis=2), 0, mean))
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
        advance, state = self._iteration(self._neg_grad), self._state
        states, moves = np.empty((2, self._snapshots, *state.shape))
        for i in range(steps):
            following = advance(state, self._proximal(state) if i else self._points)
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
        self._points = state = self._spread(0 * linear)
        advance = self._iteration(linear)
        for _ in range(_GUESS_STEPS):
            state = advance(state, self._proximal(state))
        return self._merge(self._proximal(state))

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
        following = advance(leapt, self._proximal(leapt))
        better = lane_sum(((following - leapt) * self._root) ** 2) <= _TOLERATED * stride
        self._state = np.where(better, following, plain)
        self._reach = np.where(
            better, 4 * self._reach, np.maximum(np.minimum(length, self._reach) / 4, 4)
        )

    def _iteration(self, neg_grad: np.ndarray) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """One relaxed step, written so that the inverse acts on a vector that tends to zero."""
        base, stride = self._merge(self._points), 2 * self._relaxation
        centre, constant = base - neg_grad / self._metric, self._spread(stride * base)

        def advance(state: np.ndarray, points: np.ndarray) -> np.ndarray:
            reflected = points * 2
            reflected -= state
            merged = self._merge(reflected)
            merged -= centre
            following = points * -stride
            following += constant
            following += self._spread(self._resolve(merged))
            following += state
            return following

        return advance

    def _by_piece(self, stacked: np.ndarray) -> np.ndarray:
        return stacked.reshape(*stacked.shape[:2], len(self._pieces), -1, stacked.shape[-1])

    def _spread(self, coef: np.ndarray) -> np.ndarray:
        return coef if len(self._pieces) == 1 else np.tile(coef, (len(self._pieces), 1))

    def _merge(self, stacked: np.ndarray) -> np.ndarray:
        return stacked if len(self._pieces) == 1 else self._by_piece(stacked).mean(axis=2)

    def _proximal(self, state: np.ndarray) -> np.ndarray:
        if len(self._pieces) == 1:
            return self._proximals[0](state)
        copies = np.moveaxis(self._by_piece(state), 2, 0)
        points = [proximal(copy) for proximal, copy in zip(self._proximals, copies, strict=True)]
        return np.concatenate(points, axis=2)
