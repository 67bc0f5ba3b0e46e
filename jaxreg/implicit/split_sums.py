"""The same rule for sums of penalties that have no exact prox.

The solution is then a fixed point of every piece: ``x = prox_k(x + u_k)``, where the shares u_k
add up to ``-step * gradient(x)``. With P_k each prox's Jacobian, Q_k = I - P_k, r_k its tangent at
a fixed point and g the tangent of the gradient step, the symmetric system

    H dx + sum Q_k a_k = sum r_k - g,        Q_k dx - Q_k P_k a_k = Q_k r_k

gives dx, and ``du_k = Q_k a_k - r_k``. The shares need not be unique, so it may be singular.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.backend import Array, lane_max, stop_gradient
from jaxreg.implicit.maps import LinearMap, change_in
from jaxreg.linalg.conjugate_gradient import conjugate_gradient
from jaxreg.tracing.modes import lenient, loop, varying, varying_axes

_MAX_SWEEPS = 20_000
_MAX_DENSE = 600


def split_tangent(
    gradient: Callable[[Any, Array], Array],
    proximals: Callable[[Any, Array], list[LinearMap]],
    x: Array,
    step: Array,
    parameters: Any,
    tangents: list[Array | None],
) -> Array:
    """`solution_tangent` for several pieces."""

    def changes(x: Array, step: Array, parameters: Any, shares: Array, tangents: Any) -> Any:
        root = jnp.sqrt(step)

        def moved(p: Any) -> tuple[Array, Array]:
            points = [prox(x + u) for prox, u in zip(proximals(p, step), shares, strict=True)]
            return root * gradient(p, x), jnp.stack(points) / root

        g, r = change_in(moved, parameters, tangents)
        _, hessian = jax.linearize(lambda x: gradient(parameters, x), x)
        pieces = zip(proximals(parameters, step), shares, strict=True)
        jacobians = [jax.linearize(prox, x + u)[1] for prox, u in pieces]

        def removed(a: Array) -> Array:
            return a - jnp.stack([jacobian(a[k]) for k, jacobian in enumerate(jacobians)])

        def product(unknowns: Array) -> Array:
            dx, a = unknowns[0], unknowns[1:]
            forces = removed(a)
            top = root * hessian(root * dx) + forces.sum(axis=0)
            return jnp.concatenate([top[None], removed(dx - a + forces)])

        right = jnp.concatenate([(r.sum(axis=0) - g)[None], removed(r)])
        solved = jax.lax.custom_linear_solve(product, right, _shortest_solution, symmetric=True)
        return root * solved[0], root * (removed(solved[1:]) - r)

    # Second derivatives need the shares to move with the parameters.
    @jax.custom_jvp
    @lenient()
    def shares_at(x: Array, step: Array, parameters: Any) -> Array:
        point = x - step * gradient(parameters, x)
        return _shares(proximals(parameters, step), point, jnp.sqrt(step))

    @shares_at.defjvp
    @lenient()
    def _(values: Any, moving: Any) -> tuple[Array, Array]:
        shares = shares_at(*values)
        leaves = [None if t.dtype == jax.dtypes.float0 else t for t in jax.tree.leaves(moving[2])]
        return shares, changes(values[0], values[1], values[2], shares, leaves)[1]

    shares = shares_at(x, step, parameters)
    failed = lane_max(jnp.isnan(shares).any(axis=0))  # a threshold would hide the NaN
    dx, _ = changes(x, step, parameters, shares, tangents)
    return dx * jnp.where(failed, jnp.nan, 1).astype(x.dtype)


def _shares(proximals: list[LinearMap], v: Array, root: Array) -> Array:
    """Divide what the sum's prox takes from `v` among the pieces, by Dykstra's method (1983)."""
    eps = jnp.finfo(v.dtype).eps
    size = lane_max(abs(v / root))

    def sweep(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, before, _ = state
        shares = list(before)
        for k, prox in enumerate(proximals):
            point = v - sum(shares) + shares[k]
            shares[k] = point - prox(point)
        after = jnp.stack(shares)
        return count + 1, after, lane_max(abs((after - before) / root).max(axis=0))

    state = (0, jnp.zeros((len(proximals), *v.shape), v.dtype), jnp.full_like(size, jnp.inf))
    _, shares, move = loop(
        lambda s: (s[0] < _MAX_SWEEPS) & (s[2] > 8 * eps * size).any(), sweep, state
    )
    return jnp.where(move <= eps**0.5 * size, shares, jnp.nan)


def _shortest_solution(product: LinearMap, right: Array) -> Array:
    """Solve a symmetric indefinite system whose unknowns have shape (pieces + 1, *lanes, a, b)."""
    eps = jnp.finfo(right.dtype).eps
    inner = jnp.moveaxis(right, 0, -3).shape
    lanes, size = inner[:-3], inner[-3] * inner[-2] * inner[-1]

    def flat(u: Array) -> Array:
        return jnp.moveaxis(u, 0, -3).reshape(*lanes, 1, size)

    def shaped(u: Array) -> Array:
        return jnp.moveaxis(u.reshape(inner), -3, 0)

    def times(u: Array) -> Array:
        return flat(product(shaped(u)))

    target = flat(right)
    if size <= _MAX_DENSE:
        units = varying(jnp.eye(size, dtype=right.dtype), varying_axes(right))
        rows = jax.vmap(lambda e: times(jnp.broadcast_to(e, target.shape))[..., 0, :], 0, -2)(units)
        inverse = jnp.linalg.pinv(stop_gradient(rows), rtol=eps**0.75, hermitian=True)
        solved = (inverse * target).sum(axis=-1)[..., None, :]
    else:
        solved = conjugate_gradient(lambda u: times(times(u)), times(target))
    good = lane_max(abs(times(solved) - target)) <= eps**0.35 * lane_max(abs(target))
    return shaped(jnp.where(good, solved, jnp.nan))
