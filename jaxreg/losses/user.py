"""A loss given as one JAX function, whose derivatives come from JAX."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, bisect, lane_sum, namespace, pytree, ratio, static, stop_gradient
from jaxreg.closures import call_detached
from jaxreg.losses.base import Loss
from jaxreg.storage import picklable

Pointwise = Callable[[Array, Array], Array]

_PIECES = (2**11, 2**15)
_BEST_ETA = -1  # in place of an order of derivative
_WIDEST = 40.0  # sinh of this is beyond any predictor


@functools.partial(jax.jit, static_argnums=(0, 1))
def _derivative(function: Pointwise, order: int, eta: Array, y: Array) -> Array:
    def differentiated(inner: Pointwise) -> Pointwise:
        return lambda eta, y: jax.grad(lambda eta: inner(eta, y).sum())(eta)

    function = functools.partial(call_detached, function)
    if order == _BEST_ETA:
        return _best_eta(differentiated(function), y)
    for _ in range(order):
        function = differentiated(function)
    return function(eta, y)


def _best_eta(slope: Pointwise, y: Array) -> Array:
    """Where each row's loss is lowest, or as near to that as it stays finite; 0 if nowhere."""

    def is_above(u: Array) -> Array:
        found = slope(jnp.sinh(u), y)
        # Where the slope has overflowed or vanished, the answer is nearer to zero.
        return jnp.where(jnp.isnan(found) | (found == 0), u > 0, found > 0)

    limit = jnp.full_like(y, _WIDEST)
    eta = jnp.sinh(bisect(is_above, -limit, limit, 64))
    inward = eta * (1 - 1e-3)
    eta = jnp.where(jnp.isnan(slope(eta, y)), inward, eta)
    falls_forever = (abs(eta) > np.sinh(_WIDEST - 1)) & (abs(slope(eta, y) * eta) > 1)
    return jnp.where(falls_forever, 0, eta)


@pytree
class Custom(Loss):
    function: Pointwise = static()
    inverse_link: Callable[[Array], Array] | None = static()

    name = "custom"
    portable = False
    has_gap = False

    def _evaluate(self, order: int, eta: Array, y: Array) -> Array:
        xp = namespace(eta, y)
        eta, y = xp.broadcast_arrays(eta, y)
        if xp is jnp:
            return _derivative(self.function, order, eta, y)
        # NumPy callers change shapes often. Padded pieces of two sizes keep compilations few.
        size = _PIECES[eta.size > 4 * _PIECES[0]]
        flat = np.empty((2, -(-eta.size // size) * size))
        for row, values in zip(flat, (eta, y), strict=True):
            row[: eta.size].reshape(eta.shape)[...] = values
            row[eta.size :] = row[0]
        with jax.enable_x64(True), jax.core.eval_context():
            pieces = flat.reshape(2, -1, size).swapaxes(0, 1)
            results = [_derivative(self.function, order, *piece) for piece in pieces]
        return np.concatenate(results)[: eta.size].reshape(eta.shape)

    def _weighted(self, order: int, eta: Array, y: Array, w: Array) -> Array:
        """Zero in rows of weight zero, where the function may not even be finite."""
        xp, counted = namespace(eta, y, w), w > 0
        usable = xp.take_along_axis(y[None, None], w.argmax(axis=-1, keepdims=True), axis=-1)
        values = self._evaluate(order, xp.where(counted, eta, 0), xp.where(counted, y, usable))
        return xp.where(counted, values, 0)

    def value(self, eta: Array, y: Array, w: Array) -> Array:
        return lane_sum(w * self._weighted(0, eta, y, w))

    def deviance(self, eta: Array, y: Array, w: Array) -> Array:
        perfect = self._evaluate(_BEST_ETA, *stop_gradient((y, y)))
        return 2 * lane_sum(w * (self._weighted(0, eta, y, w) - self._weighted(0, perfect, y, w)))

    def derivative(self, eta: Array, y: Array, w: Array) -> Array:
        return self._weighted(1, eta, y, w)

    def curvature(self, eta: Array, y: Array, w: Array) -> Array:
        return abs(self._weighted(2, eta, y, w))

    def null_scale(self, eta: Array, y: Array, w: Array) -> Array:
        # The function may hold any constant, so use half of Pearson's statistic instead.
        squares = lane_sum(w * self.derivative(eta, y, w) ** 2)
        return ratio(squares, 2 * lane_sum(w * self.curvature(eta, y, w)), otherwise=1.0)

    def initial_intercept(self, y: Array, w: Array) -> Array:
        return 0 * super().initial_intercept(y, w)

    def mean(self, eta: Array) -> Array:
        if self.inverse_link is None:
            return eta
        if namespace(eta) is jnp:
            return self.inverse_link(eta)
        with jax.enable_x64(True), jax.core.eval_context():
            return np.asarray(self.inverse_link(eta))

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
