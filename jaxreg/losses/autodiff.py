"""A user's pointwise loss, written in JAX: its derivatives, for NumPy and JAX callers alike."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, bisect, namespace
from jaxreg.tracing import eagerly
from jaxreg.tracing.closures import call_detached

Pointwise = Callable[[Array, Array], Array]

BEST_ETA = -1  # in place of an order of derivative
_PIECES = (2**11, 2**15)
_WIDEST = 40.0  # sinh of this is beyond any predictor


def in_counted_rows(loss: Any, order: int, eta: Array, y: Array, w: Array) -> Array:
    """The `derivative`, or zero in rows of weight zero, where the loss may not even be finite."""
    xp, counted = namespace(eta, y, w), w > 0
    usable = xp.take_along_axis(y[None, None], w.argmax(axis=-1, keepdims=True), axis=-1)
    values = derivative(loss, order, xp.where(counted, eta, 0), xp.where(counted, y, usable))
    return xp.where(counted, values, 0)


def derivative(loss: Any, order: int, eta: Array, y: Array) -> Array:
    xp = namespace(eta, y)
    eta, y = xp.broadcast_arrays(eta, y)
    if xp is jnp:
        return _compiled(loss, order, eta, y)
    # NumPy callers change shapes often. Padded pieces of two sizes keep compilations few.
    size = _PIECES[eta.size > 4 * _PIECES[0]]
    flat = np.empty((2, -(-eta.size // size) * size))
    for row, values in zip(flat, (eta, y), strict=True):
        row[: eta.size].reshape(eta.shape)[...] = values
        row[eta.size :] = row[0]
    with jax.enable_x64(True), eagerly():
        pieces = flat.reshape(2, -1, size).swapaxes(0, 1)
        results = [_compiled(loss, order, *piece) for piece in pieces]
    return np.concatenate(results)[: eta.size].reshape(eta.shape)


@functools.partial(jax.jit, static_argnums=1)
def _compiled(loss: Any, order: int, eta: Array, y: Array) -> Array:
    def differentiated(inner: Pointwise) -> Pointwise:
        return lambda eta, y: jax.grad(lambda eta: inner(eta, y).sum())(eta)

    function: Pointwise = functools.partial(call_detached, type(loss).pointwise, loss)
    if order == BEST_ETA:
        return _best_eta(differentiated(function), y)
    for _ in range(order):
        function = differentiated(function)
    result = function(eta, y)
    if result.shape != eta.shape:
        raise ValueError(f"the {loss} loss must give one value for each row, not their sum")
    return result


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
