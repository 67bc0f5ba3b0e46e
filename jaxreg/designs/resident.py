"""A dense matrix that stays on its devices while NumPy code works with it.

Setting up a problem and choosing its lambdas are many small steps on vectors. In NumPy they
compile nothing, and only the few products with X go to the devices.
"""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, is_traced, namespace, pytree
from jaxreg.designs.dense import DenseMatrix, centre_and_spread
from jaxreg.devices import Placement, program, require_memory, to_host

_PIECES = 8


@pytree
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
        require_memory(job, shard.nbytes, Placement.of(self.values).free_bytes)
        with jax.core.eval_context():
            return type(self)(_subtract(self.values, centre)), centre

    def to_dense(self) -> Array:
        return to_host(self.values)

    def _apply(self, function: Callable[..., Any], vectors: Array, rows: bool) -> Any:
        dense = DenseMatrix(self.values)
        if namespace(vectors) is not np or is_traced(self.values):
            return function(dense, vectors)
        with jax.core.eval_context():  # a caller's jit would otherwise stage even this
            placed = Placement.of(self.values).put(vectors.astype(self.dtype), rows=rows)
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


_dot = program(DenseMatrix.dot)
_transpose_dot = program(DenseMatrix.transpose_dot)
_subtract = program(lambda values, centre: values - centre)
