"""A float32 copy of X, for finding the features that may be pulled past their thresholds."""

import threading

import numpy as np

from jaxreg.designs import DenseMatrix, Matrix
from jaxreg.designs.panels import times_transposed
from jaxreg.solvers.host.linalg import times

_EXACT_PASSES = 10  # over X, that a solve must take before the copy is likely to pay
_FEW_ROWS = 200  # with fewer, products are faster on a copy stored by row


class RoughMatrix:
    """Threads share one copy, which is made when it is first worth having."""

    def __init__(self) -> None:
        self._lock, self._n_passes = threading.Lock(), 0
        self._values: np.ndarray | None = None

    def transpose_dot(self, matrix: Matrix, vectors: np.ndarray) -> np.ndarray | None:
        """``vectors @ matrix`` in float32, or None. `relative_error` bounds its rounding."""
        self._n_passes += 1 + len(vectors) // 8
        if not isinstance(matrix, DenseMatrix) or self._n_passes <= _EXACT_PASSES:
            return None
        by_row = matrix.shape[0] < _FEW_ROWS
        with self._lock:
            if self._values is None:
                self._values = matrix.values.astype(np.float32, order="C" if by_row else "F")
        vectors = vectors.astype(np.float32)[None]
        if by_row:
            return times(vectors, self._values[None])[0]
        return times_transposed(vectors, self._values.T[None])[0]


def relative_error(n_rows: int) -> float:
    """The worst case, as a share of the sum of a product's absolute terms."""
    return (n_rows + 2) * 2.0**-23
