"""Reductions over runs of neighbouring entries, for proxes that tie coefficients together.

A run never crosses from one row (the last axis) to the next. `ids` numbers the runs in order,
with one entry for each element of the flattened array.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, namespace


def run_ids(ends: Array) -> Array:
    """Number the runs, given where each ends. The end of a row always ends one."""
    xp = namespace(ends)
    starts = xp.concatenate([xp.ones_like(ends[..., :1]), ends[..., :-1]], axis=-1)
    return xp.cumsum(starts.ravel()) - 1


def run_mean(values: Array, ids: Array) -> Array:
    """Replace each value by the mean of its run."""
    flat = values.ravel()
    if namespace(values, ids) is np:
        means: Array = (np.bincount(ids, flat) / np.bincount(ids)).astype(flat.dtype, copy=False)
    else:
        totals, counts = (
            jax.ops.segment_sum(x, ids, flat.size, indices_are_sorted=True)
            for x in (flat, jnp.ones_like(flat))
        )
        means = totals / jnp.maximum(counts, 1)
    return means[ids].reshape(values.shape)


def run_max(values: Array, ids: Array) -> Array:
    """Replace each value by the largest of its run."""
    flat = values.ravel()
    if namespace(values, ids) is np:
        largest: Array = np.maximum.reduceat(flat, np.flatnonzero(np.diff(ids, prepend=-1)))
    else:
        largest = jax.ops.segment_max(flat, ids, flat.size, indices_are_sorted=True)
    return largest[ids].reshape(values.shape)
