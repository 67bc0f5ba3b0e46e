"""The nuclear norm: ``lam`` times the sum of the coefficient matrix's singular values."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, matmul, namespace, ratio
from jaxreg.penalties.base import Norm, Penalty, ProximalMap, over_threshold
from jaxreg.penalties.parameters import number
from jaxreg.penalties.printing import written
from jaxreg.penalties.structure import Structure
from jaxreg.tracing.modes import lenient
from jaxreg.typing import Scalar


class Nuclear(Norm):
    strength: Array

    structure = Structure(portable=True, needs_shape=True)

    def value(self, coef: Array) -> Array:
        return self.strength * _singular_values(coef).sum(axis=-1, keepdims=True)

    def proximal_map(self, step: Array) -> ProximalMap:
        threshold = step * self.strength
        if np.ndim(threshold):
            threshold = threshold[..., :1]

        def proximal(v: Array) -> Array:
            v = v + 0 * threshold
            shrink = _shrink if namespace(v) is np else _shrink_differentiably
            tall = v.shape[-2] > v.shape[-1]
            return shrink(v.mT, threshold).mT if tall else shrink(v, threshold)

        return proximal

    def kkt_ratio(self, neg_grad: Array, step: Array) -> Array:
        kkt_ratio = over_threshold(_singular_values(neg_grad)[..., :1], self.strength)
        return kkt_ratio + 0 * neg_grad

    def unpenalized(self) -> Array:
        return self.strength == 0

    def __repr__(self) -> str:
        return written("nuclear", self.strength)


def _decomposable(matrix: Array) -> Array:
    """NumPy raises on NaN, which should instead reach the result by other ways."""
    return np.nan_to_num(matrix, posinf=0, neginf=0) if namespace(matrix) is np else matrix


def _singular_values(matrix: Array) -> Array:
    values = namespace(matrix).linalg.svd(_decomposable(matrix), compute_uv=False)
    return values[..., None, :] + 0 * matrix[..., :1, :1]


def _spectrum(v: Array, threshold: Array) -> tuple[Array, Array, Array, Array]:
    """Left singular vectors, and rows of singular values, survivors and the shares they keep."""
    vectors, values, _ = namespace(v).linalg.svd(_decomposable(v), full_matrices=False)
    values = values[..., None, :]
    alive = values >= threshold
    return vectors, values, alive, alive * (1 - ratio(threshold, values))


def _shrink(v: Array, threshold: Array) -> Array:
    vectors, _, _, shares = _spectrum(v, threshold)
    return matmul(vectors * shares, matmul(vectors.mT, v))


_shrink_differentiably = jax.custom_jvp(_shrink)


@_shrink_differentiably.defjvp
@lenient()
def _shrink_tangent(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """Use divided differences of the shares, which stay finite where singular values repeat."""
    (v, threshold), (d_v, d_threshold) = primals, tangents
    vectors, values, alive, shares = _spectrum(v, threshold)
    total = values + values.mT
    divided = jnp.where(
        alive & alive.mT,
        ratio(threshold, values * values.mT * total),
        ratio(shares - shares.mT, (values - values.mT) * total * (alive != alive.mT)),
    )
    rotated, d_rotated = matmul(vectors.mT, v), matmul(vectors.mT, d_v)
    cross = matmul(d_rotated, rotated.mT)
    change = matmul(divided * (cross + cross.mT), rotated) + shares.mT * d_rotated
    change -= d_threshold * ratio(alive.astype(v.dtype), values).mT * rotated
    return _shrink_differentiably(v, threshold), matmul(vectors, change)


def nuclear(lam: Scalar) -> Penalty:
    """``lam`` times the sum of singular values, which lowers the rank of a coefficient matrix.

    Args:
        lam: the strength, at least 0.

    Returns:
        The penalty.

    Examples:
        >>> jaxreg.nuclear(1.0).prox(np.diag([3.0, 0.5])).round(3).tolist()
        [[2.0, 0.0], [0.0, 0.0]]
    """
    return Nuclear(number(lam, "lam"))
