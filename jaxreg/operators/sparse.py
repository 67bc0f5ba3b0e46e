"""A sparse matrix: SciPy on the host, segment sums under JAX."""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from jaxreg.backend import Array, namespace, pytree, static
from jaxreg.operators.dense import centre_and_spread
from jaxreg.operators.matrix import Matrix

_FAR = 100  # a mean this many times the spread costs a Gram matrix four digits
_GATHERED_ENTRIES = 2**26  # nonzeros times lanes that one product holds under JAX


class SparseMatrix(Matrix):
    """Compressed sparse columns without duplicate entries."""

    rows: Array
    column_starts: Array
    shape: tuple[int, int] = static()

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
    def _scipy(self) -> "scipy.sparse.csc_array":
        used = slice(self.column_starts[-1])  # traced input leaves padding at the end
        return scipy.sparse.csc_array(
            (self.values[used], self.rows[used], self.column_starts), self.shape
        )

    @functools.cached_property
    def _transposed(self) -> "scipy.sparse.csr_array":
        return self._scipy.T

    @property
    def _columns(self) -> Array:
        """Each entry's column. A running count is far cheaper than a search for each."""
        marks = jnp.zeros(len(self.values), self.rows.dtype)
        return marks.at[self.column_starts[1:]].add(1, mode="drop").cumsum(dtype=marks.dtype)

    def weights_of_values(self, weights: Array) -> Array:
        return namespace(weights, self.rows).asarray(weights)[self.rows]

    def position(self, index: tuple[int, ...]) -> tuple[int, ...]:
        return self.rows[index], int(np.searchsorted(self.column_starts, index[0], "right")) - 1

    @property
    def cost(self) -> int:
        return len(self.values)

    def dot(self, coef: Array) -> Array:
        return self._product(coef, transpose=False)

    def transpose_dot(self, vectors: Array) -> Array:
        return self._product(vectors, transpose=True)

    def _product(self, vectors: Array, transpose: bool) -> Array:
        if namespace(self.values, vectors) is np:
            return _stacked_product(self._transposed if transpose else self._scipy, vectors, 1)
        source, target = (self.rows, self._columns)[:: 1 if transpose else -1]

        def one(vector: Array) -> Array:
            terms = self.values * vector[source]
            size = self.shape[transpose]
            return jax.ops.segment_sum(terms, target, size, indices_are_sorted=transpose)

        flat = vectors.reshape(-1, vectors.shape[-1])
        batch = max(min(_GATHERED_ENTRIES // max(self.cost, 1), len(flat)), 1)
        result = jax.lax.map(one, flat, batch_size=batch)
        return result.reshape(*vectors.shape[:-1], self.shape[transpose])

    def moments(self, weights: Array) -> tuple[Array, Array]:
        squares = type(self)(self.values**2, self.rows, self.column_starts, self.shape)
        return self.transpose_dot(weights), squares.transpose_dot(weights)

    def shifted(self, sample: Array, by_column: bool) -> tuple[Self, Array]:
        """Shift the columns that are far from 0 for their spread, which few zeros can be among."""
        xp = namespace(self.values, sample)
        matrix = self._filled_in(sample) if xp is np else self
        counts = xp.diff(matrix.column_starts)
        full = counts == self.shape[0]
        if self.cost == 0 or (xp is np and not full.any()):
            return self, xp.zeros(self.shape[1], self.dtype)
        positions = xp.where(full, matrix.column_starts[:-1] + sample[:, None], 0)
        centre = full * xp.sort(xp.asarray(matrix.values)[positions], axis=0)[len(sample) // 2]
        values = matrix.values - (np.repeat(centre, counts) if xp is np else centre[self._columns])
        return type(self)(values, matrix.rows, matrix.column_starts, self.shape), centre

    def _filled_in(self, sample: np.ndarray) -> Self:
        """Store the zeros of the columns whose values in the rows `sample` are far from zero."""
        rows = self._scipy[sample]
        crowded = np.flatnonzero(np.diff(rows.indptr) > len(sample) // 2)
        centre, spread = centre_and_spread(rows[:, crowded].toarray())
        # A column of indicators has no spread either, but loses no accuracy.
        far = crowded[(abs(centre) > _FAR * spread) & (centre != 1)]
        if not len(far):
            return self
        entries, n = self._scipy.tocoo(), self.shape[0]
        rows = np.append(entries.row, np.tile(np.arange(n), len(far)))
        columns = np.append(entries.col, np.repeat(far, n))
        values = np.append(entries.data, np.zeros(n * len(far), self.dtype))
        return self.from_scipy(scipy.sparse.coo_array((values, (rows, columns)), self.shape))

    def shifted_in(self, counted: Array) -> tuple[Self, Array]:
        """For traced entries, to which none can be added: shift what is stored in all `counted`."""
        columns, p, counted = self._columns, self.shape[1], jnp.asarray(counted)
        full = jax.ops.segment_sum(counted[self.rows].astype(np.int32), columns, p) == counted.sum()
        first = jnp.where(self.rows == counted.argmax(), self.values, 0)
        centre = full * jax.ops.segment_sum(first, columns, p)
        values = self.values - jnp.where(columns < p, centre[columns], 0)
        return type(self)(values, self.rows, self.column_starts, self.shape), centre

    def take_columns(self, index: Array) -> Any:
        if namespace(self.values) is np:
            return self.from_scipy(self._scipy[:, index])
        return super().take_columns(index)

    def take_rows(self, rows: np.ndarray) -> Self:
        return self.from_scipy(self._scipy[rows])

    def columns_per_fold(self, index: np.ndarray) -> Any:
        (n_folds, m), n = index.shape, self.shape[0]
        chosen = self._scipy[:, index.ravel()]
        rows = chosen.indices + n * np.repeat(np.arange(n_folds), np.diff(chosen.indptr[::m]))
        parts = (chosen.data, rows, chosen.indptr)
        diagonal = self.from_scipy(scipy.sparse.csc_array(parts, (n_folds * n, n_folds * m)))
        return _SparsePerFold(diagonal, (n, m))

    def gram(self, weights: np.ndarray) -> np.ndarray:
        rows = weights.reshape(-1, self.shape[0])
        grams = [(self._transposed @ self._weighted(row).tocsr()).toarray() for row in rows]
        return np.stack(grams) if weights.ndim > 1 else grams[0]

    def _weighted(self, weights: np.ndarray) -> "scipy.sparse.csc_array":
        values = self.values * weights[self.rows]
        return type(self)(values, self.rows, self.column_starts, self.shape)._scipy

    def to_dense(self) -> Array:
        if self.in_numpy:
            return self._scipy.toarray(order="F")
        return jnp.zeros(self.shape, self.dtype).at[self.rows, self._columns].add(self.values)


@pytree
class _SparsePerFold:
    """Each fold's own columns, as the blocks of one block-diagonal matrix on the host."""

    blocks: SparseMatrix
    shape: tuple[int, int] = static()  # of one block

    @property
    def _n_folds(self) -> int:
        return self.blocks.shape[0] // self.shape[0]

    @property
    def cost(self) -> int:
        return self.blocks.cost

    @property
    def density(self) -> float:
        return self.blocks.density * self._n_folds

    def dot(self, coef: np.ndarray) -> np.ndarray:
        return _stacked_product(self.blocks._scipy, coef, self._n_folds)

    def transpose_dot(self, vectors: np.ndarray) -> np.ndarray:
        return _stacked_product(self.blocks._transposed, vectors, self._n_folds)

    def gram(self, weights: np.ndarray) -> np.ndarray:
        gram = self.blocks._transposed @ self.blocks._weighted(weights.ravel())
        return self._dense_blocks(gram, self.shape[1])

    def to_dense(self) -> np.ndarray:
        return self._dense_blocks(self.blocks._transposed, self.shape[0]).mT

    def _dense_blocks(self, matrix: "scipy.sparse.csr_array", width: int) -> np.ndarray:
        parts = (matrix.data, matrix.indices % width, matrix.indptr)
        dense = scipy.sparse.csr_array(parts, (matrix.shape[0], width)).toarray()
        return dense.reshape(self._n_folds, -1, width)


def _stacked_product(matrix: Any, vectors: np.ndarray, n_blocks: int) -> np.ndarray:
    """Multiply equally many of `vectors`, in order, by each diagonal block of `matrix`."""
    lanes = vectors.reshape(n_blocks, -1, vectors.shape[-1]).mT
    width = lanes.shape[-1]
    # SciPy's inner loop runs over the vectors, four at a time if it can.
    padded = np.zeros((*lanes.shape[:2], width if width < 3 else -(-width // 4) * 4), lanes.dtype)
    padded[..., :width] = lanes
    result = (matrix @ padded.reshape(matrix.shape[1], -1)).reshape(n_blocks, -1, padded.shape[-1])
    return np.ascontiguousarray(result[..., :width].mT).reshape(*vectors.shape[:-1], -1)
