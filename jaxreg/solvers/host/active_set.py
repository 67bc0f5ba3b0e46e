"""The second-order finish for separable penalties: a primal active-set method.

A short proximal gradient step lets violators in. A Newton step on the support then walks to the
first kink, pins that coefficient through the Schur complement, and walks on. Every step descends,
and none is slowed by correlation between columns.
"""

import contextlib
from collections.abc import Callable

import numpy as np

from jaxreg.backend import lane_sum
from jaxreg.penalties import Penalty
from jaxreg.solvers.host.hessians import Gram
from jaxreg.solvers.host.linalg import diagonal_of, inverse_cholesky
from jaxreg.threads import checkpoint

_DAMPINGS = (1e-12, 1e-9, 1e-6, 1e-2)
_MAX_HALVINGS = 10
_BATCH_ENTRIES = 2**21


def active_set(
    gram: Gram,
    linear: np.ndarray,
    penalty: Penalty,
    coef: np.ndarray,
    diagonal: np.ndarray,
    error_of: Callable[[np.ndarray, np.ndarray], np.ndarray],
    max_iter: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
    """Minimize ``b' G b / 2 - linear . b + penalty(b)``.

    Returns the point, the penalty's subgradient there, the residual, the error and the step count.
    """
    step = 1 / (diagonal * coef.shape[-1])
    proximal = penalty.proximal_map(step)

    def measure(coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pull = linear - gram.product(coef)
        return pull, penalty.value(coef) - lane_sum(coef * (linear + pull)) / 2

    pull, limits = linear - gram.product(coef), None
    before = least = np.full((), np.inf)
    settled = np.zeros((), int)
    for n_iter in range(max_iter + 1):
        point = coef + step * pull
        coef = proximal(point)
        subgradient, (pull, value) = (point - coef) / step, measure(coef)
        residual = pull - subgradient
        error = error_of(coef, abs(residual))
        # Steps that improve neither the objective nor the error leave only rounding.
        rounding = 1e-14 * lane_sum(abs(coef) * (abs(linear) + diagonal * abs(coef)))
        settled = (settled + 1) * ((value >= before - rounding) & (error >= 0.9 * least))
        before, least = value, np.minimum(error, least)
        error = np.where(settled > 2, np.minimum(error, 1), error)
        if n_iter == max_iter or not (error > 1).any():
            break
        limits = limits or _limits(penalty, proximal, coef)
        lower, upper, kinked = limits
        lower = np.where(kinked & (coef > 0), np.maximum(lower, 0), lower)
        upper = np.where(kinked & (coef < 0), np.minimum(upper, 0), upper)
        moving = (coef > lower) & (coef < upper) & ((coef != 0) | ~kinked) & (error > 1)
        # The prox's slope reveals the penalty's curvature.
        nudge = np.copysign(1e-4 * abs(point) + 1e-200, coef)
        nudge = np.where((coef + nudge > upper) | (coef + nudge < lower), -1e-3 * nudge, nudge)
        slope = (proximal(point + nudge) - coef) / ((point + nudge) - point)
        bend = np.where(abs(slope - 1) > 1e-11, 1 / np.maximum(slope, 1e-12) - 1, 0) / step
        rows, start = np.nonzero(moving.any(axis=-1)), coef.copy()
        width = int(moving.sum(axis=-1).max())
        batch = max(_BATCH_ENTRIES // max(width, 1) ** 2, 1)
        for first in range(0, len(rows[0]), batch):
            checkpoint()
            lane = tuple(axis[first : first + batch] for axis in rows)
            order = np.argsort(~moving[lane], axis=1, stable=True)[:, :width]
            entries = (*(axis[:, None] for axis in lane), order)
            system = gram.matrix[lane[0][:, None, None], order[:, :, None], order[:, None]]
            fields = (coef, residual, lower, upper, bend, moving)
            coef[entries] = _walk(system, *(field[entries] for field in fields))
        for _ in range(_MAX_HALVINGS):  # a penalty that is not piecewise linear can be overshot
            pull, reached = measure(coef)
            worse = ~(reached <= value + rounding)
            if not worse.any():
                break
            coef = np.where(worse, (coef + start) / 2, coef)
        else:
            coef = np.where(worse, start, coef)
            pull = linear - gram.product(coef)
    return coef, subgradient, abs(residual), error, n_iter


def _limits(
    penalty: Penalty, proximal: Callable[[np.ndarray], np.ndarray], like: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The penalty's bounds, and where it has a kink at zero."""
    project, ones = penalty.proximal_map(0.0), np.ones_like(like)
    kinked = (proximal(1e-150 * ones) == 0) & (proximal(-1e-150 * ones) == 0)
    return project(-1e150 * ones), project(1e150 * ones), kinked


def _walk(
    system: np.ndarray,
    coef: np.ndarray,
    residual: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    bend: np.ndarray,
    moving: np.ndarray,
) -> np.ndarray:
    """Newton steps, one per row, that stop coefficients at their limits one by one."""
    for row in np.flatnonzero((bend * moving < 0).any(axis=1)):
        kept = np.flatnonzero(moving[row])
        try:
            np.linalg.cholesky(system[row][kept][:, kept] + np.diag(bend[row, kept]))
        except np.linalg.LinAlgError:  # a concave penalty lies below its tangent, so use that
            bend[row] = np.maximum(bend[row], 0)
    bend *= moving
    unit = moving / np.sqrt(abs(diagonal_of(system)) + bend + 1e-200)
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
