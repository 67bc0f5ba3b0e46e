"""Derivatives of a solution, from the fixed point ``x = prox(x - step * gradient(x))``.

With P the prox's Jacobian, K = I - step * Hessian and r the map's tangent at fixed x, the
solution's tangent solves ``(I - P K) dx = r``. That inverse is ``I + P S^+ P K``, where
``S = P - P K P`` is symmetric once coordinates are scaled by the square root of the step, and is
zero outside the support. Nothing here depends on the solver or on the kind of penalty. This is the
implicit function theorem, as Bertrand et al. (2022) apply it to proximal gradient descent.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jaxreg.backend import Array, namespace
from jaxreg.implicit.maps import LinearMap, change_in
from jaxreg.implicit.split_sums import split_tangent
from jaxreg.linalg.conjugate_gradient import conjugate_gradient
from jaxreg.tracing import is_traced
from jaxreg.tracing.modes import lenient


def fixed_point_step(metric: Array, convex: bool, dtype: Any) -> Array:
    """A nonconvex solution is a fixed point only for steps as short as the solver's."""
    return (1 if convex else float(jnp.finfo(dtype).eps) ** 0.2) / metric


def unless_failed(tangent: Array, converged: Array) -> Array:
    """Away from a solution the rule does not hold, and must not look as if it did."""
    factor = namespace(tangent).where(converged, 1, np.nan)
    return tangent * factor[..., None, None].astype(tangent.dtype)


class Linearization(NamedTuple):
    """The parts of S, in the scaled coordinates."""

    prox: LinearMap
    hessian: LinearMap

    def product(self, u: Array) -> Array:
        kept = self.prox(u)
        return kept - self.prox(kept - self.hessian(kept))


def inverse_maps(hessian: LinearMap, invert: LinearMap) -> tuple[LinearMap, LinearMap]:
    """``(I - P K)^-1`` and its transpose, where `invert` applies ``P S^+ P``."""

    def descend(u: Array) -> Array:
        return u - hessian(u)

    return lambda r: r + invert(descend(r)), lambda r: r + descend(invert(r))


def invert_iteratively(system: Linearization) -> LinearMap:
    return lambda right: system.prox(conjugate_gradient(system.product, system.prox(right)))


def solution_tangent(
    gradient: Callable[[Any, Array], Array],
    proximals: Callable[[Any, Array], list[LinearMap]],
    x: Array,
    step: Array,
    parameters: Any,
    tangents: list[Array | None],
    invert: Callable[[Linearization], LinearMap] = invert_iteratively,
) -> Array:
    """The tangent of `x`, which minimizes a smooth function plus a penalty.

    ``gradient(parameters, x)`` is the function's, and ``proximals(parameters, step)`` lists the
    proxes of the penalty's pieces.
    """
    if len(proximals(parameters, step)) > 1:
        return split_tangent(gradient, proximals, x, step, parameters, tangents)

    def proximal(parameters: Any, v: Array) -> Array:
        return proximals(parameters, step)[0](v)

    root = jnp.sqrt(step)
    direct = change_in(lambda p: proximal(p, x - step * gradient(p, x)), parameters, tangents)
    at_x, hessian = jax.linearize(lambda x: gradient(parameters, x), x)
    _, prox = jax.linearize(lambda v: proximal(parameters, v), x - step * at_x)
    system = Linearization(prox, lambda u: root * hessian(root * u))
    forward, transposed = inverse_maps(system.hessian, invert(system))
    return root * jax.lax.custom_linear_solve(
        lambda u: u - prox(u - system.hessian(u)),
        direct / root,
        solve=lambda _, r: forward(r),
        transpose_solve=lambda _, r: transposed(r),
    )


def with_derivative(
    solve: Callable[[Any], tuple[Array, Any]],
    tangent: Callable[[Any, Array, Any, list[Array | None]], Array],
    parameters: Any,
) -> tuple[Array, Any]:
    """Return ``solve(parameters)``, a solution and a report, differentiable in the solution.

    ``tangent(parameters, solution, report, tangents)`` gives the solution's tangent. Only traced
    leaves pass through JAX, so concrete data stay as they are.
    """
    leaves, structure = jax.tree.flatten(parameters)
    traced = [is_traced(leaf) for leaf in leaves]
    fixed = [None if flag else leaf for flag, leaf in zip(traced, leaves, strict=True)]

    def merged(values: Any, others: list[Any]) -> list[Any]:
        supply = iter(values)
        return [next(supply) if flag else other for flag, other in zip(traced, others, strict=True)]

    @jax.custom_jvp
    @lenient()
    def solution(*values: Array) -> tuple[Array, Any]:
        return solve(jax.tree.unflatten(structure, merged(values, fixed)))

    @lenient()
    def jvp(values: tuple[Array, ...], changes: tuple[Array, ...]) -> tuple[Any, Any]:
        x, report = solution(*values)  # calling the wrapped function keeps higher orders right
        tangents = merged(
            [None if isinstance(t, SymbolicZero) else t for t in changes], [None] * len(fixed)
        )
        dx = tangent(jax.tree.unflatten(structure, merged(values, fixed)), x, report, tangents)
        return (x, report), (
            dx,
            jax.custom_derivatives.zero_from_primal(report, symbolic_zeros=True),
        )

    solution.defjvp(jvp, symbolic_zeros=True)
    return solution(*(leaf for leaf in leaves if is_traced(leaf)))
