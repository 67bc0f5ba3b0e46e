"""The scale of each coordinate of a function, from differences of its gradient.

The metric is the diagonal matrix D for which every row of ``D^-1/2 H D^-1/2`` has norm 1, where H
is the Hessian. A change in a coordinate's units changes its entry of D to match, and nothing else.
It is found by Ruiz's equilibration (2001), with the rows' norms estimated from products with random
signs (Bradley and Murray, 2011). Differences stand in for those products, since a user's function
need not have a second derivative that JAX can take.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxreg.backend import Array, ratio

_PROBES = 16
_MAX_ROUNDS = 20
_NOISE = 3.0  # the factor by which the estimate of a row's norm may be off


def equilibrate(gradient: Callable[[Array], Array], x: Array, guess: Array) -> Array:
    """The metric at `x`, improved from `guess`."""
    limits, here = jnp.finfo(x.dtype), gradient(x)

    def improve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, metric, share, _ = state
        root = jnp.sqrt(metric)
        sizes = extents(x, here, metric)
        size = jnp.where(sizes.any(), jnp.sqrt(sizes.max()) * jnp.sqrt(typical(sizes)), 1)

        def add_probe(i: Array, total: Array) -> Array:
            signs = _signs(i, x)
            change = gradient(x + share * size * signs / root) - here
            return jnp.hypot(total, change / (share * size * root))

        norms = jax.lax.fori_loop(0, _PROBES, add_probe, jnp.zeros_like(x)) / _PROBES**0.5
        # Where the function looks linear, a step should gain as much as it does elsewhere.
        linear = jnp.where(here == 0, metric, (here / size) ** 2)
        found = jnp.where(norms > 0, metric * norms, linear)
        found = jnp.clip(found, limits.tiny**0.9, limits.max**0.9)
        usable = jnp.isfinite(norms).all()  # or a probe has left the function's domain
        return (
            count + 1,
            jnp.where(usable, found, metric),
            jnp.where(usable, share, jnp.maximum(share / 30, limits.eps)),
            usable & ~differ(found, metric),
        )

    state = (0, guess, jnp.asarray(limits.eps**0.3, x.dtype), False)
    return jax.lax.while_loop(lambda s: (s[0] < _MAX_ROUNDS) & ~s[-1], improve, state)[1]


def _signs(probe: Array, like: Array) -> Array:
    """Knuth's multiplicative hash, stirred. JAX's generators would take longer to compile."""
    bits = jnp.arange(like.size, dtype=jnp.uint32) * _PROBES + jnp.uint32(probe + 1)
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
