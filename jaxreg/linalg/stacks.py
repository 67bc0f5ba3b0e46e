"""Small operations on stacks of NumPy matrices, one for each fold."""

import numpy as np


def times(v: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Multiply all of each fold's vectors, of shape (folds, ..., m), by its matrix at once."""
    return (v.reshape(len(v), -1, v.shape[-1]) @ matrices).reshape(*v.shape[:-1], -1)


def widened(values: np.ndarray, size: int, axis: int = -1) -> np.ndarray:
    """`values` followed by zeros, up to `size` along `axis`."""
    shape = list(values.shape)
    shape[axis] = size - shape[axis]
    return np.concatenate([values, np.zeros(shape, values.dtype)], axis) if shape[axis] else values


def diagonal_of(matrices: np.ndarray) -> np.ndarray:
    """A writable view."""
    return np.einsum("...ii->...i", matrices)
