"""A small lasso's whole path, from one change of support to the next, in all folds at once.

Between changes the solution is linear in lambda, so this is far cheaper than iterating when the
support is small. It only predicts: the engine certifies, and repairs, what it returns.
"""

from typing import NamedTuple

import numpy as np

from jaxreg.backend import ratio
from jaxreg.penalties import Penalty
from jaxreg.penalties.parameters import weighted
from jaxreg.solvers.host.linalg import times
from jaxreg.solvers.host.models import LeastSquares, Model

_MAX_RANK = 160
_MAX_ENTRIES = 500_000  # of a wide X, all of which each step reads
_DEPENDENT = 1e-10  # a column this nearly spanned by the support cannot join it


def lasso_rates(model: Model, penalty: Penalty, n_lams: int) -> np.ndarray | None:
    """The thresholds, of shape (folds, lambdas, 1 or features), if the homotopy suits."""
    problem = model.problem
    n, p = problem.design.matrix.shape
    small = min(n, p) <= (_MAX_RANK if n_lams >= 10 else 24) and n_lams * 24 >= min(p, 240)
    if not (isinstance(model, LeastSquares) and small and problem.n_outputs == 1):
        return None
    dense = problem.design.matrix.gathers_per_fold
    if model.full_grams is None and not (dense and n * p <= _MAX_ENTRIES):
        return None
    terms = [term for term in penalty.terms if term.kind != "ridge" or np.any(term.ridge_rates())]
    if [term.kind for term in terms] != ["l1"]:
        return None
    rates = weighted(terms[0].strength, terms[0].weights)[:, :, 0]  # type: ignore[attr-defined]
    usable = rates.min() > 0 and rates.max() < np.inf
    if usable and rates.shape[-1] > 1:
        usable = np.ptp(rates / rates[:, :1], axis=-1).max() < 1e-12
    return rates if usable and (rates[:, 1:, 0] <= rates[:, :-1, 0]).all() else None


class _Segments(NamedTuple):
    """Linear pieces of the path, one for each step and fold. Empty slots hold the feature p."""

    top: np.ndarray  # the level at which the piece begins
    features: np.ndarray
    coef: np.ndarray
    direction: np.ndarray  # the change per unit fall of the level


