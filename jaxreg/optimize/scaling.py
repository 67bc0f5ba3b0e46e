"""The scale of each coordinate of a function, from differences of its gradient.

The metric is the diagonal matrix D for which every row of ``D^-1/2 H D^-1/2`` has norm 1, where H
is the Hessian. A change in a coordinate's units changes its entry of D to match, and nothing else.
It is found by Ruiz's equilibration (2001), with the rows' norms estimated from products with random
signs (Bradley and Murray, 2011). Differences stand in for those products, since a user's function
need not have a second derivative that JAX can take.
"""

from collections.abc import Callable

import jax.numpy as jnp

from jaxreg.backend import Array, ratio
from jaxreg.tracing.modes import loop, repeat

PROBES = 16
_MAX_ROUNDS = 40
_LEAP = 100.0
_NOISE = 3.0  # the factor by which the estimate of a row's norm may be off


def equilibrate(gradient: Callable[[Array], Array], x: Array, guess: Array) -> Array:
    """The metric at `x`, improved from `guess`."""
    limits, here = jnp.finfo(x.dtype), gradient(x)
    usual_share = jnp.asarray(limits.eps**0.3, x.dtype)

    def improve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, metric, floor, share, _ = state
        root, sizes = jnp.sqrt(metric), extents(x, here, metric)
        size = jnp.where(sizes.any(), jnp.sqrt(sizes.max()) * jnp.sqrt(typical(sizes)), 1)
        moves = share * size / root
        change = response(gradient, x, here, moves, PROBES)
        norms = change / (share * size * root)
        # Where the function looks linear, a step should gain as much as it does elsewhere.
        found = jnp.where(
            norms > 0, metric * norms, jnp.where(here == 0, metric, (here / size) ** 2)
        )

        # A probe that goes too far can leave the function's domain, or see a curvature that is
        # not there at x. The coordinates that it moved most then keep a larger metric, and so
        # shorter probes and steps.
        leaps = found > _LEAP * metric
        nearer = response(gradient, x, here, moves / 8, PROBES * leaps.any())
        superlinear = leaps & (change > _NOISE * 8 * nearer)
        usable = jnp.isfinite(norms).all() & ~superlinear.any()
        too_far = ~usable & (moves > 10 * share * abs(x))
        floor = jnp.where(too_far, _LEAP * metric, floor)
        found = jnp.clip(jnp.where(usable, found, metric), floor, limits.max**0.9)
        share = jnp.where(usable | too_far.any(), share, jnp.maximum(share / 30, limits.eps))
        return count + 1, found, floor, share, usable & ~differ(found, metric)

    state = (0, guess, jnp.full_like(x, limits.tiny**0.9), usual_share, False)
    return loop(lambda s: (s[0] < _MAX_ROUNDS) & ~s[-1], improve, state)[1]


def response(
    gradient: Callable[[Array], Array], x: Array, here: Array, moves: Array, count: Array
) -> Array:
    """Each gradient entry's typical change, over `count` choices of signs for `moves`."""

    def add_probe(i: Array, total: Array) -> Array:
        return jnp.hypot(total, gradient(x + moves * _signs(i, x)) - here)

    return repeat(count, add_probe, jnp.zeros_like(x)) / jnp.sqrt(count).astype(x.dtype)


def _signs(probe: Array, like: Array) -> Array:
    """Knuth's multiplicative hash, stirred. JAX's generators would take longer to compile."""
    bits = jnp.arange(like.size, dtype=jnp.uint32) * PROBES + jnp.uint32(probe + 1)
    for _ in range(3):
        bits = (bits ^ (bits >> 15)) * jnp.uint32(2654435761)
    return (1 - 2 * (bits >> 31).astype(like.dtype)).reshape(like.shape)


def differ(metric: Array, other: Array) -> Array:
    return (abs(jnp.log(metric) - jnp.log(other)) > jnp.log(_NOISE)).any()


def without_noise(metric: Array) -> Array:
    """Even out what may be only the probes' noise, which would slow a well-scaled problem."""
    logs = jnp.log(metric)
    middle = jnp.median(logs)
    return jnp.where(abs(logs - middle) > jnp.log(_NOISE), metric, jnp.exp(middle))


def extents(x: Array, gradient: Array, metric: Array) -> Array:
    """How large each coordinate and its gradient are, in the one unit that the metric gives."""
    root = jnp.sqrt(metric)
    return abs(x) * root + abs(gradient) / root


def typical(sizes: Array) -> Array:
    """The lower median of those that are not zero."""
    ordered, count = jnp.sort(sizes.ravel()), jnp.count_nonzero(sizes)
    return ordered[sizes.size - 1 - count // 2]


def norm(x: Array) -> Array:
    largest = abs(x).max()  # squares would underflow in float32
    return largest * jnp.sqrt((ratio(x, largest) ** 2).sum())
