"""Anderson acceleration (Anderson, 1965; Walker and Ni, 2011).

Given the residuals r_k of the last few iterates x_k, find the weights c that sum to 1 and minimize
``||sum_k c_k r_k||``. The same combination of the iterates is usually much nearer the solution.
"""

import numpy as np

from jaxreg.linalg.stacks import diagonal_of


def anderson_weights(residuals: np.ndarray) -> np.ndarray:
    """The weights of shape (..., k), for residuals of shape (..., k, entries)."""
    products = np.vecdot(residuals[..., None, :, :], residuals[..., None, :])
    diagonal = diagonal_of(products)
    products /= diagonal.sum(axis=-1)[..., None, None] + 1e-290
    diagonal += 1e-13 * diagonal + 1e-30
    weights = np.linalg.solve(products, np.ones(products.shape[-1]))
    return weights / weights.sum(axis=-1, keepdims=True)
