"""Class labels of any type, as positions in a sorted tuple of classes."""

from typing import Any

import numpy as np

from jaxreg.backend import Array, is_traced


def encode_labels(y: np.ndarray, weights: Array) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Rows of weight zero add no class, and get position 0 whatever they hold."""
    if y.size != len(y):
        raise ValueError(f"y must hold one class label per row, but has shape {y.shape}")
    labels = y.ravel()
    counted = np.ones(len(y), bool) if is_traced(weights) else np.asarray(weights) > 0
    if labels.dtype.kind in "fO":
        for row in (
            np.flatnonzero(counted)
            if labels.dtype.kind == "O"
            else np.flatnonzero(counted & ~np.isfinite(labels))
        ):
            if _is_missing(labels[row]):
                raise ValueError(f"y has a missing or infinite class label at row {row}")
    try:
        classes, positions = np.unique(labels[counted], return_inverse=True)
    except TypeError:
        raise TypeError("y mixes class labels of types that cannot be sorted together") from None
    if labels.dtype.kind == "f" and len(classes) > 2 and (classes % 1).any():
        raise ValueError("y must hold class labels, but has continuous values")
    result = np.zeros(len(y), int)
    result[counted] = positions
    return result, tuple(classes.tolist())


def _is_missing(label: Any) -> bool:
    if isinstance(label, float | np.floating):
        return not np.isfinite(label)
    return label is None or not isinstance(label == label, bool | np.bool_)  # pandas.NA
