"""Elementary functions that stay finite. NumPy's forms avoid its slow ``logaddexp``."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, namespace

_RUN = 16
_TRIANGLE = np.triu(np.ones((_RUN, _RUN)))


def exp_in_place(x: Array) -> Array:
    """For a temporary array. On many rows, a new one costs NumPy as much as the arithmetic."""
    return np.exp(x, out=x) if isinstance(x, np.ndarray) else namespace(x).exp(x)


def safe_exp(x: Array) -> Array:
    """Levels off far beyond any fit, so that a row of weight zero never gives ``0 * inf``."""
    xp = namespace(x)
    return exp_in_place(xp.minimum(x, 0.45 * float(np.log(xp.finfo(x.dtype).max))))


def sigmoid(x: Array) -> Array:
    return 1 / (1 + safe_exp(-x)) if namespace(x) is np else jax.nn.sigmoid(x)


def softplus(x: Array) -> Array:
    if namespace(x) is np:
        return np.maximum(x, 0) + np.log1p(exp_in_place(-abs(x)))
    return jax.nn.softplus(x)  # the form above has the wrong derivative at 0


def xlogx(x: Array) -> Array:
    """``x log x``: 0 at 0 and within rounding of it, and infinite below."""
    xp = namespace(x)
    limits = xp.finfo(x.dtype)
    return xp.where(x < -8 * limits.eps, xp.inf, x * xp.log(xp.maximum(x, limits.tiny)))


def running_sum(x: Array) -> Array:
    """Sums of the first 0, 1, ..., n entries along the last axis."""
    if namespace(x) is not np:
        return jnp.cumulative_sum(x, axis=-1, include_initial=True)
    # NumPy adds one number at a time. Short runs as a matrix product are several times faster.
    n = x.shape[-1]
    padded = np.zeros((*x.shape[:-1], (n // _RUN + 1) * _RUN))
    padded[..., 1 : n + 1] = x
    runs = padded.reshape(*x.shape[:-1], -1, _RUN)
    runs[..., 1:, 0] += (runs @ _TRIANGLE[0])[..., :-1].cumsum(axis=-1)
    return (padded.reshape(-1, _RUN) @ _TRIANGLE).reshape(padded.shape)[..., : n + 1]
