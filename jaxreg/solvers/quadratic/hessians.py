"""The Hessian of a working set, as a Gram matrix, a thin factor of one, or a product."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxreg.linalg.cholesky import inverse_cholesky, invert
from jaxreg.linalg.stacks import diagonal_of, times

LinearMap: TypeAlias = Callable[[np.ndarray], np.ndarray]

# Below this size, converting to float32 costs more than the faster products save.
_SINGLE_PRECISION_SIZE = 48


class Gram(NamedTuple):
    matrix: np.ndarray  # (folds, m, m)

    def diagonal(self) -> np.ndarray:
        return np.diagonal(self.matrix, axis1=1, axis2=2)[:, None, None]

    def product(self, v: np.ndarray) -> np.ndarray:
        return times(v, self.matrix)

    def blocks(self, folds: np.ndarray, entries: np.ndarray) -> np.ndarray:
        """For each i, the Hessian of fold ``folds[i]`` in the coefficients ``entries[i]``."""
        return self.matrix[folds[:, None, None], entries[:, :, None], entries[:, None]]

    def resolvent(self, metric: np.ndarray, factor: float, single: bool) -> LinearMap:
        """The map ``factor * (H + R)^-1 R`` for the diagonal matrix R = `metric`.

        `single` allows float32, for a caller that corrects its errors.
        """
        root = np.sqrt(metric[:, 0])
        dtype = _working_dtype(self.diagonal() / metric, root, single)
        root = root.astype(dtype)
        balanced = np.multiply(self.matrix, 1 / root, dtype=dtype, casting="same_kind")
        balanced /= root.mT
        diagonal_of(balanced)[:] += 1
        matrix = invert(balanced)
        matrix *= factor / root
        matrix *= root.mT
        return lambda v: times(v.astype(dtype, copy=False), matrix)


class Factored(NamedTuple):
    """The Hessian ``Z Z'`` of a working set with far more columns than rows."""

    factor: np.ndarray  # (folds, m, rows)

    def diagonal(self) -> np.ndarray:
        return np.vecdot(self.factor, self.factor)[:, None, None]

    def product(self, v: np.ndarray) -> np.ndarray:
        return times(times(v, self.factor), self.factor.mT)

    def blocks(self, folds: np.ndarray, entries: np.ndarray) -> np.ndarray:
        rows = self.factor[folds[:, None], entries]
        return rows @ rows.mT

    def resolvent(self, metric: np.ndarray, factor: float, single: bool) -> LinearMap:
        root = np.sqrt(metric)
        dtype = _working_dtype(self.diagonal() / metric, root, single)
        balanced = (self.factor / root[:, 0].mT).astype(dtype, copy=False)
        kernel = balanced.mT @ balanced
        diagonal_of(kernel)[:] += 1
        thin = balanced @ inverse_cholesky(kernel).mT
        into, back = thin * root[:, 0].mT.astype(dtype), thin.mT * (factor / root[:, 0])
        back = back.astype(dtype, order="C")

        def resolve(v: np.ndarray) -> np.ndarray:  # by the Woodbury identity
            return factor * v - times(times(v.astype(dtype, copy=False), into), back)

        return resolve


class Coupled(NamedTuple):
    """A Hessian that mixes outputs: one Gram over all outputs of all features."""

    gram: Gram
    n_outputs: int

    def diagonal(self) -> np.ndarray:
        diagonal = self.gram.diagonal()
        return diagonal.reshape(len(diagonal), 1, self.n_outputs, -1).mean(axis=2, keepdims=True)

    def product(self, v: np.ndarray) -> np.ndarray:
        return self.gram.product(v.reshape(*v.shape[:2], 1, -1)).reshape(v.shape)

    def resolvent(self, metric: np.ndarray, factor: float, single: bool) -> LinearMap:
        resolve = self.gram.resolvent(np.tile(metric, self.n_outputs), factor, single)
        return lambda v: resolve(v.reshape(*v.shape[:2], 1, -1)).reshape(v.shape)


class MatrixFree(NamedTuple):
    """A Hessian too large to store, known by its products."""

    product: LinearMap
    diagonal_guess: np.ndarray

    def diagonal(self) -> np.ndarray:
        return self.diagonal_guess


Stored: TypeAlias = Gram | Factored | Coupled
Hessian: TypeAlias = Stored | MatrixFree


def _working_dtype(condition: np.ndarray, root: np.ndarray, single: bool) -> type:
    in_range = root.min() > 1e-9 and root.max() < 1e9 and condition.max() < 1e4
    return np.float32 if single and root.shape[-1] > _SINGLE_PRECISION_SIZE and in_range else float
