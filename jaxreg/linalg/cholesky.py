"""Stacks of positive definite systems, by the Cholesky factorization.

With A = L L', the inverse is V' V for V = inv(L) (Golub and Van Loan, 2013, section 4.2).
"""

import contextlib

import jax
import numpy as np
import scipy

from jaxreg.backend import Array, namespace

_PANEL = 32

SMALLEST_PIVOT = 1e-8  # as a share of a Gram matrix's scale; a smaller one has under eight digits


def solve_positive(matrices: Array, right: Array) -> tuple[Array, Array]:
    """The solutions for the columns of `right`, and the pivots. Both are NaN where it fails."""
    if namespace(matrices, right) is not np:
        lower = jax.lax.linalg.cholesky(matrices, symmetrize_input=False)
        roots = lower.diagonal(axis1=-2, axis2=-1)
        return jax.scipy.linalg.cho_solve((lower, True), right), roots**2
    solved, pivots = np.full(right.shape, np.nan), np.full(matrices.shape[:-1], np.nan)
    for i in np.ndindex(matrices.shape[:-2]):
        with contextlib.suppress(np.linalg.LinAlgError):
            upper = np.linalg.cholesky(matrices[i]).T
            solved[i] = scipy.linalg.cho_solve((upper, False), right[i], check_finite=False)
            pivots[i] = upper.diagonal() ** 2
    return solved, pivots


def inverse_cholesky(matrices: np.ndarray) -> np.ndarray:
    """The inverse of the lower Cholesky factor of each matrix. Overwrites `matrices`.

    Working in panels leaves nearly everything to matrix products, which are several times faster
    than NumPy's inverse, keep float32, and release the interpreter lock.
    """
    m = matrices.shape[-1]
    inverse, upper = np.zeros(matrices.shape, matrices.dtype), matrices
    for start in range(0, m, _PANEL):
        stop = min(start + _PANEL, m)
        left, rows = upper[:, :start, start:stop].mT, matrices[:, start:stop, start:]
        if start:
            rows = rows - left @ upper[:, :start, start:]
        corner = inverse[:, start:stop, start:stop]
        corner[:] = np.linalg.inv(np.linalg.cholesky(rows[..., : stop - start]))
        upper[:, start:stop, stop:] = corner @ rows[..., stop - start :]
        left = -corner @ left
        for first in range(0, start, 3 * _PANEL):  # skips the zeros above the diagonal
            columns = slice(first, min(first + 3 * _PANEL, start))
            np.matmul(
                left[..., first:],
                inverse[:, first:start, columns],
                out=inverse[:, start:stop, columns],
            )
    return inverse


def invert(matrices: np.ndarray) -> np.ndarray:
    """Invert a stack of positive definite matrices, overwriting it."""
    m = matrices.shape[-1]
    if m <= 2 * _PANEL:
        return np.linalg.inv(matrices)
    half, result = inverse_cholesky(matrices), matrices
    for start in range(0, m, 2 * _PANEL):
        rows = slice(start, start + 2 * _PANEL)
        lower = half[:, start:, : rows.stop]
        np.matmul(half[:, start:, rows].mT, lower, out=result[:, rows, : rows.stop])
        result[:, :start, rows] = result[:, rows, :start].mT
    return result
