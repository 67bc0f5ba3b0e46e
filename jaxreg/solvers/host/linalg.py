"""Stacks of products and inverses, arranged the way BLAS runs them fastest."""

import numpy as np

from jaxreg.designs.panels import UNPACKED

_PANEL = 32
_CACHED = 2**16


def times(v: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Multiply each fold's vectors, of shape (folds, ..., m), by its matrix."""
    folds, m, n = matrices.shape
    flat = v.reshape(folds, 1, -1, m)
    rows = flat.shape[2]
    width = UNPACKED // (rows * m) // _PANEL * _PANEL
    if rows == 1 or not 0 < width < n or matrices.strides[-1] != matrices.itemsize:
        return (flat[:, 0] @ matrices).reshape(*v.shape[:-1], n)
    result = np.empty((folds, rows, n), matrices.dtype)
    whole = n - n % width

    def panels(array: np.ndarray) -> np.ndarray:
        return array[..., :whole].reshape(folds, array.shape[1], -1, width).swapaxes(1, 2)

    np.matmul(flat, panels(matrices), out=panels(result))
    np.matmul(flat[:, 0], matrices[..., whole:], out=result[..., whole:])
    return result.reshape(*v.shape[:-1], n)


def subtract_product(matrices: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """``matrices -= left @ right``, in pieces that stay in cache."""
    if matrices.size <= _CACHED:
        matrices -= left @ right
        return
    height = max(_CACHED // matrices.shape[-1], 128)
    for matrix, tall, wide in zip(matrices, left, right, strict=True):
        for start in range(0, len(matrix), height):
            matrix[start : start + height] -= tall[start : start + height] @ wide


def widened(values: np.ndarray, size: int, axis: int = -1) -> np.ndarray:
    """`values` followed by zeros, up to `size` along `axis`."""
    shape = list(values.shape)
    shape[axis] = size - shape[axis]
    return np.concatenate([values, np.zeros(shape, values.dtype)], axis) if shape[axis] else values


def diagonal_of(matrices: np.ndarray) -> np.ndarray:
    """A writable view."""
    return np.einsum("...ii->...i", matrices)


def inverse_cholesky(matrices: np.ndarray) -> np.ndarray:
    """The inverse of the lower Cholesky factor of each matrix. Overwrites `matrices`.

    Working in panels leaves nearly everything to matrix products, which are several times faster
    than NumPy's inverse, keep float32, and release the interpreter lock.
    """
    m = matrices.shape[-1]
    inverse, upper = np.zeros(matrices.shape, matrices.dtype), matrices
    for start in range(0, m, _PANEL):
        stop = min(start + _PANEL, m)
        left, rows = upper[:, :start, start:stop].mT, matrices[:, start:stop, start:]
        if start:
            rows = rows - left @ upper[:, :start, start:]
        corner = inverse[:, start:stop, start:stop]
        corner[:] = np.linalg.inv(np.linalg.cholesky(rows[..., : stop - start]))
        upper[:, start:stop, stop:] = corner @ rows[..., stop - start :]
        left = -corner @ left
        for first in range(0, start, 3 * _PANEL):  # skips the zeros above the diagonal
            columns = slice(first, min(first + 3 * _PANEL, start))
            np.matmul(
                left[..., first:],
                inverse[:, first:start, columns],
                out=inverse[:, start:stop, columns],
            )
    return inverse


def invert(matrices: np.ndarray) -> np.ndarray:
    """Invert a stack of positive definite matrices, overwriting it."""
    m = matrices.shape[-1]
    if m <= 2 * _PANEL:
        return np.linalg.inv(matrices)
    half, result = inverse_cholesky(matrices), matrices
    for start in range(0, m, 2 * _PANEL):
        rows = slice(start, start + 2 * _PANEL)
        lower = half[:, start:, : rows.stop]
        np.matmul(half[:, start:, rows].mT, lower, out=result[:, rows, : rows.stop])
        result[:, :start, rows] = result[:, rows, :start].mT
    return result


def shortest_mix(vectors: np.ndarray) -> np.ndarray:
    """Weights that sum to 1 and make the shortest combination of the rows of each matrix."""
    products = np.vecdot(vectors[..., None, :, :], vectors[..., None, :])
    diagonal = diagonal_of(products)
    products /= diagonal.sum(axis=-1)[..., None, None] + 1e-290
    diagonal += 1e-13 * diagonal + 1e-30
    mix = np.linalg.solve(products, np.ones(products.shape[-1]))
    return mix / mix.sum(axis=-1, keepdims=True)
