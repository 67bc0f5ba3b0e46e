"""Proximal Newton steps (Lee, Sun and Saunders, 2014) in compiled code, with splitting inside.

Each step passes over the rows a few times. The iterations on its quadratic model do not.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxreg.backend import Array, lane_max, lane_product
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem, composite, dense
from jaxreg.solvers.compact.resolvent import Resolvent, inverse_of, share_for
from jaxreg.solvers.semismooth import where_going
from jaxreg.solvers.splitting import relaxation

_FORCING = 0.03  # the share of the present error that a model's solution may keep
_MOST_INNER = 100  # iterations on one model
_SHORTEST = 1e-6


class Newton(NamedTuple):
    x: Array
    previous_x: Array
    value: Array
    taken: Array
    error: Array  # the last move, in the unit of the null objective's root
    moving: Array


def descend(problem: Problem, penalty: Penalty, x: Array, aim: Array, steps: Array) -> Newton:
    """Take at most `steps` iterations on the models, until a move is smaller than `aim`."""
    unit, stride = jnp.sqrt(2 * problem.null_objective), relaxation(penalty)

    def step(last: Newton) -> Newton:
        going, x = last.moving & (last.taken < steps), last.x
        resolvent = _resolvent(problem, penalty, x)
        proximal = functools.partial(composite.proximal, penalty, step=1 / resolvent.metric)
        # This move will be about as long as the square of the last.
        inner = jnp.maximum(aim, jnp.minimum(last.error, 0.3) ** 2 * _FORCING)
        budget = jnp.minimum(steps - last.taken, _MOST_INNER) * going
        neg_grad = -composite.gradient(problem, penalty, x)
        target, taken, _ = resolvent.descend(proximal, stride, x, neg_grad, inner * unit, budget)
        error = lane_max(abs(target - x) * jnp.sqrt(resolvent.metric / resolvent.share)) / unit
        moved, value = _search(problem, penalty, last, target)
        whole = (moved == target).all(axis=(2, 3), keepdims=True)
        moving = ~(whole & (inner <= aim) & (error * error < aim))
        return where_going(going, Newton(moved, x, value, last.taken + taken, error, moving), last)

    infinite = jnp.full(steps.shape, jnp.inf)
    start = Newton(x, x, _value(problem, penalty, x) + 0 * steps, 0 * steps, infinite, steps > 0)
    return jax.lax.while_loop(lambda last: (last.moving & (last.taken < steps)).any(), step, start)


def _resolvent(problem: Problem, penalty: Penalty, x: Array) -> Resolvent:
    m = x.shape[-2] * x.shape[-1]
    hessians = dense.loss_hessian(problem, x, 1).reshape(-1, m, m)
    least = 1e-8 * composite.metric(problem, penalty)
    diagonal = jnp.maximum(hessians.diagonal(axis1=1, axis2=2).reshape(x.shape), least)
    share = share_for(hessians, diagonal.reshape(-1, 1, m)).reshape(*x.shape[:2], 1, 1)
    own, intercept = composite.part(diagonal.mean(axis=2, keepdims=True))
    # No prox acts on the intercept, so its steps can be long.
    metric = share * composite.join(jnp.exp(penalty.block_mean(jnp.log(own))), 1e-2 * intercept)
    weights = (metric + 0 * x).reshape(-1, 1, m)
    inverse, weights = inverse_of(hessians + jnp.eye(m) * weights), relaxation(penalty) * weights

    def resolve(v: Array) -> Array:
        return lane_product(inverse, weights * v.reshape(-1, 1, m)).reshape(v.shape)

    return Resolvent(share, metric, resolve)


def _value(problem: Problem, penalty: Penalty, x: Array) -> Array:
    eta = problem.predict(*composite.part(x))
    return problem.loss.value(eta, problem.y, problem.weights) + penalty.value(x[..., :-1])


def _search(problem: Problem, penalty: Penalty, last: Newton, target: Array) -> tuple[Array, Array]:
    """The first point on the way back from `target` that is no worse, and its objective."""
    allowed = last.value + 1e-13 * (abs(last.value) + problem.null_objective)

    def trial(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        length = jnp.where(carry[2] <= allowed, carry[0], carry[0] / 2)
        x = jnp.where(length == 1, target, last.x + length * (target - last.x))
        return length, x, _value(problem, penalty, x)

    start = jnp.full_like(allowed, 2), target, jnp.full_like(allowed, jnp.nan)
    _, x, value = jax.lax.while_loop(
        lambda carry: (~(carry[2] <= allowed) & (carry[0] > _SHORTEST)).any(), trial, start
    )
    return jnp.where(value <= allowed, x, last.x), jnp.fmin(value, last.value)
