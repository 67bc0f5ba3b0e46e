"""The Moreau envelope of a penalty g, ``min_z g(z) + ||v - z||^2 / (2 step)``, for Newton's method.

Its gradient is ``(v - prox(v)) / step``. Dividing by a tiny step magnifies the rounding of that
difference, so penalties give closed forms where they can.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax

from jaxreg.backend import Array, namespace
from jaxreg.penalties.structure import Coordinatewise


class Envelope(NamedTuple):
    point: Array  # the prox
    gradient: Array  # which is also a subgradient of g at `point`
    hessian: Callable[[Array], Array]  # its product with a change in v


def of_any_prox(proximal: Callable[[Array], Array], v: Array, step: Array) -> Envelope:
    point = proximal(v)
    return Envelope(
        point, (v - point) / step, lambda u: (u - jax.jvp(proximal, (v,), (u,))[1]) / step
    )


def of_coordinatewise(form: Coordinatewise, v: Array, point: Array, step: Array) -> Envelope:
    """`point` is the prox at `v`."""
    xp, (l1, l2, lower, upper) = namespace(v, point, step), form
    free = ((point != 0) | (l1 == 0)) & (point > lower) & (point < upper) & xp.isfinite(l2)
    gradient = xp.where(free, xp.copysign(l1, point) + l2 * point, (v - point) / step)
    curvature = xp.where(free, l2 / (1 + step * l2), 1 / step)
    return Envelope(point, gradient, lambda u: curvature * u)


def chained(first: Envelope, step: Array, second: Envelope, share: Array) -> Envelope:
    """For a second prox that takes the first one's point, with `share` times its `step`."""

    def hessian(u: Array) -> Array:
        force = first.hessian(u)
        return force + share * second.hessian(u - step * force)

    return Envelope(second.point, first.gradient + share * second.gradient, hessian)
