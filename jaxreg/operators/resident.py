"""A dense matrix that stays on its devices while NumPy code works with it.

Setting up a problem and choosing its lambdas are many small steps on vectors. In NumPy they
compile nothing, and only the few products with X go to the devices.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, in_dtype, matmul, namespace
from jaxreg.devices import program, require_memory, to_host
from jaxreg.operators.dense import DenseMatrix, centre_and_spread
from jaxreg.operators.matrix import Part
from jaxreg.tracing import eagerly, is_traced

_PIECES = 8  # a gathered piece is at most this share of X


class ResidentMatrix(DenseMatrix):
    """Answers NumPy arrays in NumPy, and JAX arrays as any dense matrix does."""

    def dot(self, coef: Array) -> Array:
        return self._apply(_dot, coef, rows=False)

    def transpose_dot(self, vectors: Array) -> Array:
        return self._apply(_transpose_dot, vectors, rows=True)

    def moments(self, weights: Array) -> tuple[Array, Array]:
        return self._apply(_moments, weights, rows=True)

    def shifted(self, sample: Array, by_column: bool) -> tuple[Self, Array]:
        if namespace(sample) is not np or is_traced(self.values):
            return super().shifted(sample, by_column)
        picks = np.arange(self.shape[0]) == sample[:, None]
        centre, spread = centre_and_spread(self.transpose_dot(picks))
        if (abs(centre) <= (10 if self.dtype == np.float64 else 2) * spread).all():
            return self, np.zeros_like(centre)
        shard = self.values.addressable_shards[0].data
        job = "Centring X, whose columns are far from zero,"
        require_memory(job, shard.nbytes, self.placement.free_bytes)
        with eagerly():
            return type(self)(_subtract(self.values, centre)), centre

    def grams(self, parts: Sequence[Part], mixes: np.ndarray, mean: Array, gain: Array) -> Array:
        rows, roots, owners = _in_pieces(parts, self.shape[0], self.placement.n_row_shards)
        roots, mixes, mean, gain = in_dtype((roots, mixes.T[owners], mean, gain), self.dtype)
        with eagerly():
            pieces = self.placement.put((rows, roots), rows=True)
            return _grams(self.values, *pieces, mixes, mean, gain)

    def to_dense(self) -> Array:
        return to_host(self.values)

    def _apply(self, function: Callable[..., Any], vectors: Array, rows: bool) -> Any:
        dense = DenseMatrix(self.values)
        if namespace(vectors) is not np or is_traced(self.values):
            return function(dense, vectors)
        with eagerly():  # a caller's jit would otherwise stage even this
            placed = self.placement.put(vectors.astype(self.dtype), rows=rows)
            return jax.tree.map(np.array, to_host(function(dense, placed)))


@program
def _moments(matrix: DenseMatrix, weights: Array) -> tuple[Array, Array]:
    """A few columns at a time, which spares a second array as large as X."""
    p = matrix.shape[1]
    width = -(-p // _PIECES)

    def add(i: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        piece = DenseMatrix(jax.lax.dynamic_slice_in_dim(matrix.values, i * width, width, axis=1))
        insert = functools.partial(
            jax.lax.dynamic_update_slice_in_dim, start_index=i * width, axis=1
        )
        return jax.tree.map(insert, sums, piece.moments(weights))

    zeros = jnp.zeros((len(weights), p), matrix.dtype)
    return jax.lax.fori_loop(0, _PIECES, add, (zeros, zeros))


def _in_pieces(parts: Sequence[Part], n: int, n_shards: int) -> tuple[np.ndarray, ...]:
    """Cut the parts into equal pieces of shape (rows, shards), each gathered within the shards.

    Returns the rows, the roots of their weights, which are 0 for padding, and each piece's part.
    """
    height = n // n_shards
    edges = [np.searchsorted(part.rows, height * np.arange(n_shards + 1)) for part in parts]
    longest = np.diff(edges).max(axis=1)
    length = min(longest.max(), -(-height // _PIECES))
    counts = -(-longest // length)
    rows = np.zeros((counts.sum() * length, n_shards), np.int32)
    roots = np.zeros(rows.shape)
    for start, part, edge in zip((counts.cumsum() - counts) * length, parts, edges, strict=True):
        for shard, (first, stop) in enumerate(itertools.pairwise(edge)):
            place = slice(start, start + stop - first), shard
            rows[place], roots[place] = (
                part.rows[first:stop] % height,
                part.weights[first:stop] ** 0.5,
            )
    shape = (-1, length, n_shards)
    return rows.reshape(shape), roots.reshape(shape), np.repeat(np.arange(len(parts)), counts)


@program
def _grams(
    values: Array, rows: Array, roots: Array, mixes: Array, mean: Array, gain: Array
) -> Array:
    p = values.shape[1]
    shards = values.reshape(rows.shape[-1], -1, p)

    def add(grams: Array, piece: tuple[Array, Array, Array]) -> tuple[Array, None]:
        rows, roots, mix = piece
        own = jax.vmap(lambda shard, i: shard.at[i].get(mode="clip"))(shards, rows.T)
        block = (own * roots.T[..., None]).reshape(-1, p)
        return grams + mix[:, None, None] * matmul(block.T, block), None

    grams = jax.lax.scan(add, jnp.zeros((len(mean), p, p), values.dtype), (rows, roots, mixes))[0]
    return (grams - mean.mT * mean) * (gain.mT * gain)


_dot = program(DenseMatrix.dot)
_transpose_dot = program(DenseMatrix.transpose_dot)
_subtract = program(lambda values, centre: values - centre)
