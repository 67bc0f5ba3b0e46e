"""Preconditioned conjugate gradients (Hestenes and Stiefel, 1952), in NumPy or JAX.

Each step minimizes ``u' A u / 2 - right . u`` along a direction that is A-orthogonal to the earlier
ones. Points have shape (..., a, b), and each of the leading lanes is a system of its own.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from jaxreg.backend import Array, lane_dot, lane_max, namespace, ratio
from jaxreg.tracing.modes import loop, repeat

_CHECK_EVERY = 8  # an accelerator waits for the host at each check


class Iterate(NamedTuple):
    point: Array
    residual: Array  # right - A point
    direction: Array
    energy: Array  # the preconditioned residual's squared length, before the last step


def begin(point: Array, residual: Array) -> Iterate:
    return Iterate(point, residual, 0 * point, 0 * lane_dot(point, point))


def step(
    product: Callable[[Array], Array], last: Iterate, running: Array, preconditioner: Array = 1.0
) -> Iterate:
    """One step in the lanes that are `running`. The `preconditioner` is near 1 / diagonal(A)."""
    descent = last.residual * preconditioner
    energy = lane_dot(last.residual, descent) * running
    direction = descent + ratio(energy, last.energy) * last.direction
    image = product(direction)
    length = step_length(energy, direction, image)
    return Iterate(
        last.point + length * direction, last.residual - length * image, direction, energy
    )


def step_length(energy: Array, direction: Array, image: Array) -> Array:
    """A direction without curvature gets a long step rather than an infinite one."""
    return ratio(energy, namespace(energy).maximum(lane_dot(direction, image), 1e-13 * energy))


def conjugate_gradient(product: Callable[[Array], Array], right: Array) -> Array:
    """Solve ``product(u) = right`` to rounding error, or give NaN rather than a wrong answer.

    The map is symmetric and semidefinite, with entries near 1. A trace of damping picks the
    shortest solution where duplicate columns make it singular.
    """
    eps = jnp.finfo(right.dtype).eps
    size = lane_max(abs(right))
    right = ratio(right, size)  # squares of a tiny right-hand side would underflow
    goal = (2 * eps) ** 2 * lane_dot(right, right)
    limit = 200 + 20 * right.shape[-1] * right.shape[-2]

    def damped(u: Array) -> Array:
        return product(u) + (1e-12 if eps < 1e-10 else eps) * u

    def unsolved(last: Iterate) -> Array:
        return lane_dot(last.residual, last.residual) > goal

    def steps(state: tuple[Array, Iterate]) -> tuple[Array, Iterate]:
        last = repeat(_CHECK_EVERY, lambda _, last: step(damped, last, unsolved(last)), state[1])
        return state[0] + _CHECK_EVERY, last

    u = loop(
        lambda state: (state[0] < limit) & unsolved(state[1]).any(),
        steps,
        (0, begin(0 * right, right)),
    )[1].point
    solved = lane_max(abs(damped(u) - right)) <= eps**0.6 + 1e2 * eps * lane_max(abs(u))
    return jnp.where(solved, u * size, jnp.nan)
