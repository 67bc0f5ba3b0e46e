"""Labels of any type: for classes, folds and groups."""

from typing import Any

import numpy as np


def as_labels(given: Any) -> np.ndarray:
    """An array in which a missing label is still missing, and a number is still a number."""
    if np.ma.is_masked(given):
        entries = given.data.astype(object)
        entries[given.mask] = None
        return entries
    labels = np.asarray(given)
    if labels.dtype.kind in "US" and not isinstance(given, np.ndarray):
        entries = np.asarray(given, object)  # NumPy has turned any NaN among them into "nan"
        return labels if all(isinstance(each, str | bytes) for each in entries.flat) else entries
    return labels


def is_missing(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind == "O":
        return np.array(list(map(_is_missing, labels.flat)), bool).reshape(labels.shape)
    return labels != labels


def _is_missing(label: Any) -> bool:
    same = label == label  # false for NaN and NaT, and neither true nor false for pandas.NA
    return label is None or not (isinstance(same, bool | np.bool_) and same)


def distinct_labels(labels: np.ndarray, name: str, place: str) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels, and each entry's position among them. `place` is "row" or "column"."""
    if (missing := is_missing(labels)).any():
        found = f"{name} has a missing label at {place} {missing.argmax()}"
        raise ValueError(f"{found}, but {name} must label every {place}")
    try:
        return np.unique(labels, return_inverse=True)
    except TypeError:
        raise TypeError(f"{name} mixes labels of types that cannot be sorted together") from None
