"""A penalized problem as one function of one array, for gradient solvers and derivatives.

The array holds the coefficients, with the intercept as a last column.
"""

import functools
import operator

import jax
import jax.numpy as jnp

from jaxreg.backend import Array, namespace
from jaxreg.penalties import Penalty, lasso
from jaxreg.penalties.envelope import Envelope
from jaxreg.problem.problem import Problem


def join(coef: Array, intercept: Array) -> Array:
    xp = namespace(coef, intercept)
    return xp.concatenate([coef, xp.broadcast_to(intercept, (*coef.shape[:-1], 1))], axis=-1)


def part(x: Array) -> tuple[Array, Array]:
    return x[..., :-1], x[..., -1:]


def nonsmooth_part(penalty: Penalty) -> Penalty:
    """The terms that are handled by their prox."""
    terms = [term for term in penalty.terms if not term.structure.smooth]
    return functools.reduce(operator.add, terms) if terms else lasso(0.0)


def has_one_prox(penalty: Penalty) -> bool:
    return len(penalty.pieces) == 1 and not any(term.structure.smooth for term in penalty.terms)


def smooth_gradient(penalty: Penalty, coef: Array) -> Array:
    """The gradient of the terms that join the loss."""
    terms = [term for term in penalty.terms if term.structure.smooth]
    return sum(jax.grad(lambda b, term=term: term.value(b).sum())(coef) for term in terms)


def gradient(problem: Problem, penalty: Penalty, x: Array) -> Array:
    coef, intercept = part(x)
    if problem.intercept_moves:
        in_coef, in_intercept = problem.gradient(coef, intercept)
    else:  # a pinned intercept must not reach the coefficients, or the Hessian is not symmetric
        in_coef = problem.gradient(coef, problem.null_intercept)[0]
        in_intercept = intercept - problem.null_intercept
    return join(in_coef + smooth_gradient(penalty, coef), in_intercept)


def proximal(penalty: Penalty, x: Array, step: Array) -> Array:
    coef, intercept = part(x)
    return join(penalty.proximal_map(part(step)[0])(coef), intercept)


def envelope(penalty: Penalty, x: Array, step: Array) -> Envelope:
    point, gradient, hessian = penalty.envelope(part(x)[0], part(step)[0])
    return Envelope(
        join(point, part(x)[1]), join(gradient, 0.0), lambda u: join(hessian(part(u)[0]), 0.0)
    )


def diagonal(problem: Problem, penalty: Penalty) -> Array:
    """The Hessian's diagonal at the null fit, with the terms that join the loss."""
    smooth = (term for term in penalty.terms if term.structure.smooth)
    return problem.curvature + sum(term.curvature(0.0) for term in smooth)


def metric(problem: Problem, penalty: Penalty) -> Array:
    """The `diagonal`, evened out where the prox needs one step size."""
    even = jnp.exp(nonsmooth_part(penalty).block_mean(jnp.log(diagonal(problem, penalty))))
    return join(
        even, problem.null_curvature if problem.intercept_moves else jnp.ones((), even.dtype)
    )
