"""A user's operator, known only by its products in JAX."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, as_floats, in_dtype, namespace, static
from jaxreg.operators.base import Operator
from jaxreg.operators.matrix import Matrix
from jaxreg.tracing import eagerly, is_concrete, is_traced
from jaxreg.tracing.closures import call_compiled


class ImplicitMatrix(Matrix):
    """It stores no entries, so its `values` are empty and only carry the dtype."""

    operator: Operator
    shape: tuple[int, int] = static()

    @classmethod
    def of(cls, operator: Operator) -> Self:
        leaves = jax.tree.leaves(operator)
        if not all(is_traced(leaf) or np.isfinite(leaf).all() for leaf in leaves):
            raise ValueError(f"X, a {type(operator).__name__}, holds NaN or an infinite value")
        floats = [
            leaf.dtype for leaf in leaves if getattr(leaf, "dtype", np.dtype(int)).kind == "f"
        ]
        dtype = np.result_type(*floats) if floats else np.float64
        try:
            n, p = map(
                int, jax.eval_shape(lambda each: np.empty((*each.shape, 0)), operator).shape[:-1]
            )
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"{type(operator).__name__}.shape must be a property or a static field that holds "
                "(rows, features), and a length that it uses must be a static field too"
            ) from error
        matrix = cls(np.zeros((0, 0), dtype), operator, (n, p))
        if is_concrete(operator):
            matrix._check_products()
        return matrix

    def _check_products(self) -> None:
        """A wrong transpose would make the solver and its certificate agree on a wrong fit."""
        (n, p), name = self.shape, type(self.operator).__name__
        random = np.random.RandomState(0)
        coef, vectors = (random.standard_normal((2, 1, k)) for k in (p, n))
        image, back = self.dot(coef), self.transpose_dot(vectors)
        if (image.shape, back.shape) != (vectors.shape, coef.shape):
            raise ValueError(
                f"{name}.dot must map (..., {p}) to (..., {n}), and transpose_dot the reverse; "
                f"they mapped {coef.shape} to {image.shape} and {vectors.shape} to {back.shape}"
            )
        there, here = image * vectors, back * coef
        if abs(there.sum() - here.sum()) > 1e-4 * (np.linalg.norm(there) + np.linalg.norm(here)):
            raise ValueError(f"{name}.transpose_dot is not the transpose of its dot")

    @property
    def cost(self) -> int:
        return int(self.operator.cost)

    def dot(self, coef: Array) -> Array:
        return self._apply(type(self.operator).dot, coef)

    def transpose_dot(self, vectors: Array) -> Array:
        return self._apply(type(self.operator).transpose_dot, vectors)

    def moments(self, weights: Array) -> tuple[Array, Array]:
        return self._apply(type(self.operator).moments, weights)

    def _apply(self, method: Callable[..., Any], vectors: Array) -> Any:
        if namespace(vectors) is not np or not is_concrete(self.operator):
            return call_compiled(method, as_floats(self.operator, jnp, vectors.dtype), vectors)
        with eagerly():
            result = call_compiled(method, *in_dtype((self.operator, vectors * 1.0), self.dtype))
        return jax.tree.map(np.array, result)
