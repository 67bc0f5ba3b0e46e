"""Anderson acceleration (Anderson, 1965; Walker and Ni, 2011).

Given the residuals r_k of the last few iterates x_k, find the weights c that sum to 1 and minimize
``||sum_k c_k r_k||``. The same combination of the iterates is usually much nearer the solution.
"""

import numpy as np

from jaxreg.backend import Array, namespace


def anderson_weights(residuals: Array, ignored: Array = 0.0) -> Array:
    """The weights of shape (..., k), for residuals of shape (..., k, entries).

    Those that are `ignored` get none.
    """
    xp, k = namespace(residuals), residuals.shape[-2]
    products = xp.vecdot(residuals[..., None, :, :], residuals[..., None, :])
    diagonal = products.diagonal(axis1=-2, axis2=-1)
    total = diagonal.sum(axis=-1, keepdims=True) + 1e-290
    damping = 1e-13 * diagonal / total + 1e-30 + 1e30 * ignored
    products = products / total[..., None] + damping[..., None] * xp.eye(k)
    if k == 3 and xp is not np:  # Cramer's rule spares a call of LAPACK for each system
        first, second, third = xp.moveaxis(products, -2, 0)
        weights = xp.cross(first, second) + xp.cross(second, third) + xp.cross(third, first)
    else:
        weights = xp.linalg.solve(products, xp.ones(k))
    return weights / weights.sum(axis=-1, keepdims=True)
