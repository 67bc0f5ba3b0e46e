"""Douglas-Rachford splitting for a quadratic plus a penalty, over a block of lambdas.

One matrix inverse serves every lambda of the block and any prox, and takes the correlations
between columns out of the iteration. A diagonal metric that is small on coefficients sure to
stay nonzero makes the step on those nearly a Newton step. Anderson extrapolation does the rest.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxreg.backend import lane_sum
from jaxreg.penalties import Penalty
from jaxreg.solvers.host.hessians import Hessian

_RELAXATION = 0.9
_SNAPSHOTS = 5  # iterates that one extrapolation combines
_STRIDE = 2  # iterations between them
CYCLE = _SNAPSHOTS * _STRIDE


class Outcome(NamedTuple):
    coef: np.ndarray
    subgradient: np.ndarray  # of each piece of the penalty, stacked along the outputs axis
    error: np.ndarray  # in each lane; at most 1 where the target is met
    residual: np.ndarray  # what remains of the optimality condition, per coefficient
    last_move: np.ndarray
    n_iter: int


class DouglasRachford:
    def __init__(self, hessian: Hessian, penalty: Penalty, metric: np.ndarray, rough: bool):
        self._hessian, self._metric, self._root = hessian, metric, np.sqrt(metric)
        self._reflect = hessian.reflection(metric, _RELAXATION, rough)
        pieces = penalty.pieces
        self._proximals = [piece.proximal_map(len(pieces) / metric) for piece in pieces]

    def solve(
        self,
        pull_at: Callable[[np.ndarray], np.ndarray],
        coef: np.ndarray,
        subgradient: np.ndarray,
        error_of: Callable[[np.ndarray, np.ndarray], np.ndarray],
        max_iter: int,
    ) -> Outcome:
        """Iterate until ``error_of(coef, residual)`` is at most 1 in every lane.

        `pull_at` gives the quadratic's exact negative gradient. Each cycle restarts from it,
        which removes the error of a float32 inverse.
        """
        metric, n_iter = self._metric, 0
        state = self._spread(coef) + subgradient / metric
        fallback: tuple[np.ndarray, np.ndarray] | None = None
        while True:
            points = self._proximal(state)
            previous, coef = coef, self._merge(points)
            subgradient, pull = metric * (state - points), pull_at(coef)
            residual = abs(pull - self._merge(subgradient))
            if len(self._proximals) > 1:
                disagreement = abs(self._by_piece(points) - coef[:, :, None]).max(axis=2)
                residual += disagreement * np.maximum(metric, self._hessian.diagonal())
            error = error_of(coef, residual)
            if n_iter >= max_iter or not (error > 1).any():
                break
            steps = min(CYCLE, max_iter - n_iter)
            state, fallback = self._cycle(state, coef, pull, fallback, steps)
            n_iter += steps
        if len(self._proximals) > 1:  # zeros are exact only in the piece that makes them
            coef = np.where((self._by_piece(points) == 0).any(axis=2), 0, coef)
        return Outcome(coef, subgradient, error, residual, coef - previous, n_iter)

    def _cycle(
        self,
        state: np.ndarray,
        base: np.ndarray,
        pull: np.ndarray,
        fallback: tuple[np.ndarray, np.ndarray] | None,
        steps: int,
    ) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray] | None]:
        """Take `steps` iterations and extrapolate. Also return the plain iterate and its move."""
        advance = self._iteration(base, pull)
        folds, lanes = state.shape[:2]
        states, moves = np.empty((2, _SNAPSHOTS, *state.shape))
        for i in range(steps):
            following = advance(state)
            if i == 0 and fallback is not None:
                plain, plain_size = fallback
                worse = lane_sum(((following - state) * self._root) ** 2) > 4 * plain_size
                if worse.any():  # the last extrapolation crossed a kink
                    following = np.where(worse, plain, following)
            if i % _STRIDE == _STRIDE - 1:
                states[i // _STRIDE] = following
                np.subtract(following, state, out=moves[i // _STRIDE])
            state = following
        if steps < CYCLE:
            return state, None
        moves *= self._root
        states, moves = (
            a.reshape(_SNAPSHOTS, folds, lanes, -1).transpose(1, 2, 0, 3) for a in (states, moves)
        )
        products = np.vecdot(moves[:, :, None], moves[:, :, :, None])
        plain_size = products[:, :, -1:, -1:].copy()
        diagonal = np.einsum("...ii->...i", products)
        products /= diagonal.sum(axis=-1)[..., None, None] + 1e-290
        diagonal += 1e-10 * diagonal + 1e-30
        mix = np.linalg.solve(products, np.ones(_SNAPSHOTS))
        mix /= mix.sum(axis=-1, keepdims=True)
        states -= state.reshape(folds, lanes, 1, -1)  # large mixing weights would amplify rounding
        return state + (mix[:, :, None] @ states).reshape(state.shape), (state, plain_size)

    def _iteration(self, base: np.ndarray, pull: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """One relaxed step, written so that the inverse acts on a vector that tends to zero."""
        shift = pull / self._metric
        centre, constant = base - shift, self._spread(_RELAXATION * (base + shift))

        def advance(state: np.ndarray) -> np.ndarray:
            reflected = self._proximal(state) * 2
            reflected -= state
            merged = self._merge(reflected)
            following = (1 - _RELAXATION) * state
            if merged is not reflected:
                following += _RELAXATION * (self._spread(merged) - reflected)
            following += constant
            following += self._spread(self._reflect(merged - centre))
            return following

        return advance

    # A sum without an exact prox gets one copy of the coefficients for each piece.

    def _by_piece(self, stacked: np.ndarray) -> np.ndarray:
        return stacked.reshape(*stacked.shape[:2], len(self._proximals), -1, stacked.shape[-1])

    def _spread(self, coef: np.ndarray) -> np.ndarray:
        return coef if len(self._proximals) == 1 else np.tile(coef, (len(self._proximals), 1))

    def _merge(self, stacked: np.ndarray) -> np.ndarray:
        return stacked if len(self._proximals) == 1 else self._by_piece(stacked).mean(axis=2)

    def _proximal(self, state: np.ndarray) -> np.ndarray:
        if len(self._proximals) == 1:
            return self._proximals[0](state)
        copies = np.moveaxis(self._by_piece(state), 2, 0)
        points = [proximal(copy) for proximal, copy in zip(self._proximals, copies, strict=True)]
        return np.concatenate(points, axis=2)
