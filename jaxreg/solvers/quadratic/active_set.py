"""A primal active-set method for separable penalties (Nocedal and Wright, 2006, section 16.5).

A short proximal gradient step lets violators in. A Newton step on the support then walks to the
first kink or bound, pins that coefficient through the Schur complement, and walks on. Every step
descends, and none is slowed by correlation between columns.
"""

import contextlib
from typing import Any

import numpy as np

from jaxreg.backend import lane_sum
from jaxreg.linalg.cholesky import inverse_cholesky
from jaxreg.linalg.stacks import diagonal_of
from jaxreg.penalties import Penalty
from jaxreg.penalties.sum import coordinatewise_part
from jaxreg.solvers.quadratic.base import Method, Outcome, QuadraticTerm
from jaxreg.solvers.quadratic.hessians import Factored, Gram, Hessian
from jaxreg.solvers.quadratic.tolerance import Tolerance
from jaxreg.threads import checkpoint

_DAMPINGS = (1e-12, 1e-9, 1e-6, 1e-2)
_MAX_HALVINGS = 10
_BATCH_ENTRIES = 2**21
_STEPS = 30  # in one round, and as many more for each that has stalled


class ActiveSet(Method):
    @staticmethod
    def supports(hessian: Hessian, penalty: Penalty) -> bool:
        separable = penalty.structure.coupling == "entry" and not penalty.structure.jumps
        return separable and isinstance(hessian, Gram | Factored)

    def improve(
        self, quadratic: QuadraticTerm, coef: np.ndarray, last: Outcome | None, tolerance: Tolerance
    ) -> Outcome:
        assert isinstance(self.hessian, Gram | Factored)
        return _minimize(
            self.hessian, quadratic.linear, self.penalty, coef, self.diagonal, tolerance
        )


