"""Projected conjugate gradients for a quadratic plus lasso, ridge and bounds, by products alone.

On a face, where each coefficient keeps its sign or is held, the objective is a plain quadratic. A
lane runs conjugate gradients there, and may overshoot the face's edges, for as long as its residual
outweighs the overshoot and the gradient of the held coefficients: this is Dostal's proportioning
(1997). It then spends one product to land back inside, and picks a new face. Landings that would
raise the objective are shortened.
"""

import itertools

import numpy as np

from jaxreg.linalg import conjugate_gradient as cg
from jaxreg.penalties import Penalty
from jaxreg.penalties.structure import Coordinatewise
from jaxreg.penalties.sum import coordinatewise_part
from jaxreg.solvers.quadratic.base import Method, Outcome, QuadraticTerm
from jaxreg.solvers.quadratic.hessians import Hessian
from jaxreg.solvers.quadratic.tolerance import Tolerance
from jaxreg.threads import checkpoint

_CHECK_EVERY = 3
_TINY = 1e-300


class ProjectedCG(Method):
    @staticmethod
    def supports(hessian: Hessian, penalty: Penalty) -> bool:
        return penalty.coordinatewise() is not None

    def improve(
        self, quadratic: QuadraticTerm, coef: np.ndarray, last: Outcome | None, tolerance: Tolerance
    ) -> Outcome:
        form = coordinatewise_part(self.penalty)
        l1, l2 = form.rates()
        if not (l1.any() or form.is_bounded):
            return self._without_faces(l2, coef, quadratic.neg_grad(coef), tolerance)
        inside = np.clip(coef, form.lower, form.upper) * np.isfinite(l1)
        coef = coef if np.array_equal(inside, coef) else inside
        lanes = _Lanes(self.hessian, self.diagonal, form, coef, quadratic.neg_grad(coef))
        done, n_iter = np.zeros(coef.shape[:2], bool), 0
        while True:
            residual, overshoot = lanes.residual(), lanes.overshoot()
            if n_iter % _CHECK_EVERY == 0 or done.all():
                checkpoint()
                error = tolerance.error(lanes.coef, abs(residual) + abs(overshoot) * lanes.diagonal)
                done = ~(error[..., 0, 0] > 1) | (n_iter >= tolerance.max_iter)
                if done.all() and not overshoot.any():
                    break
            if n_iter > tolerance.max_iter + 5:
                lanes.retreat()
            else:
                lanes.step(residual, overshoot, done)
            n_iter += 1
        subgradient = lanes.neg_grad + l2 * lanes.coef - residual
        return Outcome(lanes.coef, subgradient, abs(residual), error, n_iter)

    def _without_faces(
        self, l2: np.ndarray, coef: np.ndarray, neg_grad: np.ndarray, tolerance: Tolerance
    ) -> Outcome:
        """Ridge alone needs none of the bookkeeping, which can cost more than the products."""

        def product(v: np.ndarray) -> np.ndarray:
            return self.hessian.product(v) + l2 * v

        state, steps = cg.begin(coef, neg_grad - l2 * coef), 1 / (self.diagonal + l2)
        for n_iter in itertools.count():
            checkpoint()
            error = tolerance.error(state.point, abs(state.residual))
            if not (error > 1).any() or n_iter >= tolerance.max_iter:
                break
            state = cg.step(product, state, error > 1, steps)
        return Outcome(state.point, l2 * state.point, abs(state.residual), error, n_iter)


class _Lanes:
    def __init__(
        self,
        hessian: Hessian,
        diagonal: np.ndarray,
        form: Coordinatewise,
        coef: np.ndarray,
        neg_grad: np.ndarray,
    ) -> None:
        l1, self.ridge = form.rates()
        self._threshold, *self._bounds = np.broadcast_arrays(l1, form.lower, form.upper, coef)[:3]
        self._product, self.diagonal = hessian.product, diagonal + self.ridge + 0 * coef
        self._has_ridge, self._inverse = self.ridge.any(), 1 / self.diagonal
        self.coef, self.neg_grad = coef.copy(), neg_grad - self.ridge * coef
        self._anchor, self._anchor_neg_grad, self._aimed, self._direction = np.zeros(
            (4, *coef.shape)
        )
        # The face: its edges, the range of the penalty's slopes, and the free entries' steps.
        self._low, self._high, self._least, self._most, self._steps = np.zeros((5, *coef.shape))
        self._energy = np.zeros(coef.shape[:2])
        self._landing = np.zeros(coef.shape[:2], bool)
        self._choose_face(~self._landing)

    def residual(self) -> np.ndarray:
        return self.neg_grad - np.minimum(np.maximum(self.neg_grad, self._least), self._most)

    def overshoot(self) -> np.ndarray:
        return self.coef - np.minimum(np.maximum(self.coef, self._low), self._high)

    def retreat(self) -> None:
        """Go back to the last landing."""
        self.coef, self.neg_grad = self._anchor.copy(), self._anchor_neg_grad.copy()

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
        length = cg.step_length(energy[..., None, None], direction, response)[..., 0, 0]
        length = np.where(landing, 1, length * ~done)[..., None, None]
        self.coef += length * direction
        self.neg_grad -= length * response
        self._energy = np.where(done, np.inf, energy + _TINY)
        if len(spot):
            self.coef[landing] = spot
            self._review_landings()

    def _review_landings(self) -> None:
        lanes = np.nonzero(self._landing)
        coef, anchor = self.coef[lanes], self._anchor[lanes]
        moved = coef != anchor
        slope = (self.neg_grad[lanes] + self._anchor_neg_grad[lanes]) / 2 - self._least[lanes]
        fell = ~(_dot(coef - anchor, np.where(moved, slope, 0)) < 0)
        if not fell.all():
            self._aimed[lanes] = anchor + (self._aimed[lanes] - anchor) / 4
        landed = tuple(axis[fell] for axis in lanes)
        self._landing[landed] = False
        self._choose_face(landed)

    def _choose_face(self, lanes: np.ndarray | tuple[np.ndarray, ...]) -> None:
        coef, neg_grad, threshold = self.coef[lanes], self.neg_grad[lanes], self._threshold[lanes]
        lower, upper = (bound[lanes] for bound in self._bounds)
        least = np.where(coef <= lower, -np.inf, np.where(coef > 0, threshold, -threshold))
        most = np.where(coef >= upper, np.inf, np.where(coef < 0, -threshold, threshold))
        slope = np.minimum(np.maximum(neg_grad, least), most)
        free = (least == most) | (slope != neg_grad)
        self._least[lanes], self._most[lanes] = (np.where(free, slope, s) for s in (least, most))
        self._low[lanes] = np.where(free & (slope > 0), np.maximum(lower, 0), lower)
        self._high[lanes] = np.where(free & (slope < 0), np.minimum(upper, 0), upper)
        self._steps[lanes] = free * self._inverse[lanes]
        self._anchor[lanes], self._anchor_neg_grad[lanes], self._energy[lanes] = (
            coef,
            neg_grad,
            np.inf,
        )


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.vecdot(a, b).sum(axis=-1)
