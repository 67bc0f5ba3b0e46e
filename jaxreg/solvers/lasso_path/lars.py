"""The lasso's whole path by least angle regression (Efron et al., 2004), on a Gram matrix.

The fit is linear in lambda from one change of support to the next. Each step finds the next lambda
at which a feature joins or leaves, and sweeps the Gram on that feature. Rounding builds up along
the way, so these fits are only guesses for pivoting to check and finish.
"""

import numpy as np

from jaxreg.linalg.stacks import diagonal_of

_DEPENDENT = 1e-10  # a column this nearly spanned by the support cannot join it


def lars(
    gram: np.ndarray, linear: np.ndarray, levels: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The fits of shape (folds, levels, features), for the thresholds ``level * weights``."""
    n_folds, p, _ = gram.shape
    folds, bottom = np.arange(n_folds), levels[-1]
    weights = np.maximum(weights, 1e-8 / levels[0] * abs(linear).max(axis=-1))  # free ones go first
    # The Gram is swept on the support. With two more rows, `base + level * slope` then gives the
    # coefficients on the support, and the negative gradient off it.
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
