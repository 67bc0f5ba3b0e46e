"""The quadratic penalty, ``lam / 2 * b' M b``, for each output."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
import scipy

from jaxreg.backend import Array, lane_sum, matmul, namespace, ratio, stop_gradient
from jaxreg.penalties.base import Penalty, ProximalMap
from jaxreg.penalties.parameters import number
from jaxreg.penalties.printing import written
from jaxreg.penalties.recent import remember_recent
from jaxreg.penalties.structure import Structure
from jaxreg.tracing import is_traced
from jaxreg.typing import ArrayLike, Scalar


class Quadratic(Penalty):
    strength: Array
    matrix: Array  # symmetric

    structure = Structure(smooth=True, portable=True)

    def value(self, coef: Array) -> Array:
        return lane_sum(self.strength * coef * _times(coef, self.matrix)) / 2

    def proximal_map(self, step: Array) -> ProximalMap:
        rate = step * self.strength
        values, vectors = _spectrum(stop_gradient(self.matrix))
        shrink = 1 / (1 + stop_gradient(rate) * values)

        def solve(v: Array) -> Array:
            return _times(_times(v, vectors) * shrink, vectors.mT)

        def differentiable(v: Array) -> Array:
            # Unlike an eigendecomposition, a solve has a derivative at repeated eigenvalues.
            return jax.lax.custom_linear_solve(
                lambda b: b + rate * _times(b, self.matrix),
                v + 0 * shrink,
                lambda _, right: solve(right),
                symmetric=True,
            )

        return differentiable if is_traced(rate) or is_traced(self.matrix) else solve

    def dual_points(self, neg_grad: Array) -> list[tuple[Array, Array]]:
        if namespace(neg_grad, self.matrix) is not np:
            return []
        values, vectors = _spectrum(self.matrix)
        if not values.all():  # the dual point would have to avoid the null space
            return []
        conjugate = ratio(
            lane_sum(_times(neg_grad, vectors) ** 2 / values), 2 * self.strength, np.inf
        )
        return [(np.ones_like(conjugate), conjugate)]

    def unpenalized(self) -> Array:
        return self.curvature(0.0) == 0

    def curvature(self, coef: Array) -> Array:
        diagonal = namespace(self.matrix).diagonal(self.matrix, axis1=-2, axis2=-1)
        return self.strength * diagonal[..., None, :]

    def is_valid(self) -> Array:
        xp = namespace(self.matrix)
        finite = xp.isfinite(self.matrix)
        lowest = _spectrum(xp.where(finite, self.matrix, 0))[0].min()
        return (self.strength >= 0).all() & finite.all() & (lowest >= 0)

    def bind(self, n_features: int, names: Sequence[str] | None) -> Self:
        if self.matrix.shape[-1] != n_features:
            raise ValueError(
                f"the penalty's matrix has shape {self.matrix.shape}, "
                f"but there are {n_features} features"
            )
        return self

    def __repr__(self) -> str:
        return written("quadratic", self.strength, matrix=self.matrix)


def _times(v: Array, matrix: Array) -> Array:
    if matrix.size > matrix.shape[-1] ** 2:
        return matmul(v, matrix)
    p = v.shape[-1]  # one wide product serves every lane
    return matmul(v.reshape(-1, p), matrix.reshape(p, p)).reshape(v.shape)


def _spectrum(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues along the last axis, with rounding error set to zero, and eigenvectors."""
    if matrix.size == matrix.shape[-1] ** 2:
        matrix = matrix.reshape(matrix.shape[-2:])
    return (_decompose_once if namespace(matrix) is np else _decompose)(matrix)


def _decompose(matrix: Array) -> tuple[Array, Array]:
    xp = namespace(matrix)
    values, vectors = xp.linalg.eigh(matrix)
    eps, largest = xp.finfo(matrix.dtype).eps, abs(values).max(axis=-1, keepdims=True)
    # The matrix may have been formed in float32, which leaves larger errors below zero.
    rounding = (values > -1e-6 * largest) & (values < 8 * eps * largest)
    return xp.where(rounding, 0, values)[..., None, :], vectors


_decompose_once = remember_recent(_decompose)


@remember_recent
def _checked(matrix: np.ndarray) -> np.ndarray:
    if not np.isfinite(matrix).all():
        raise ValueError("matrix must be finite, but holds NaN or an infinite value")
    symmetric = (matrix + matrix.T) / 2
    if (lowest := _spectrum(symmetric)[0].min()) < 0:
        raise ValueError(f"matrix must be positive semidefinite, but has the eigenvalue {lowest:g}")
    symmetric.flags.writeable = False  # penalties share it
    return symmetric


def quadratic(lam: Scalar, matrix: ArrayLike) -> Penalty:
    """The penalty ``lam / 2 * coef @ matrix @ coef``.

    Args:
        lam: the strength, at least 0.
        matrix: positive semidefinite. ``D.T @ D`` for a difference matrix D smooths the
            coefficients, as does a graph's Laplacian.

    Returns:
        The penalty.

    Examples:
        >>> jaxreg.quadratic(1.0, [[1, -1], [-1, 1]]).prox([3.0, 0.0]).round(3).tolist()
        [2.0, 1.0]
    """
    square = _square(matrix)
    symmetric = (square + square.T) / 2 if is_traced(square) else _checked(square)
    return Quadratic(number(lam, "lam"), symmetric)


def _square(matrix: Any) -> Array:
    if not is_traced(matrix):
        try:
            matrix = np.asarray(
                matrix.toarray() if scipy.sparse.issparse(matrix) else matrix, float
            )
        except (TypeError, ValueError) as error:
            raise TypeError(f"matrix must be numbers: {error}") from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(f"matrix must be square, but has shape {matrix.shape}")
    return matrix