def predict_path(model: LeastSquares, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features ever used, and their coefficients, of shape (folds, lambdas, 1, features)."""
    n_folds, p = model.problem.n_folds, model.problem.design.n_features
    levels = np.broadcast_to(rates[..., 0], (n_folds, rates.shape[1]))
    unit = np.broadcast_to(rates[:, 0, :1] / rates[:, 0], (n_folds, p))  # makes all weights 1
    pieces = _follow(model, unit, levels[:, -1])
    folds = np.arange(n_folds)[:, None]
    step = np.maximum((pieces.top.T[:, None] > levels[..., None]).sum(axis=-1) - 1, 0)
    fall = np.maximum(pieces.top[step, folds] - levels, 0)[..., None]
    values = np.nan_to_num(
        pieces.coef[step, folds] + fall * pieces.direction[step, folds], posinf=0, neginf=0
    )
    used = np.zeros(p + 1, bool)
    used[pieces.features] = used[0] = used[p] = True
    coef = np.zeros((*levels.shape, used.sum()))
    np.put_along_axis(coef, (used.cumsum() - 1)[pieces.features[step, folds]], values, axis=-1)
    columns = np.flatnonzero(used[:p])
    return columns, (coef[..., :-1] * unit[:, None, columns])[:, :, None]


def _follow(model: LeastSquares, unit: np.ndarray, bottom: np.ndarray) -> _Segments:
    n_folds, p = unit.shape
    slots, folds = min(model.problem.design.n_rows, p) + 1, np.arange(n_folds)
    support = _Support(model, unit, slots)
    features, inverse = np.full((n_folds, slots), p), np.zeros((n_folds, slots, slots))
    coef, signs, direction = np.zeros((3, n_folds, slots))
    # At level t the pull is intercept + t * slope, and a feature joins where that reaches +-t.
    intercept, slope = model.null_pull[:, 0, 0] * unit, np.zeros((n_folds, p))
    level = abs(intercept).max(axis=1)
    joining, barred = np.zeros((n_folds, p)), np.zeros((n_folds, p + 1), bool)
    steps = [(level, features.copy(), coef, direction)]
    used = 0
    for _ in range(10 * slots + 20):
        np.copysign(1, intercept, out=joining)
        joining -= slope
        np.divide(intercept, joining, out=joining)
        np.copyto(joining, 0, where=barred[:, :p])
        leaving = np.where(direction * signs < 0, level[:, None] + coef / direction, 0)
        new, old = joining.argmax(axis=1), leaving.argmax(axis=1)
        join_at, leave_at = joining[folds, new], leaving[folds, old]
        following = np.fmin(np.maximum(join_at, leave_at), level)
        going = following > bottom
        if not going.any():
            break
        following = np.where(going, following, level)
        coef, level = coef + (level - following)[:, None] * direction, following
        leaves = going & (leave_at > join_at)

        slot = np.where(leaves, old, features.argmax(axis=1))
        overlap, square = support.examine(new)
        update = np.where(leaves[:, None], inverse[folds, slot], np.matvec(inverse, overlap))
        pivot = np.where(leaves, -update[folds, slot], square - np.vecdot(overlap, update))
        joins = going & ~leaves & (pivot > _DEPENDENT * square) & (features[folds, slot] == p)
        barred[folds, new] |= going & ~leaves
        if joins.any():
            where = folds[joins], slot[joins]
            update[where], features[where] = -1, new[joins]
            signs[where] = np.sign(intercept[folds, new])[joins]
            support.admit(joins, where)
        used = max(used, slot.max() + 1)
        scaled = update[:, :used] * ratio(joins | leaves, pivot)[:, None]
        inverse[:, :used] += np.einsum("fi,fj->fij", scaled, update)
        if leaves.any():
            where = folds[leaves], slot[leaves]
            features[where], signs[where], coef[where] = p, 0, 0
            inverse[where] = inverse[where[0], :, where[1]] = 0
            barred[leaves] = False
            barred[folds[:, None], features] = True

        direction = np.matvec(inverse, signs)
        previous, slope = slope, support.pull_of(direction)
        previous -= slope
        previous *= level[:, None]
        intercept += previous
        steps.append((level, features.copy(), coef, direction))
    return _Segments(*map(np.stack, zip(*steps, strict=True)))


class _Support:
    """Products with the columns in each slot: rows of the Gram if it is known, else the columns."""

    def __init__(self, model: LeastSquares, unit: np.ndarray, slots: int) -> None:
        self._grams, problem = model.full_grams, model.problem
        self._folds, self._weights = np.arange(len(unit)), problem.weights[:, 0, 0]
        if self._grams is not None:
            self._grams = self._grams * unit[:, None] * unit[..., None]
        else:
            self._values = np.ascontiguousarray(problem.design.matrix.values)
        self._mean, self._gain = problem.design.mean[:, 0, 0], problem.design.gain[:, 0, 0] * unit
        width = problem.design.n_rows if self._grams is None else unit.shape[1]
        self._stored = np.zeros((len(unit), slots, width))

    def examine(self, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The products of each fold's feature `new` with every slot, and with itself."""
        folds = self._folds
        if self._grams is not None:
            self._candidate = self._grams[folds, new]
            return self._stored[folds, :, new], self._candidate[folds, new]
        column = self._values.T[new] - self._mean[folds, new, None]
        column *= self._gain[folds, new, None]
        self._candidate = column * self._weights
        return np.matvec(self._stored, column), np.vecdot(self._candidate, column)

    def admit(self, joins: np.ndarray, where: tuple[np.ndarray, np.ndarray]) -> None:
        self._stored[where] = self._candidate[joins]

    def pull_of(self, direction: np.ndarray) -> np.ndarray:
        combined = np.vecmat(direction, self._stored)
        if self._grams is not None:
            return combined
        product = times(combined[None], self._values[None])[0]
        product *= self._gain
        return product
