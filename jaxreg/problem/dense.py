"""A small problem in JAX, with its Gram matrices and its Hessian as dense arrays.

A Hessian is over the coefficients and the intercept, as in composite.py, and has the shape
(folds, lambdas, systems, m, m). There is one system, or one for each output where none affects
another.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array
from jaxreg.operators.dense import CompactMatrix, DenseMatrix
from jaxreg.penalties import Penalty
from jaxreg.penalties.jacobian import Colouring, ProxJacobian
from jaxreg.problem import composite
from jaxreg.problem.grams import with_correlation, with_grams
from jaxreg.problem.newton import hessian
from jaxreg.problem.problem import Problem, in_double_precision


def densified(problem: Problem) -> Problem:
    """In float64, with a dense X, and with Grams for least squares."""
    design = problem.design.settled()
    values, weights = design.matrix.to_dense(), problem.raw_weights
    lacks_grams = problem.loss.structure.quadratic and problem.grams is None
    weights = weights / weights.sum(axis=1, keepdims=True)
    matrix = CompactMatrix.of(values, weights) if lacks_grams else DenseMatrix(values)
    problem = problem.with_design(dataclasses.replace(design, matrix=matrix))
    problem = in_double_precision(problem)
    return with_grams(with_correlation(problem)) if lacks_grams else problem


def n_systems(problem: Problem, penalty: Penalty) -> int:
    apart = problem.loss.structure.quadratic and penalty.structure.coupling == "entry"
    return problem.n_outputs if apart else 1


def loss_hessian(problem: Problem, x: Array, systems: int) -> Array:
    """An intercept that does not move gets the row and column of the identity."""
    (k, q), outputs = x.shape[-2:], x.shape[-2] // systems
    pinned = np.diag(np.tile(np.arange(q) == q - 1, outputs) * (not problem.intercept_moves))
    if problem.loss.structure.quadratic:
        grams = jnp.pad(problem.grams, ((0, 0), (0, 1), (0, 1)))[:, None, None]
        return (jnp.kron(np.eye(outputs), grams) if outputs > 1 else grams) + pinned
    ones = jnp.full_like(problem.weights, problem.intercept_moves)
    columns = jnp.concatenate([problem.design.columns(), ones] * k, axis=-2)
    at = problem.predict(*composite.part(x)), problem.y, problem.weights
    return hessian(problem.loss, *at, columns, np.repeat(np.arange(k), q))[:, :, None] + pinned


def smooth_hessian(problem: Problem, penalty: Penalty, x: Array) -> Array:
    """That of the loss and of the terms that join it."""
    total = loss_hessian(problem, x, n_systems(problem, penalty))
    if not any(term.structure.smooth for term in penalty.terms):
        return total
    colouring = Colouring.of(penalty, composite.part(x)[0].shape, True)
    _, linear = jax.linearize(
        lambda x: composite.join(composite.smooth_gradient(penalty, x[..., :-1]), 0.0), x
    )
    return ProxJacobian.probed(linear, x, colouring, colouring.n_colours).added_to(total)


def as_systems(x: Array, systems: int) -> Array:
    """One column for each system."""
    return x.reshape(*x.shape[:-2], systems, -1, 1)
