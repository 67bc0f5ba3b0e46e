"""A sparse matrix, as a design needs it: SciPy on the host, segment sums under JAX."""

import functools
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from jaxreg.backend import Array, namespace, pytree, static
from jaxreg.designs.dense import DenseMatrix


@pytree
class SparseMatrix:
    """Compressed sparse columns without duplicate entries."""

    values: Array
    rows: Array
    column_starts: Array
    shape: tuple[int, int] = static()

    gathers_per_fold = False

    @classmethod
    def from_scipy(cls, matrix: Any) -> Self:
        matrix = matrix.tocsc()
        return cls(matrix.data, matrix.indices, matrix.indptr, matrix.shape)

    @classmethod
    def from_coordinates(cls, values: Array, indices: Array, shape: tuple[int, int]) -> Self:
        """From traced entries in any order. Duplicates add up; indices out of range are padding."""
        real = (indices < jnp.array(shape)).all(axis=1)
        rows, columns = (jnp.where(real, indices[:, i], shape[i] - 1 + i) for i in (0, 1))
        order = jnp.lexsort((rows, columns))
        rows, columns, values = rows[order], columns[order], (values * real)[order]
        first = jnp.append(True, (jnp.diff(rows) != 0) | (jnp.diff(columns) != 0))
        slot = jnp.cumsum(first) - 1
        rows = jnp.zeros_like(rows).at[slot].set(rows)
        columns = jnp.full_like(columns, shape[1]).at[slot].set(columns)
        starts = jnp.searchsorted(columns, jnp.arange(shape[1] + 1))
        return cls(jnp.zeros_like(values).at[slot].add(values), rows, starts, shape)

    @functools.cached_property
    def _scipy(self) -> scipy.sparse.csc_array:
        used = slice(self.column_starts[-1])  # traced input leaves padding at the end
        return scipy.sparse.csc_array(
            (self.values[used], self.rows[used], self.column_starts), self.shape
        )

    @property
    def _columns(self) -> Array:
        positions = jnp.arange(len(self.values))
        return jnp.searchsorted(self.column_starts, positions, side="right") - 1

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def n_stored(self) -> int:
        return len(self.values)

    def dot(self, coef: Array) -> Array:
        return self._product(coef, transpose=False)

    def transpose_dot(self, vectors: Array) -> Array:
        return self._product(vectors, transpose=True)

    def _product(self, vectors: Array, transpose: bool) -> Array:
        flat = vectors.reshape(-1, vectors.shape[-1])
        if namespace(self.values, vectors) is np:
            result = np.ascontiguousarray(
                ((self._scipy.T if transpose else self._scipy) @ flat.T).T
            )
        else:
            source, target = (self.rows, self._columns)[:: 1 if transpose else -1]

            def one(vector: Array) -> Array:
                terms = self.values * vector[source]
                return jax.ops.segment_sum(terms, target, self.shape[transpose])

            result = jax.lax.map(one, flat)  # a batched gather would hold nonzeros x lanes
        return result.reshape(*vectors.shape[:-1], self.shape[transpose])

    def moments(self, weights: Array) -> tuple[Array, Array]:
        squares = type(self)(self.values**2, self.rows, self.column_starts, self.shape)
        return self.transpose_dot(weights), squares.transpose_dot(weights)

    def shifted(self, sample: Array, by_column: bool) -> tuple[Self, Array]:
        """Shift only the columns without a zero: no others are far from 0 for their spread."""
        xp = namespace(self.values, sample)
        counts = xp.diff(self.column_starts)
        full = counts == self.shape[0]
        if self.n_stored == 0 or (xp is np and not full.any()):
            return self, xp.zeros(self.shape[1], self.dtype)
        positions = xp.where(full, self.column_starts[:-1] + sample[:, None], 0)
        centre = full * xp.sort(xp.asarray(self.values)[positions], axis=0)[len(sample) // 2]
        values = self.values - (np.repeat(centre, counts) if xp is np else centre[self._columns])
        return type(self)(values, self.rows, self.column_starts, self.shape), centre

    def by_column(self) -> Self:
        return self

    def take_columns(self, index: Array) -> Any:
        if namespace(self.values) is np:
            return self.from_scipy(self._scipy[:, index])
        units = jax.nn.one_hot(index, self.shape[1], dtype=self.dtype)
        return DenseMatrix(self.dot(units).T)

    def take_rows(self, rows: np.ndarray) -> Self:
        return self.from_scipy(self._scipy[rows])

    def block(self, rows: np.ndarray, columns: np.ndarray) -> Self:
        return self.from_scipy(self._scipy[:, columns][rows])

    def columns_per_fold(self, index: np.ndarray) -> Self:
        (only,) = index
        return self.take_columns(only)

    def gram(self, weights: np.ndarray) -> np.ndarray:
        gram = self.cross([self], weights.ravel())
        return gram.reshape(*weights.shape[:-1], *gram.shape)

    def cross(self, others: Sequence[Any], weights: np.ndarray) -> np.ndarray:
        weighted = type(self)(
            self.values * weights[self.rows], self.rows, self.column_starts, self.shape
        )
        return np.hstack([(other._scipy.T @ weighted._scipy).toarray().T for other in others])

    def to_dense(self) -> Array:
        return self._scipy.toarray(order="F")
