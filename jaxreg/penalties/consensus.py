"""The prox of a convex sum that has no formula, by iterating on the proxes of its pieces.

Every piece but the last works on its own copy of the point. The last piece takes their average,
and each copy's dual variable remembers how far it had to be pulled back. This is accelerated
proximal gradient descent on the dual of the prox (Combettes, Dung and Vu, 2011).
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, lane_max, lane_sum, namespace, ratio, while_loop
from jaxreg.implicit.maps import LinearMap
from jaxreg.implicit.rule import solution_tangent
from jaxreg.penalties.base import Penalty
from jaxreg.tracing.modes import lenient

Proximal = Callable[[Array, Array], Array]  # (point, step)

_MAX_SWEEPS = 50_000


class Sweep(NamedTuple):
    point: Array  # from the last piece
    copies: Array  # from the others, stacked on a first axis
    duals: Array  # stacked likewise; they sum to a subgradient of the last piece

    def with_exact_zeros(self) -> Array:
        """A zero is exact only in the piece that makes it."""
        return self.point * (self.copies != 0).all(axis=0)


def sweep(proximals: Sequence[Proximal], v: Array, step: Array, duals: Array) -> Sweep:
    """One proximal gradient step on the dual of the prox at `v`."""
    *others, last = proximals
    long = len(others) * step
    copies = [proximal(v - long * dual, long) for proximal, dual in zip(others, duals, strict=True)]
    stacked = namespace(*copies).stack(copies)
    point = last((stacked + long * duals).mean(axis=0), step)
    return Sweep(point, stacked, duals + (stacked - point) / long)


def converge(penalty: Penalty, v: Array, step: Array, max_sweeps: int) -> Sweep:
    """Sweep with restarted momentum, until the pieces agree."""
    leaves = jax.tree.leaves(penalty)
    xp = namespace(v, step, *leaves)
    proximals = [functools.partial(_apply, piece) for piece in penalty.pieces]

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, last, ahead, age = state
        new = sweep(proximals, v, step, ahead)
        change = new.duals - last.duals
        age = xp.where(lane_sum((change * (new.duals - ahead)).sum(axis=0)) < 0, 0, age + 1)
        return count + 1, new, new.duals + age / (age + 3) * change, age

    def unsettled(state: tuple[Any, ...]) -> Array:
        return (state[0] < max_sweeps) & (_disagreement(state[1], v) > _eps(v) ** 0.85).any()

    lanes = np.broadcast_shapes(v.shape[:-2], *(np.shape(x)[:-2] for x in (step, *leaves)))
    v = xp.broadcast_to(v, (*lanes, *v.shape[-2:]))
    zeros = xp.zeros((len(proximals) - 1, *v.shape), v.dtype)
    start = (0, Sweep(v, zeros + xp.inf, zeros), zeros, 0 * lane_sum(v))
    return while_loop(xp, unsettled, advance, start)[1]


def converged_prox(penalty: Penalty, v: Array, step: Array) -> Array:
    """The prox of any convex penalty to nearly full precision, or NaN. It is differentiable."""
    if len(penalty.pieces) == 1:
        return _apply(penalty, v, step)
    xp = namespace(v, step, *jax.tree.leaves(penalty)) if penalty.structure.portable else jnp
    step = xp.where(step == 0, xp.finfo(v.dtype).tiny ** 0.5, step)  # sweeps divide by it
    return (_solve if xp is np else _differentiable)(penalty, v, step)


def _apply(piece: Penalty, v: Array, step: Array) -> Array:
    return piece.proximal_map(step)(v)


def _eps(like: Array) -> float:
    return float(jnp.finfo(like.dtype).eps)


def _disagreement(last: Sweep, v: Array) -> Array:
    return ratio(lane_max(abs(last.copies - last.point).max(axis=0)), lane_max(abs(v)) + 1e-30)


def _solve(penalty: Penalty, v: Array, step: Array) -> Array:
    last = converge(penalty, v, step, _MAX_SWEEPS)
    xp = namespace(last.point)
    return xp.where(_disagreement(last, v) <= _eps(v) ** 0.6, last.point, xp.nan)


_differentiable = jax.custom_jvp(_solve)


@_differentiable.defjvp
@lenient()
def _tangent(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """The prox minimizes ``||x - v||**2 / 2 + step * penalty(x)``, so the implicit rule applies."""

    def gradient(parameters: Any, x: Array) -> Array:
        return x - parameters[1]

    def proximals(parameters: Any, unit: Array) -> list[LinearMap]:
        return [piece.proximal_map(unit * parameters[2]) for piece in parameters[0].pieces]

    x = _differentiable(*primals)
    leaves = [None if t.dtype == jax.dtypes.float0 else t for t in jax.tree.leaves(tangents)]
    return x, solution_tangent(gradient, proximals, x, jnp.ones_like(x), primals, leaves)
