"""Class labels of any type, as positions in a tuple of classes."""

from typing import Any, NamedTuple

import numpy as np

from jaxreg.backend import Array
from jaxreg.labels import distinct_labels, is_missing
from jaxreg.tracing import is_traced


class Labels(NamedTuple):
    """A classifier's concrete y."""

    values: np.ndarray
    levels: list[Any] | None = None  # a categorical's own order; otherwise classes are sorted


def _counted(y: Labels, weights: Array) -> tuple[np.ndarray, np.ndarray]:
    """The rows of positive weight, and their labels."""
    if y.values.size != len(y.values):
        raise ValueError(f"y must hold one class label per row, but has shape {y.values.shape}")
    labels = y.values.ravel()
    counted = np.ones(len(labels), bool) if is_traced(weights) else np.asarray(weights) > 0
    missing = ~np.isfinite(labels) if labels.dtype.kind == "f" else is_missing(labels)
    if (missing := missing & counted).any():
        raise ValueError(f"y has a missing or infinite class label at row {missing.argmax()}")
    labels = labels[counted]
    if labels.dtype.kind == "O" and all(isinstance(label, float) for label in labels):
        labels = labels.astype(float)
    return counted, labels


def proportions(y: Labels, weights: Array) -> np.ndarray | None:
    """y as shares of successes, if it lies between 0 and 1 and is not always at an end."""
    if y.levels is not None or y.values.dtype.kind not in "fO":
        return None
    counted, values = _counted(y, weights)
    if values.dtype.kind != "f" or values.min() < 0 or values.max() > 1 or not (values % 1).any():
        return None
    shares = np.zeros(len(counted))
    shares[counted] = values
    return shares


def encode_labels(y: Labels, weights: Array) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Rows of weight zero add no class, and get position 0 whatever they hold."""
    counted, labels = _counted(y, weights)
    distinct, positions = distinct_labels(labels, "y", "row")
    classes = distinct.tolist()
    if y.levels is not None:
        order = np.argsort([y.levels.index(label) for label in classes])
        classes, positions = [classes[i] for i in order], np.argsort(order)[positions]
    elif labels.dtype.kind == "f" and len(classes) > 2 and (distinct % 1).any():
        raise ValueError(
            "y must hold class labels, or for the logistic loss proportions between 0 and 1, "
            f"but has continuous values from {classes[0]:g} to {classes[-1]:g}"
        )
    result = np.zeros(len(counted), int)
    result[counted] = positions
    return result, tuple(classes)


def absent_class(shares: np.ndarray, classes: tuple[Any, ...], weights: np.ndarray) -> str | None:
    """Name a class, of those in the rows of `shares`, that no row of positive weight holds."""
    present = shares @ weights > 0
    if present.all():
        return None
    absent = int(present.argmin())
    count = int(np.count_nonzero(shares[absent]))
    rows = "1 row" if count == 1 else f"{count} rows"
    alone = "hold only one class, and " * int(present.sum() == 1)
    return f"they {alone}lack the class {classes[absent]!r}, of which y has {rows}"
