"""Thin products on the host, in panels small enough that BLAS does not repack them."""

import numpy as np

UNPACKED = 10**6  # BLAS multiplies without first repacking when m * n * k is at most this


def times_transposed(v: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """``v @ matrices.mT``, for (folds, vectors, m) and (folds, n, m).

    For a few vectors, this streams an uncached matrix up to twice as fast as one product.
    """
    folds, n, m = matrices.shape
    count = v.shape[1]
    height = UNPACKED // max(count * m, 1) // 4 * 4
    if not (1 < count <= 48 and m >= 200 and 0 < height < n):
        return v @ matrices.mT
    whole, thin = n - n % height, v.mT.copy()
    result = np.empty((folds, n, count), np.result_type(v, matrices))
    panels = result[:, :whole].reshape(folds, -1, height, count)
    np.matmul(matrices[:, :whole].reshape(folds, -1, height, m), thin[:, None], out=panels)
    np.matmul(matrices[:, whole:], thin, out=result[:, whole:])
    return result.mT.copy()
