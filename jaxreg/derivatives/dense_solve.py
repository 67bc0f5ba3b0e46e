"""The derivative's linear system for a small problem, compiled in float64."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxreg.backend import Array, matmul, only_where
from jaxreg.linalg.cholesky import SMALLEST_PIVOT
from jaxreg.penalties.jacobian import ProxJacobian
from jaxreg.problem import Problem, dense


def invert_densely(
    problem: Problem, grams: Array, x: Array, step: Array, jacobian: ProxJacobian, right: Array
) -> Array:
    """Apply ``P S^+ P``, which is ``(I - P K)^+ P``. Off the support, that is the identity."""
    problem = (
        dense.densified(problem)
        if grams is None
        else dataclasses.replace(problem, grams=grams.sum(axis=1))
    )
    entrywise = len(jacobian.responses) == 1
    systems = problem.n_outputs if entrywise and problem.loss.structure.quadratic else 1
    root = dense.as_systems(jnp.broadcast_to(jnp.sqrt(step), x.shape), systems)
    hessian = root * dense.loss_hessian(problem, x, systems) * root.mT
    identity, column = jnp.eye(hessian.shape[-1]), dense.as_systems(right, systems)
    if entrywise:
        prox = dense.as_systems(jacobian.responses[0], systems)
        system, column = (1 - prox) * identity + prox * hessian, prox * column
    else:
        prox = jacobian.added_to(0 * identity)
        system, column = identity - prox + matmul(prox, hessian), matmul(prox, column)

    factors = jax.scipy.linalg.lu_factor(system)
    pivots = abs(factors[0].diagonal(axis1=-2, axis2=-1))[..., None]
    singular = pivots.min(axis=-2, keepdims=True) < 1e-3 * SMALLEST_PIVOT

    def shortest() -> Array:
        """For duplicate columns."""
        return matmul(jnp.linalg.pinv(system, rtol=1e-13), column)

    solved = only_where(singular, shortest, jax.scipy.linalg.lu_solve(factors, column))
    return solved.reshape(right.shape)
