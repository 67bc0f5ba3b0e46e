"""Conjugate gradients for a quadratic plus lasso, ridge and bounds, from Hessian products alone.

On a face, where each coefficient keeps its sign or is held, the objective is a plain quadratic. A
lane runs conjugate gradients there, and may overshoot the face's edges, for as long as its residual
outweighs the overshoot and the pull on the held coefficients. It then spends one product to land
back inside, and picks a new face. Landings that would raise the objective are shortened.
"""

from typing import Any

import numpy as np

from jaxreg.penalties import Penalty
from jaxreg.penalties.parameters import weighted
from jaxreg.solvers.host.effort import Effort
from jaxreg.solvers.host.hessians import MatrixFree
from jaxreg.solvers.host.subproblem import Outcome
from jaxreg.threads import checkpoint

_CHECK_EVERY = 3
_TINY = 1e-300


def is_piecewise_quadratic(penalty: Penalty) -> bool:
    return all(term.kind in ("l1", "ridge", "box") for term in penalty.terms)


def rates_of(penalty: Penalty, like: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each coefficient's lasso threshold and finite ridge rate."""
    terms: Any = penalty.terms
    thresholds, rates = (
        sum((weighted(t.strength, t.weights) for t in terms if t.kind == kind), np.zeros_like(like))
        for kind in ("l1", "ridge")
    )
    excluded = np.isinf(rates)
    return np.where(excluded, np.inf, thresholds), np.where(excluded, 0, rates)


def conjugate_gradients(
    hessian: MatrixFree, penalty: Penalty, coef: np.ndarray, pull: np.ndarray, effort: Effort
) -> Outcome:
    """Minimize from `coef`, which is within bounds, where the quadratic's pull is `pull`."""
    rates = penalty.ridge_rates()
    if rates is not None and np.isfinite(rates).all():
        return _without_faces(hessian, rates, coef, pull, effort)
    lanes = _Lanes(hessian, penalty, coef, pull)
    done, n_iter = np.zeros(coef.shape[:2], bool), 0
    while True:
        residual, overshoot = lanes.residual(), lanes.overshoot()
        if n_iter % _CHECK_EVERY == 0 or done.all():
            checkpoint()
            error = effort.error(lanes.coef, abs(residual) + abs(overshoot) * lanes.diagonal)
            done = ~(error[..., 0, 0] > 1) | (n_iter >= effort.max_iter)
            if done.all() and not overshoot.any():
                break
        if n_iter > effort.max_iter + 5:
            lanes.retreat()
        else:
            lanes.step(residual, overshoot, done)
        n_iter += 1
    subgradient = lanes.pull + lanes.ridge * lanes.coef - residual
    return Outcome(lanes.coef, subgradient, 0.0, abs(residual), error, 0 * coef[:, :1], n_iter)


def _without_faces(
    hessian: MatrixFree, rates: np.ndarray, coef: np.ndarray, pull: np.ndarray, effort: Effort
) -> Outcome:
    """Ridge alone needs none of the bookkeeping, which can cost more than the products."""
    coef, residual, steps = coef.copy(), pull - rates * coef, 1 / (hessian.diagonal() + rates)
    direction, before, n_iter = np.zeros_like(coef), np.full(coef.shape[:2], np.inf), 0
    while True:
        checkpoint()
        error = effort.error(coef, abs(residual))
        if not (error > 1).any() or n_iter >= effort.max_iter:
            break
        descent = residual * steps
        energy = _dot(residual, descent)
        direction *= (energy / before)[..., None, None]
        direction += descent
        response = hessian.product(direction) + rates * direction
        length = _length(energy, direction, response)[..., None, None] * (error > 1)
        coef += length * direction
        residual -= length * response
        before, n_iter = energy + _TINY, n_iter + 1
    return Outcome(coef, rates * coef, 0.0, abs(residual), error, 0 * coef[:, :1], n_iter)


class _Lanes:
    def __init__(
        self, hessian: MatrixFree, penalty: Penalty, coef: np.ndarray, pull: np.ndarray
    ) -> None:
        ones, project = np.ones_like(coef), penalty.proximal_map(0.0)
        self._threshold, self.ridge = rates_of(penalty, coef)
        self._bounds = project(-1e150 * ones), project(1e150 * ones)
        self._product, self.diagonal = hessian.product, hessian.diagonal() + self.ridge
        self._has_ridge, self._inverse = self.ridge.any(), 1 / self.diagonal
        self.coef, self.pull = coef.copy(), pull - self.ridge * coef
        self._anchor, self._anchor_pull, self._aimed, self._direction = np.zeros((4, *coef.shape))
        # The face: its edges, the range of the penalty's slopes, and the free entries' steps.
        self._low, self._high, self._least, self._most, self._steps = np.zeros((5, *coef.shape))
        self._energy = np.zeros(coef.shape[:2])
        self._landing = np.zeros(coef.shape[:2], bool)
        self._choose_face(~self._landing)

    def residual(self) -> np.ndarray:
        return self.pull - np.minimum(np.maximum(self.pull, self._least), self._most)

    def overshoot(self) -> np.ndarray:
        return self.coef - np.minimum(np.maximum(self.coef, self._low), self._high)

    def retreat(self) -> None:
        """Go back to the last landing."""
        self.coef, self.pull = self._anchor.copy(), self._anchor_pull.copy()

    def step(self, residual: np.ndarray, overshoot: np.ndarray, done: np.ndarray) -> None:
        """One product: a conjugate step in some lanes, a landing in others. `done` ones land."""
        descent, direction, landing = residual * self._steps, self._direction, self._landing
        energy, beyond = _dot(residual, descent), _dot(overshoot, overshoot * self.diagonal)
        held = _dot(residual, residual * self._inverse) - energy
        leaving = np.where(done, beyond > 0, beyond + held > energy) & ~landing
        self._aimed[leaving] = self.coef[leaving]
        landing |= leaving
        direction *= (energy / self._energy)[..., None, None]
        direction += descent
        spot = np.clip(self._aimed[landing], self._low[landing], self._high[landing])
        direction[landing] = spot - self.coef[landing]

        response = self._product(direction)
        if self._has_ridge:
            response += self.ridge * direction
        length = np.where(landing, 1, _length(energy, direction, response) * ~done)[..., None, None]
        self.coef += length * direction
        self.pull -= length * response
        self._energy = np.where(done, np.inf, energy + _TINY)
        if len(spot):
            self.coef[landing] = spot
            self._review_landings()

    def _review_landings(self) -> None:
        lanes = np.nonzero(self._landing)
        coef, anchor = self.coef[lanes], self._anchor[lanes]
        moved = coef != anchor
        slope = (self.pull[lanes] + self._anchor_pull[lanes]) / 2 - self._least[lanes]
        fell = ~(_dot(coef - anchor, np.where(moved, slope, 0)) < 0)
        if not fell.all():
            self._aimed[lanes] = anchor + (self._aimed[lanes] - anchor) / 4
        landed = tuple(axis[fell] for axis in lanes)
        self._landing[landed] = False
        self._choose_face(landed)

    def _choose_face(self, lanes: np.ndarray | tuple[np.ndarray, ...]) -> None:
        coef, pull, threshold = self.coef[lanes], self.pull[lanes], self._threshold[lanes]
        lower, upper = (bound[lanes] for bound in self._bounds)
        least = np.where(coef <= lower, -np.inf, np.where(coef > 0, threshold, -threshold))
        most = np.where(coef >= upper, np.inf, np.where(coef < 0, -threshold, threshold))
        slope = np.minimum(np.maximum(pull, least), most)
        free = (least == most) | (slope != pull)
        self._least[lanes], self._most[lanes] = (np.where(free, slope, s) for s in (least, most))
        self._low[lanes] = np.where(free & (slope > 0), np.maximum(lower, 0), lower)
        self._high[lanes] = np.where(free & (slope < 0), np.minimum(upper, 0), upper)
        self._steps[lanes] = free * self._inverse[lanes]
        self._anchor[lanes], self._anchor_pull[lanes], self._energy[lanes] = coef, pull, np.inf


def _length(energy: np.ndarray, direction: np.ndarray, response: np.ndarray) -> np.ndarray:
    """A direction without curvature gets a long step, which an edge or a search cuts short."""
    return energy / np.maximum(_dot(direction, response), 1e-12 * energy + _TINY)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.vecdot(a, b).sum(axis=-1)
