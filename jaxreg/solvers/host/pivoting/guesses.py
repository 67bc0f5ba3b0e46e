"""Cheap guesses at every fit of a problem with few features, for pivoting to check and finish."""

import numpy as np

from jaxreg.solvers.host.linalg import diagonal_of
from jaxreg.solvers.host.pivoting.exchange import Net

_DEPENDENT = 1e-10  # a column this nearly spanned by the support cannot join it
_SPLITTING_STEPS = 24
_RELAXATION = 1.7


def by_kinks(
    gram: np.ndarray, linear: np.ndarray, levels: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """A lasso's fits, which are linear in lambda from one change of support to the next."""
    n_folds, p, _ = gram.shape
    folds, bottom = np.arange(n_folds), levels[-1]
    weights = np.maximum(weights, 1e-8 / levels[0] * abs(linear).max(axis=-1))  # free ones go first
    # The Gram is swept on the support. With two more rows, `base + level * slope` then gives the
    # coefficients on the support, and the pulls off it.
    table = np.concatenate([gram, linear, 0 * linear], axis=1)
    base, slope, pivots = table[:, p], table[:, p + 1], diagonal_of(table[:, :p])
    held, level, pieces = np.zeros((n_folds, p)), np.full(n_folds, np.inf), []
    for _ in range(5 * p + 20):
        off = held == 0
        bound = np.copysign(weights, base) * off
        possible = (base * held <= 0) & (abs(pivots) > _DEPENDENT)
        events = np.where(possible, base / (bound - slope), 0)
        chosen = events.argmax(axis=1)
        entry = folds, chosen
        level = np.fmin(events[entry], level)
        pieces.append((level, table[:, p:] * ~off[:, None]))
        going = level > bottom
        if not going.any():
            break
        if not going.all():  # finished folds stay as they are
            entry = folds[going], chosen[going]
        (fold, slot), joining = entry, bound[entry]
        slope[entry] -= joining
        column = table[fold, :, slot]
        scale = 1 / pivots[entry]
        table[fold, :, slot] = table[entry] = 0
        column[np.arange(len(fold)), slot] = -1.0 + 2 * (joining == 0)
        update = np.einsum("fi,fj->fij", column, column[:, :p] * scale[:, None])
        table[slice(None) if len(fold) == n_folds else fold] -= update
        slope[entry] += held[entry]
        held[entry] = joining
    ends, lines = map(np.stack, zip(*pieces, strict=True))
    piece = (ends[:-1].T[:, None] > levels[:, None]).sum(axis=-1)
    lines = lines[piece, folds[:, None]]
    return lines[:, :, 0] + levels[:, None] * lines[:, :, 1]


def by_splitting(gram: np.ndarray, linear: np.ndarray, net: Net) -> np.ndarray:
    """Douglas-Rachford steps in float32. In the Gram's eigenbasis each lane has its own step."""
    values, vectors = np.linalg.eigh(gram)
    reach = np.sqrt(2 * net.null)
    values, shift, basis = (
        field.astype(np.float32)
        for field in (np.maximum(values[:, None], 0), linear / reach @ vectors, vectors)
    )
    upper = np.divide(net.thresholds, reach, out=np.empty(net.thresholds.shape, np.float32))
    # The smallest curvature on the support falls with the thresholds, to the Gram's own.
    weakest = np.maximum(values[..., :1], np.minimum(upper, 1).mean(axis=-1, keepdims=True))
    metric = np.sqrt(weakest + 1e-6)
    gain = _RELAXATION / (values + metric)
    shift, shrink = gain * shift, metric / np.add(metric, net.ridge, dtype=np.float32)
    gain *= metric
    upper = np.minimum(upper, 1e3, out=upper) / metric
    lower, back = -upper, basis.mT.copy()
    state, coef, change, rotated = np.zeros((4, *upper.shape), np.float32)
    for _ in range(_SPLITTING_STEPS):
        np.subtract(coef, state, out=change)
        change += coef
        np.matmul(change, basis, out=rotated)
        rotated *= gain
        rotated += shift
        state += np.matmul(rotated, back, out=change)
        state -= np.multiply(coef, _RELAXATION, out=change)
        np.maximum(np.minimum(state, upper, out=change), lower, out=change)
        np.multiply(np.subtract(state, change, out=coef), shrink, out=coef)
    return coef * reach
