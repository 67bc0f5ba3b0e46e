"""Conjugate gradients over lanes, giving NaN rather than a wrong answer."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxreg.backend import Array, lane_max, lane_sum, ratio

_CHECK_EVERY = 8  # an accelerator waits for the host at each check


def conjugate_gradient(product: Callable[[Array], Array], right: Array) -> Array:
    """Solve ``product(u) = right`` for a symmetric semidefinite map whose entries are near 1.

    A trace of damping keeps the answer finite where duplicate columns make the map singular.
    """
    eps = jnp.finfo(right.dtype).eps
    size = lane_max(abs(right))
    right = ratio(right, size)  # squares of a tiny right-hand side would underflow
    goal = (2 * eps) ** 2 * lane_sum(right * right)
    limit = 200 + 20 * right.shape[-1] * right.shape[-2]

    def damped(u: Array) -> Array:
        return product(u) + (1e-12 if eps < 1e-10 else eps) * u

    def step(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, u, residual, direction, squared = state
        image = damped(direction)
        length = ratio(squared, lane_sum(direction * image)) * (squared > goal)
        residual = residual - length * image
        following = lane_sum(residual * residual)
        turned = residual + ratio(following, squared) * direction * (following > goal)
        return count + 1, u + length * direction, residual, turned, following

    state = (0, 0 * right, right, right, lane_sum(right * right))
    u = jax.lax.while_loop(
        lambda state: (state[0] < limit) & (state[-1] > goal).any(),
        lambda state: jax.lax.fori_loop(0, _CHECK_EVERY, step, state),
        state,
    )[1]
    solved = lane_max(abs(damped(u) - right)) <= eps**0.6 + 1e2 * eps * lane_max(abs(u))
    return jnp.where(solved, u * size, jnp.nan)
