"""A loss given as one JAX function, whose derivatives come from JAX."""

from collections.abc import Callable
from typing import Any

import jax

from jaxreg.backend import Array, static
from jaxreg.losses.autodiff import Pointwise
from jaxreg.losses.base import Loss
from jaxreg.storage import picklable


class Custom(Loss):
    function: Pointwise = static()
    inverse_link: Callable[[Array], Array] | None = static()

    name = "custom"

    def pointwise(self, eta: Array, y: Array) -> Array:
        return self.function(eta, y)

    def mean(self, eta: Array) -> Array:
        return eta if self.inverse_link is None else self.inverse_link(eta)

    def _stored(self) -> dict[str, Any]:
        return {name: picklable(function) for name, function in super()._stored().items()}


def custom(
    function: Callable[[jax.Array, jax.Array], jax.Array],
    mean: Callable[[jax.Array], jax.Array] | None = None,
) -> Loss:
    """A loss from one JAX function.

    No duality gap is known, so fits are judged by their stationarity residual.

    Args:
        function: ``function(eta, y)``, elementwise, smooth and convex in the predictor `eta`.
        mean: maps `eta` to what `predict` returns; by default that is `eta` itself.

    Returns:
        The loss.

    Examples:
        >>> exp = jax.numpy.exp
        >>> gamma = jaxreg.losses.custom(lambda eta, y: y * exp(-eta) + eta, mean=exp)
        >>> fit = jaxreg.fit([[0], [0], [1]], [1, 3, 5], jaxreg.ridge(0.0), loss=gamma)
        >>> fit.predict([[0], [1]]).round(3).tolist()
        [2.0, 5.0]
    """
    if not callable(function):
        raise TypeError(f"function must be a JAX function of eta and y, not {function!r}")
    return Custom(function, mean)
