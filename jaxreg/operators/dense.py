"""A dense matrix, in NumPy or JAX."""

import functools
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, matmul, namespace
from jaxreg.operators.matrix import Matrix

_CACHE_ENTRIES = 2**16
_SHORT_COLUMNS = 100  # gathering columns this short costs less than rearranging them all


class DenseMatrix(Matrix):
    """Values of shape (rows, columns), or (folds, rows, columns) after `columns_per_fold`."""

    forms_grams = True

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[-2:]

    @property
    def cost(self) -> int:
        return self.values.size

    @property
    def density(self) -> float:
        return 1.0

    def dot(self, coef: Array) -> Array:
        return _product(coef, self.values.mT)

    def transpose_dot(self, vectors: Array) -> Array:
        return _product(vectors, self.values)

    def moments(self, weights: Array) -> tuple[Array, Array]:
        if namespace(self.values, weights) is not np:
            if self.on_one_device:  # under `vmap`, XLA would transpose each X to share the weights
                weights = weights + 0 * self.values[:, 0]
            sums, squares = matmul(weights, self.values), self.values**2
            if len(weights) == 1 and self.on_one_device:  # XLA need not store the squares for a sum
                return sums, (weights.T * squares).sum(axis=0)[None]
            return sums, matmul(weights, squares)
        # Pieces that fit the cache spare a second array as large as X.
        n, p = self.shape
        first, second = np.zeros((2, len(weights), p))
        by_rows = self.values.flags.c_contiguous
        width = max(_CACHE_ENTRIES // (p if by_rows else n), 16)
        for start in range(0, n if by_rows else p, width):
            piece = slice(start, start + width)
            rows, columns = (piece, slice(None)) if by_rows else (slice(None), piece)
            block = self.values[rows, columns]
            first[:, columns] += weights[:, rows] @ block
            second[:, columns] += weights[:, rows] @ (block * block)
        return first, second

    def shifted(self, sample: Array, by_column: bool) -> tuple[Self, Array]:
        if namespace(self.values, sample) is not np:
            if self.on_one_device:
                centre = ninther(jnp.asarray(self.values)[sample])
            else:  # unlike indexing, a product never gathers a sharded X
                picks = jnp.arange(self.shape[0]) == sample[:, None]
                centre = ninther(matmul(picks.astype(self.dtype), self.values))
            return type(self)(self.values - centre), centre
        centre, spread = centre_and_spread(self.values[sample])
        if (abs(centre) <= 10 * spread).all():  # too small to cost accuracy: spare the copy
            return self, np.zeros_like(centre)
        return type(self)(np.subtract(self.values, centre, order="F" if by_column else "K")), centre

    def by_column(self) -> Self:
        if self.values.flags.f_contiguous or self.shape[0] <= _SHORT_COLUMNS:
            return self
        copy = np.empty(self.shape, order="F")
        for start in range(0, len(copy), 128):  # a plain transposing copy misses the cache
            copy[start : start + 128] = self.values[start : start + 128]
        return type(self)(copy)

    def take_columns(self, index: Array) -> Any:
        if namespace(self.values) is np and self.values.flags.f_contiguous:
            return type(self)(self.values.T[index].T)
        return type(self)(self.values.take(index, axis=1))

    def take_rows(self, rows: np.ndarray) -> Self:
        if namespace(self.values) is np and self.values.flags.fnc:
            return type(self)(self.values.T.take(rows, axis=1).T)
        return type(self)(self.values[rows])

    def columns_per_fold(self, index: np.ndarray) -> Self:
        return type(self)(self.values.T[index].mT)

    def gram(self, weights: np.ndarray) -> np.ndarray:
        if self.shape[0] < 500:  # NumPy's symmetric product spends longer mirroring its result
            return (self.values.mT * weights[..., None, :]) @ self.values
        if weights.ndim == 1 and (weights == weights[0]).all():
            return weights[0] * (self.values.mT @ self.values)
        scaled = self.values * np.sqrt(weights)[..., None]
        return scaled.mT @ scaled

    def in_float32(self) -> Self:
        return self._float32

    @functools.cached_property
    def _float32(self) -> Self:
        order: Any = "C" if self.shape[0] < 200 else "F"  # whichever is faster to multiply by
        return type(self)(self.values.astype(np.float32, order=order))

    def to_dense(self) -> Array:
        return self.values


class CompactMatrix(DenseMatrix):
    """In compiled code, with the sums for one set of folds. They spare two more passes over X."""

    sums: Array
    products: Array

    @classmethod
    def of(cls, values: Array, weights: Array) -> Self:
        """`weights` has shape (folds, rows)."""
        return cls(values, matmul(weights, values), matmul(values.T * weights[:, None], values))

    def moments(self, weights: Array) -> tuple[Array, Array]:
        return self.sums, self.products.diagonal(axis1=1, axis2=2)

    def gram(self, weights: Array) -> Array:
        return self.products

    def take_columns(self, index: Array) -> DenseMatrix:
        return DenseMatrix(self.values).take_columns(index)


def centre_and_spread(rows: Array) -> tuple[Array, Array]:
    """Each column's median and interquartile range."""
    ordered, quarter = namespace(rows).sort(rows, axis=0), len(rows) // 4
    return ordered[len(rows) // 2], ordered[-1 - quarter] - ordered[quarter]


def ninther(rows: Array) -> Array:
    """The median of three medians of three (Tukey, 1978). XLA sorts small arrays slowly."""
    xp = namespace(rows)
    for _ in range(2):
        a, b, c = rows.reshape(3, -1, rows.shape[-1])
        rows = xp.maximum(xp.minimum(a, b), xp.minimum(xp.maximum(a, b), c))
    return rows[0]


def _product(left: Array, right: Array) -> Array:
    """Multiply as one wide matrix product rather than as a stack of thin ones."""
    flat = left.reshape(*right.shape[:-2], -1, left.shape[-1])
    return matmul(flat, right).reshape(*left.shape[:-1], right.shape[-1])
