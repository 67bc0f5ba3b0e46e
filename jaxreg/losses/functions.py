"""Elementary functions that stay finite. NumPy's forms avoid its slow ``logaddexp``."""

import jax
import numpy as np

from jaxreg.backend import Array, namespace


def safe_exp(x: Array) -> Array:
    """Levels off far beyond any fit, so that a row of weight zero never gives ``0 * inf``."""
    xp = namespace(x)
    return xp.exp(xp.minimum(x, 0.45 * float(np.log(xp.finfo(x.dtype).max))))


def sigmoid(x: Array) -> Array:
    return 1 / (1 + safe_exp(-x)) if namespace(x) is np else jax.nn.sigmoid(x)


def softplus(x: Array) -> Array:
    if namespace(x) is np:
        return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))
    return jax.nn.softplus(x)  # the form above has the wrong derivative at 0


def xlogx(x: Array) -> Array:
    """``x log x``: 0 at 0 and within rounding of it, and infinite below."""
    xp = namespace(x)
    limits = xp.finfo(x.dtype)
    return xp.where(x < -8 * limits.eps, xp.inf, x * xp.log(xp.maximum(x, limits.tiny)))
