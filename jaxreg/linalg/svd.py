"""Decompositions that stay accurate where columns are nearly collinear or differ in scale."""

import numpy as np
import scipy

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
