"""The contract of an operator, which is what stands for X."""

import abc
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from jaxreg.backend import Array, Extensible, matmul

_BATCH_ENTRIES = 2**22


class Operator(Extensible):
    """A linear map from coefficients to rows, which may be passed wherever X is.

    A subclass lists its arrays as fields, has a `shape` of (rows, features), and defines the two
    products with JAX. It is never made dense, so FISTA solves its fits.

    Examples:
        >>> class Diagonal(jaxreg.Operator):
        ...     entries: jax.Array
        ...     shape = property(lambda self: (len(self.entries),) * 2)
        ...     def dot(self, coef): return coef * self.entries
        ...     def transpose_dot(self, vectors): return vectors * self.entries
        >>> X = Diagonal(np.array([1.0, 2.0]))
        >>> jaxreg.fit(X, [3, 0.25], jaxreg.lasso(0.5), fit_intercept=False).coef.round(6).tolist()
        [2.0, 0.0]
    """

    if TYPE_CHECKING:  # at run time, a property here would keep subclasses from making it a field

        @property
        def shape(self) -> tuple[int, int]: ...

    @abc.abstractmethod
    def dot(self, coef: Array) -> Array:
        """Map (..., features) to (..., rows)."""

    @abc.abstractmethod
    def transpose_dot(self, vectors: Array) -> Array:
        """Map (..., rows) to (..., features)."""

    @property
    def cost(self) -> int:
        """About how many multiplications one product takes. Optional."""
        return self.shape[0] * self.shape[1]

    def moments(self, weights: Array) -> tuple[Array, Array]:
        """Weighted sums of each column and of its square, for each row of `weights`.

        Optional: by default it takes one product for each feature.
        """
        n, p = self.shape

        def of_column(j: Array) -> Array:
            return matmul(weights, self.dot(jax.nn.one_hot(j, p, dtype=weights.dtype)) ** 2)

        batch = min(max(_BATCH_ENTRIES // (n + p), 1), p)
        squares = jax.lax.map(of_column, jnp.arange(p), batch_size=batch)
        return self.transpose_dot(weights), squares.T
