"""Each fold's Gram matrix, with which tall least squares reads X only once.

Rows that count alike in every fold form a class; k folds have k classes. A fold's Gram is a sum of
its classes' Grams, so all folds together cost one product of X with itself, and nothing cancels.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, matmul, pytree, ratio
from jaxreg.designs import Design
from jaxreg.devices import Placement, program
from jaxreg.problem import Problem

_PIECES = 8  # a gathered piece is at most this share of X


@pytree
class Grams:
    matrices: Array  # (folds, features, features)
    null_pull: Array  # the negative gradient at zero

    def pull(self, coef: Array) -> Array:
        flat = coef.reshape(len(coef), -1, coef.shape[-1])
        return self.null_pull - matmul(flat, self.matrices).reshape(coef.shape)


def form_grams(problem: Problem, placement: Placement) -> Grams | None:
    """For concrete data. None where folds overlap in too many ways for the classes to be few."""
    weights, n_shards = problem.raw_weights, placement.n_row_shards
    heaviest = weights.max(axis=0)
    shares = ratio(weights, heaviest)
    signatures = (shares * np.random.RandomState(0).random((len(shares), 1))).sum(axis=0)
    _, examples, classes = np.unique(signatures, return_index=True, return_inverse=True)
    if len(examples) > 2 * len(shares) + 1:
        return None

    rows, owners = _pieces(classes.reshape(n_shards, -1))
    shards = np.arange(n_shards)
    roots = np.where(rows >= 0, np.sqrt(heaviest).reshape(n_shards, -1)[shards, rows], 0)
    mixes = (shares[:, examples[owners]] / weights.sum(axis=1, keepdims=True)).T
    residual = problem.weights * (problem.y - problem.null_intercept)
    dtype = problem.design.matrix.dtype
    pieces = (np.maximum(rows, 0).astype(np.int32), roots.astype(dtype))
    with jax.core.eval_context():
        matrices = _accumulate(
            problem.design, *placement.put(pieces, rows=True), mixes.astype(dtype)
        )
        return Grams(matrices, problem.design.transpose_dot(residual).astype(dtype))


def _pieces(classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut the classes into pieces of shape (rows, shards), padded with -1; give each's class."""
    members = [[np.flatnonzero(shard == c) for shard in classes] for c in range(classes.max() + 1)]
    longest = np.array([max(map(len, shards)) for shards in members])
    length = min(longest.max(), -(-classes.shape[1] // _PIECES))
    counts = -(-longest // length)
    rows = np.full((counts.sum() * length, len(classes)), -1)
    for start, shards in zip((counts.cumsum() - counts) * length, members, strict=True):
        for shard, own in enumerate(shards):
            rows[start : start + len(own), shard] = own
    return rows.reshape(-1, length, len(classes)), np.repeat(np.arange(len(counts)), counts)


@program
def _accumulate(design: Design, rows: Array, roots: Array, mixes: Array) -> Array:
    p = design.n_features
    shards = design.matrix.values.reshape(rows.shape[-1], -1, p)

    def add(grams: Array, piece: tuple[Array, Array, Array]) -> tuple[Array, None]:
        rows, roots, mix = piece
        own = jax.vmap(lambda shard, i: shard.at[i].get(mode="clip"))(shards, rows.T)
        block = (own * roots.T[..., None]).reshape(-1, p)
        return grams + mix[:, None, None] * matmul(block.T, block), None

    zeros = jnp.zeros((mixes.shape[1], p, p), shards.dtype)
    grams = jax.lax.scan(add, zeros, (rows, roots, mixes))[0]
    mean, gain = (field[:, 0].astype(grams.dtype) for field in (design.mean, design.gain))
    return (grams - mean.mT * mean) * (gain.mT * gain)
