"""The Hessian of a working set, as a Gram matrix or as a thin factor of one."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

LinearMap: TypeAlias = Callable[[np.ndarray], np.ndarray]

_LEAF_SIZE = 32
# Below this size, converting to float32 costs more than the faster products save.
_SINGLE_PRECISION_SIZE = 48


class Gram(NamedTuple):
    matrix: np.ndarray  # (folds, m, m)

    def diagonal(self) -> np.ndarray:
        return np.diagonal(self.matrix, axis1=1, axis2=2)[:, None, None]

    def product(self, v: np.ndarray) -> np.ndarray:
        return _times(v, self.matrix)

    def reflection(self, metric: np.ndarray, factor: float, rough: bool) -> LinearMap:
        """The map ``factor * (2 (H + R)^-1 R - I)`` for the diagonal matrix R = `metric`.

        `rough` allows float32, for a caller that corrects its errors.
        """
        root = np.sqrt(metric[:, 0])
        dtype = _working_dtype(self.diagonal() / metric, root, rough)
        root = root.astype(dtype)
        balanced = np.multiply(self.matrix, 1 / root, dtype=dtype, casting="same_kind")
        balanced /= root.mT
        _diagonal_of(balanced)[:] += 1
        matrix = invert(balanced)
        matrix *= 2 * factor / root
        matrix *= root.mT
        _diagonal_of(matrix)[:] -= factor
        return lambda v: _times(v.astype(dtype, copy=False), matrix)


class Factored(NamedTuple):
    """The Hessian ``Z Z'`` of a working set with far more columns than rows."""

    factor: np.ndarray  # (folds, m, rows)

    def diagonal(self) -> np.ndarray:
        return np.vecdot(self.factor, self.factor)[:, None, None]

    def product(self, v: np.ndarray) -> np.ndarray:
        return _times(_times(v, self.factor), self.factor.mT)

    def reflection(self, metric: np.ndarray, factor: float, rough: bool) -> LinearMap:
        root = np.sqrt(metric)
        dtype = _working_dtype(self.diagonal() / metric, root, rough)
        balanced = (self.factor / root[:, 0].mT).astype(dtype, copy=False)
        kernel = balanced.mT @ balanced
        _diagonal_of(kernel)[:] += 1
        thin = balanced @ _inverse_cholesky(kernel, np.zeros_like(kernel)).mT
        unscale = 2 * factor / root

        def reflect(v: np.ndarray) -> np.ndarray:  # by the Woodbury identity
            inside = _times((v * root).astype(dtype, copy=False), thin)
            return factor * v - unscale * _times(inside, thin.mT)

        return reflect


class Coupled(NamedTuple):
    """A Hessian that mixes outputs: one Gram over all outputs of all features."""

    gram: Gram
    n_outputs: int

    def diagonal(self) -> np.ndarray:
        diagonal = self.gram.diagonal()
        return diagonal.reshape(len(diagonal), 1, self.n_outputs, -1).mean(axis=2, keepdims=True)

    def product(self, v: np.ndarray) -> np.ndarray:
        return self.gram.product(v.reshape(*v.shape[:2], 1, -1)).reshape(v.shape)

    def reflection(self, metric: np.ndarray, factor: float, rough: bool) -> LinearMap:
        reflect = self.gram.reflection(np.tile(metric, self.n_outputs), factor, rough)
        return lambda v: reflect(v.reshape(*v.shape[:2], 1, -1)).reshape(v.shape)


Hessian: TypeAlias = Gram | Factored | Coupled


def _times(v: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    product = v.reshape(len(v), -1, v.shape[-1]) @ matrices
    return product.reshape(*v.shape[:-1], matrices.shape[-1])


def _working_dtype(stiffness: np.ndarray, root: np.ndarray, rough: bool) -> type:
    in_range = root.min() > 1e-9 and root.max() < 1e9 and stiffness.max() < 1e4
    return np.float32 if rough and root.shape[-1] > _SINGLE_PRECISION_SIZE and in_range else float


def _diagonal_of(matrices: np.ndarray) -> np.ndarray:
    return np.einsum("...ii->...i", matrices)


def invert(matrices: np.ndarray) -> np.ndarray:
    """Invert a stack of positive definite matrices, overwriting it."""
    if matrices.shape[-1] <= _LEAF_SIZE:
        return np.linalg.inv(matrices)
    half = _inverse_cholesky(matrices, np.zeros_like(matrices))
    return half.mT @ half


def _inverse_cholesky(matrices: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Write the inverse of the lower Cholesky factor, overwriting `matrices`.

    Halving leaves nearly all the work to matrix products, which are several times faster than
    NumPy's inverse, keep float32, and release the interpreter lock.
    """
    if matrices.shape[-1] <= _LEAF_SIZE:
        out[:] = np.linalg.inv(np.linalg.cholesky(matrices))
        return out
    h = matrices.shape[-1] // 2
    top, bottom = out[:, :h, :h], out[:, h:, h:]
    _inverse_cholesky(matrices[:, :h, :h], top)
    below = matrices[:, h:, :h] @ top.mT
    matrices[:, h:, h:] -= below @ below.mT
    _inverse_cholesky(matrices[:, h:, h:], bottom)
    np.matmul(bottom, -below @ top, out=out[:, h:, :h])
    return out
