"""Decompositions that stay accurate where columns are nearly collinear or differ in scale."""

import numpy as np
import scipy

from jaxreg.backend import Array, matmul, namespace, ratio
from jaxreg.tracing import surely

_EPS = np.finfo(float).eps


def graded_svd(
    matrix: np.ndarray, sizes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """U, s and V without null directions, accurate whatever the scales of the columns.

    `sizes` are the column norms that rounding errors are proportional to.
    """
    n, p = matrix.shape
    if p == 0:
        return np.zeros((n, 0)), np.zeros(0), np.zeros((0, 0))
    sizes = np.linalg.norm(matrix, axis=0) if sizes is None else sizes
    order = np.argsort(-sizes)
    ordered = matrix[:, order]
    # Sorting and pivoting grade the triangle, and QR iteration then keeps its small values.
    q, r, pivots = scipy.linalg.qr(ordered.T if p > n else ordered, mode="economic", pivoting=True)
    short, singular, rotation = scipy.linalg.svd(r.T, lapack_driver="gesvd")
    short, long = short[np.argsort(pivots)], q @ rotation.T
    left, right = (short, long) if p > n else (long, short)
    right = right[np.argsort(order)]
    real = singular > _EPS * max(n, p, 100) * np.linalg.norm(right * sizes[:, None], axis=0)
    return left[:, real], singular[real], right[:, real]


def shortest_fit(columns: Array, target: Array) -> Array:
    """The shortest least-squares solution, with a rank that does not depend on column units.

    The shapes are (..., features, rows) and (..., outputs, rows).
    """
    xp = namespace(columns, target)
    size = xp.linalg.norm(columns, axis=-1, keepdims=True)
    unit = ratio(1.0, size)
    left, values, right = xp.linalg.svd(columns * unit, full_matrices=False)
    values = values[..., None, :]
    real = values > values[..., :1] * _EPS * max(*columns.shape[-2:], 500)
    coef = matmul(matmul(target, right.mT) * ratio(real * 1.0, values), left.mT) * unit.mT
    full = real.sum(axis=-1, keepdims=True) == (size > 0).sum(axis=-2, keepdims=True)
    if surely(full.all()):
        return coef
    basis = xp.linalg.qr(left * size)[0] * real
    return xp.where(full, coef, matmul(matmul(coef, basis), basis.mT))
