"""Every way of giving folds, as counts of each row in each fold's two parts."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from jaxreg.backend import Array, namespace, stop_gradient
from jaxreg.fitting.alignment import check_row_order
from jaxreg.fitting.inputs import Data
from jaxreg.labels import as_labels, distinct_labels
from jaxreg.tracing import is_concrete, is_traced


class Folds(NamedTuple):
    training: Array  # (folds, rows)
    held_out: Array


def make_folds(X: Any, data: Data, cv: Any, seed: int, groups: Any) -> Folds:
    n = data.matrix.shape[0]
    check_row_order(X=X, cv=cv, groups=groups)
    if groups is not None and len(groups) != n:
        raise ValueError(f"groups has {len(groups)} entries, but X has {n} rows")
    if isinstance(cv, numbers.Integral) and not isinstance(cv, bool):
        folds = _from_labels(_shuffled(data, int(cv), seed, groups), np.arange(int(cv)))
    elif callable(getattr(cv, "split", None)) and not isinstance(cv, str):
        visible = X if is_concrete(data.matrix) else np.empty((n, 0))
        folds = _from_pairs(cv.split(visible, _splitter_target(data), groups), n)
    elif groups is not None:
        raise ValueError("groups needs cv to be a number of folds or a splitter")
    elif is_traced(cv):
        raise TypeError("cv must be concrete, since it sets the number of folds: close over it")
    elif isinstance(cv, str) or not np.iterable(cv) or getattr(cv, "ndim", 1) == 0:
        raise TypeError(
            "cv must be a number of folds, one fold label per row, (train, test) index pairs "
            f"or a splitter, not {cv!r}"
        )
    else:
        entries = cv if hasattr(cv, "shape") else list(cv)
        first = next(iter(entries), None)
        paired = first is None or (
            np.iterable(first) and not isinstance(first, str) and getattr(first, "ndim", 1) > 0
        )
        folds = _from_pairs(entries, n) if paired else _from_given_labels(entries, n)
    if not is_traced(data.weights) and not is_traced(folds.training):
        if not (trained := folds.training @ data.weights > 0).all():
            raise ValueError(
                f"fold {trained.argmin()} of cv has no training row with positive weight"
            )
        if not (folds.held_out @ data.weights).any():
            raise ValueError("cv holds out no row with positive weight")
    return folds


def _shuffled(data: Data, n_folds: int, seed: int, groups: Any) -> Array:
    """Deal rows into folds, stratum by stratum. Rows of weight zero do not affect the others."""
    counted = stop_gradient(data.weights) > 0
    n = len(counted)
    if n_folds < 2:
        raise ValueError(f"cv must be at least 2 folds, not {n_folds}")
    rng = np.random.RandomState(seed)  # the one generator whose stream NumPy never changes
    if groups is not None:
        labels, member = distinct_labels(as_labels(groups), "groups", "row")
        if n_folds > len(labels):
            raise ValueError(
                f"cv asks for {n_folds} folds, but there are only {len(labels)} groups"
            )
        return (rng.permutation(len(labels)) % n_folds)[member]
    if n_folds > (rows := n if is_traced(counted) else counted.sum()):
        raise ValueError(f"cv asks for {n_folds} folds, but there are only {rows} rows (samples)")
    strata = data.loss.strata(stop_gradient(data.response.y))
    if strata is None and not is_traced(counted):
        counted = np.asarray(counted)
    xp = namespace(counted, strata)
    # float32 keys, so that 32-bit and 64-bit callers get the same folds
    keys = xp.asarray(rng.random(n).astype(np.float32))[xp.cumsum(counted) - 1]
    order = xp.lexsort((keys, ~counted) if strata is None else (keys, strata, ~counted))
    return xp.argsort(order) % n_folds


def _from_labels(labels: Array, distinct: np.ndarray) -> Folds:
    held_out = labels == distinct[:, None]
    return Folds(1.0 - held_out, 1.0 * held_out)


def _from_given_labels(entries: Any, n: int) -> Folds:
    labels = as_labels(entries)
    if labels.shape != (n,):
        raise ValueError(f"cv has {len(labels)} fold labels, but X has {n} rows")
    distinct, positions = distinct_labels(labels, "cv", "row")
    if len(distinct) < 2:
        raise ValueError("cv must have at least 2 different fold labels")
    return _from_labels(positions, np.arange(len(distinct)))


def _from_pairs(pairs: Any, n: int) -> Folds:
    def counts(rows: Any, fold: int) -> np.ndarray:
        rows = np.asarray(rows)
        if rows.dtype == bool and rows.shape == (n,):
            return 1.0 * rows
        if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
            raise ValueError(f"fold {fold} of cv must hold two arrays of row indices")
        if rows.size and not (rows.min() >= -n and rows.max() < n):
            raise ValueError(f"fold {fold} of cv has a row index outside the {n} rows of X")
        return 1.0 * np.bincount(rows.astype(int) % n, minlength=n)

    pairs = list(pairs)
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise ValueError("cv must hold at least one (train, test) pair, and nothing else")
    return Folds(*(np.array([counts(pair[i], f) for f, pair in enumerate(pairs)]) for i in (0, 1)))


def _splitter_target(data: Data) -> np.ndarray | None:
    y = data.response.y
    strata = data.loss.strata(y)
    target = (y[0] if len(y) == 1 else y.T) if strata is None else strata
    return None if is_traced(target) else np.asarray(target)