def _minimize(
    gram: Gram | Factored,
    linear: np.ndarray,
    penalty: Penalty,
    coef: np.ndarray,
    diagonal: np.ndarray,
    tolerance: Tolerance,
) -> Outcome:
    max_iter = max(min(tolerance.max_iter, _STEPS * (1 + tolerance.stalls)), 0)
    step = 1 / (diagonal * coef.shape[-1])
    proximal = penalty.proximal_map(step)

    def measure(coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        neg_grad = linear - gram.product(coef)
        return neg_grad, penalty.value(coef) - lane_sum(coef * (linear + neg_grad)) / 2

    bounds, tiny = coordinatewise_part(penalty), np.full_like(coef, 1e-150)
    kinked = (proximal(tiny) == 0) & (proximal(-tiny) == 0)  # at zero
    neg_grad = linear - gram.product(coef)
    before = least = np.full((), np.inf)
    settled = np.zeros((), int)
    for n_iter in range(max_iter + 1):
        point = coef + step * neg_grad
        coef = proximal(point)
        subgradient, (neg_grad, value) = (point - coef) / step, measure(coef)
        residual = neg_grad - subgradient
        error = tolerance.error(coef, abs(residual))
        # Steps that improve neither the objective nor the error leave only rounding.
        rounding = 1e-14 * lane_sum(abs(coef) * (abs(linear) + diagonal * abs(coef)))
        settled = (settled + 1) * ((value >= before - rounding) & (error >= 0.9 * least))
        before, least = value, np.minimum(error, least)
        error = np.where(settled > 2, np.minimum(error, 1), error)
        if n_iter == max_iter or not (error > 1).any():
            break
        lower = np.where(kinked & (coef > 0), np.maximum(bounds.lower, 0), bounds.lower)
        upper = np.where(kinked & (coef < 0), np.minimum(bounds.upper, 0), bounds.upper)
        moving = (coef > lower) & (coef < upper) & ((coef != 0) | ~kinked) & (error > 1)
        # The prox's slope reveals the penalty's curvature.
        nudge = np.copysign(1e-4 * abs(point) + 1e-200, coef)
        nudge = np.where((coef + nudge > upper) | (coef + nudge < lower), -1e-3 * nudge, nudge)
        slope = (proximal(point + nudge) - coef) / ((point + nudge) - point)
        curvature = np.where(abs(slope - 1) > 1e-11, 1 / np.maximum(slope, 1e-12) - 1, 0) / step
        rows, start = np.nonzero(moving.any(axis=-1)), coef.copy()
        width = int(moving.sum(axis=-1).max())
        batch = max(_BATCH_ENTRIES // max(width, 1) ** 2, 1)
        for first in range(0, len(rows[0]), batch):
            checkpoint()
            lane = tuple(axis[first : first + batch] for axis in rows)
            order = np.argsort(~moving[lane], axis=1, stable=True)[:, :width]
            entries = (*(axis[:, None] for axis in lane), order)
            system = gram.blocks(lane[0], order)
            fields: Any = (coef, residual, lower, upper, curvature, moving)
            coef[entries] = _walk(system, *(field[entries] for field in fields))
        for _ in range(_MAX_HALVINGS):  # a penalty that is not piecewise linear can be overshot
            neg_grad, reached = measure(coef)
            worse = ~(reached <= value + rounding)
            if not worse.any():
                break
            coef = np.where(worse, (coef + start) / 2, coef)
        else:
            coef = np.where(worse, start, coef)
            neg_grad = linear - gram.product(coef)
    return Outcome(coef, subgradient, abs(residual), error, n_iter)


def _walk(
    system: np.ndarray,
    coef: np.ndarray,
    residual: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    curvature: np.ndarray,
    moving: np.ndarray,
) -> np.ndarray:
    """Newton steps, one per row, that stop coefficients at their limits one by one."""
    for row in np.flatnonzero((curvature * moving < 0).any(axis=1)):
        kept = np.flatnonzero(moving[row])
        try:
            np.linalg.cholesky(system[row][kept][:, kept] + np.diag(curvature[row, kept]))
        except np.linalg.LinAlgError:  # a concave penalty lies below its tangent, so use that
            curvature[row] = np.maximum(curvature[row], 0)
    curvature *= moving
    unit = moving / np.sqrt(abs(diagonal_of(system)) + curvature + 1e-200)
    system *= unit[:, None]
    system *= unit[:, :, None]
    # With inverse(system) = V' V the step is V' y, and pinning coefficient j projects y off column
    # j of V. That keeps half the digits that updating the inverse itself would lose.
    root = _inverse_root(system)
    y = np.matvec(root, residual * unit)
    rows, pinned = np.arange(len(coef)), np.zeros((len(coef), 0, coef.shape[1]))
    result = coef.copy()
    while True:
        move = np.vecmat(y, root) * unit
        limit = np.where(move > 0, upper, lower)
        room = np.where(move != 0, (limit - coef) / move, np.inf)
        each, first = np.arange(len(rows)), room.argmin(axis=1)
        length = np.clip(room[each, first], 0, 1)[:, None]
        coef = np.clip(coef + length * move, np.minimum(lower, coef), np.maximum(upper, coef))
        blocked = length[:, 0] < 1
        coef[each[blocked], first[blocked]] = limit[each, first][blocked]
        result[rows] = coef
        if not blocked.any():
            return result
        column = root[each, :, first]
        for _ in range(2 if pinned.size else 0):
            column -= np.vecmat(np.matvec(pinned, column), pinned)
        column /= np.sqrt(np.vecdot(column, column))[:, None] + 1e-290
        y = (1 - length) * (y - column * np.vecdot(column, y)[:, None])
        y[~blocked] = 0
        pinned = np.concatenate([pinned, column[:, None]], axis=1)
        unit[each, first] = 0
        if blocked.mean() <= 0.5:
            arrays = (rows, root, pinned, y, unit, coef, lower, upper)
            rows, root, pinned, y, unit, coef, lower, upper = (a[blocked] for a in arrays)


def _inverse_root(system: np.ndarray) -> np.ndarray:
    """Damp a system with unit diagonal just enough to factorize it, if it is singular."""
    for damping in _DAMPINGS:
        diagonal_of(system)[:] = 1 + damping
        with contextlib.suppress(np.linalg.LinAlgError):
            return inverse_cholesky(system.copy())
    return np.zeros_like(system)  # not finite: take no step
