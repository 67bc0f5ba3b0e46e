"""The semismooth Newton augmented Lagrangian method (Li, Sun and Toh, 2018), in its primal form.

For a smooth f plus pieces g_k, and with a multiplier u_k for each piece, the function

    f(x) + sum_k min_z [ g_k(z) + u_k . (x - z) + ||x - z||^2 / (2 t) ]

is smooth and convex. Its gradient is ``grad f + sum_k w_k``, where ``w_k = (v_k - prox(v_k)) / t``
at ``v_k = x + t u_k``, and JAX differentiates that for its Hessian. Newton steps minimize it. Then
each u_k becomes w_k and t shrinks, until x and the proxes agree. It needs nothing of a penalty but
its prox, and correlation between columns does not slow it.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxreg.backend import Array, lane_max, lane_sum
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem, composite, dense
from jaxreg.solvers.collinear import CANCELLING
from jaxreg.solvers.first_order.proximal_gradient import Composite, State, where

_MAX_STEPS = 100
_MAX_TRIALS = 30
# t is a multiple of 1 / metric. A large one rounds off kinks, and a small one converges faster.
_FIRST_T, _SHRINKING = 3e-3, 5.0
_CONVEX_T, _NONCONVEX_T = (1e-10, 30.0), (1e-4, 1e-2)
_LEAST_DAMPING = 1e-14


class _Point(NamedTuple):
    gradient: Array
    subgradients: Array  # the w_k, stacked on a first axis
    copies: Array  # the proxes' results, stacked likewise


class Progress(NamedTuple):
    x: Array
    at_x: _Point
    multipliers: Array
    t: Array
    change: Array  # the last factor that t was multiplied by
    caution: Array  # multiplies the damping, after factorizations have failed
    move: Array  # the last step
    error: Array
    pivot: Array  # the last factorization's smallest, over the Hessian's usual diagonal
    idle: Array  # steps since the error last halved, once it is near rounding
    n_steps: Array
    going: Array


class Lagrangian:
    def __init__(self, problem: Problem, penalty: Penalty, objective: Composite) -> None:
        self._problem, self._penalty, self._objective = problem, penalty, objective
        self._systems = dense.n_systems(problem, penalty)
        self._diagonal = composite.join(
            composite.diagonal(problem, penalty), objective.metric[..., -1:]
        )
        # Coefficients times this, and gradients over it, are in the unit of the null objective.
        self._size, self._unit = jnp.sqrt(self._diagonal), jnp.sqrt(2 * problem.null_objective)

    def minimize(self, state: State, goal: Array, most_steps: Array) -> Progress:
        """Go on from a first-order `state`, in the lanes that are allowed any steps."""
        x, ones = state.x, jnp.ones(most_steps.shape)
        pull = -self._objective.gradient(x)
        shares = [pull / len(state.duals) - dual for dual in state.duals]
        multipliers = jnp.stack([*shares, pull - sum(shares)])
        most_steps, zero = jnp.minimum(most_steps, _MAX_STEPS), jnp.zeros_like(most_steps)
        here = _Point(pull, multipliers, x + 0 * multipliers)
        start = Progress(
            x,
            here,
            multipliers,
            _FIRST_T * ones,
            ones,
            ones,
            0 * x,
            jnp.inf * ones,
            ones,
            zero,
            zero,
            most_steps > 0,
        )

        def step(last: Progress) -> Progress:
            new = self._step(last, goal)
            new = new._replace(going=new.going & (new.n_steps < most_steps))
            return where_going(last.going, new, last)

        return jax.lax.while_loop(lambda progress: progress.going.any(), step, start)

    def _step(self, last: Progress, goal: Array) -> Progress:
        x, multipliers, t = last.x, last.multipliers, last.t
        at = functools.partial(self._evaluate, multipliers=multipliers, t=t)
        gradient = at(x).gradient
        direction, pivot = self._direction(last, gradient)
        failed = ~jnp.isfinite(lane_sum(direction))
        direction = jnp.where(failed, 0, direction)
        length, there = _search(
            at, x, direction, lane_sum(gradient * direction), last.at_x, last.going
        )
        x = x + length * direction

        imbalance = lane_max(abs(there.gradient) / self._size) / self._unit
        apart = lane_max(abs(there.copies - x).max(axis=0) * self._size) / self._unit
        error = jnp.maximum(imbalance, apart)
        effects = abs(x) * self._size / self._unit
        rounding = jnp.finfo(x.dtype).eps * (1 + lane_sum(effects))
        idle = jnp.where(error < last.error / 2, 0, last.idle + (error < 1e4 * rounding))
        solved = imbalance <= 0.1 * apart / t
        # Each success in a row shrinks t by more, since the support has then been found.
        shrinking = jnp.clip(last.change**2, 1e-3, 1 / _SHRINKING)
        change = jnp.where(
            length < 1, jnp.minimum(length**-0.5, 10), jnp.where(solved, shrinking, 1)
        )
        return Progress(
            x,
            there,
            jnp.where(solved, there.subgradients, multipliers),
            jnp.clip(t * change, *(_CONVEX_T if self._penalty.structure.convex else _NONCONVEX_T)),
            change,
            jnp.where(failed, 1e3 * last.caution, jnp.maximum(last.caution / 4, 1)),
            length * direction,
            error,
            pivot,
            idle,
            last.n_steps + 1,
            # Effects that cancel call for steps without damping, whose pivots show collinearity.
            ((error > goal + rounding) | (lane_max(effects) > CANCELLING)) & (idle < 2),
        )

    def _subgradients(self, x: Array, multipliers: Array, t: Array) -> tuple[Array, Array]:
        step = t / self._objective.metric
        points = x + step * multipliers
        copies = self._proxes(points, step)
        return (points - copies) / step, copies

    def _proxes(self, points: Array, step: Array) -> Array:
        pairs = zip(self._objective.proximals, points, strict=True)
        return jnp.stack([proximal(point, step) for proximal, point in pairs])

    def _evaluate(self, x: Array, multipliers: Array, t: Array) -> _Point:
        subgradients, copies = self._subgradients(x, multipliers, t)
        if self._penalty.structure.convex:
            # Dividing by a tiny t has magnified the rounding. A prox at the usual step removes it.
            step = 1 / self._objective.metric
            points = copies + step * subgradients
            subgradients = (points - self._proxes(points, step)) / step
        return _Point(self._objective.gradient(x) + subgradients.sum(axis=0), subgradients, copies)

    def _direction(self, last: Progress, gradient: Array) -> tuple[Array, Array]:
        """Damped as by Levenberg and Marquardt, since a wide problem's Hessian is singular."""
        x, systems = last.x, self._systems
        size = lane_max(abs(gradient) / self._size) / self._unit
        size *= (size > 1e-7) | (lane_max(abs(x) * self._size) < CANCELLING * self._unit)
        damping = last.caution * jnp.clip(1e-2 * size, _LEAST_DAMPING, 1e-3) * self._diagonal

        def forces(x: Array) -> Array:
            smooth = composite.smooth_gradient(self._penalty, composite.part(x)[0])
            total = self._subgradients(x, last.multipliers, last.t)[0].sum(axis=0) + damping * x
            return total + composite.join(smooth + 0 * x[..., :-1], 0.0)

        entrywise = self._penalty.structure.coupling == "entry"
        stiffness = dense.matrix_of(jax.linearize(forces, x)[1], x, systems, entrywise)
        hessian = dense.loss_hessian(self._problem, x, systems) + stiffness
        lower = jax.lax.linalg.cholesky(hessian, symmetrize_input=False)
        solved = jax.scipy.linalg.cho_solve((lower, True), dense.as_systems(gradient, systems))
        pivots = jnp.diagonal(lower, axis1=-2, axis2=-1).reshape(x.shape) / self._size
        return -solved.reshape(x.shape), pivots.min(axis=(-2, -1), keepdims=True) ** 2


def where_going(going: Array, new: Any, old: Any) -> Any:
    """For a loop's body. A lone lane is always going there, which spares compiling the choice."""
    return new if going.size == 1 else where(going, new, old)


def _search(
    at: Callable[[Array], _Point],
    x: Array,
    direction: Array,
    slope: Array,
    like: _Point,
    running: Array,
) -> tuple[Array, _Point]:
    """The whole step, or nearly the minimum along it, by the secant method on the slope.

    A minimum is often inside the narrow bend where a coefficient reaches zero, and only from there
    does the next Hessian see that bend. Slopes, unlike values, stay accurate near the solution.
    """

    def trial(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        count, going, length, point, low, high = carry
        (left, falling), (right, rising) = low, high
        share = jnp.clip(jnp.nan_to_num(falling / (falling - rising)), 0.1, 0.9)
        tried = jnp.where(count == 0, 1, left + share * (right - left))
        tried = jnp.where(count == _MAX_TRIALS, left, tried)
        there = at(x + tried * direction)
        found = lane_sum(there.gradient * direction)
        good = (found <= -0.1 * slope) & ((found >= 0.1 * slope) | (count == 0))
        low, high = where(found < 0, ((tried, found), high), (low, (tried, found)))
        length, point = where_going(going, (tried, there), (length, point))
        return count + 1, going & ~good & (count < _MAX_TRIALS), length, point, low, high

    zero = jnp.zeros_like(slope)
    start = (0, running, zero, like, (zero, slope), (zero + 1, zero + jnp.inf))
    return jax.lax.while_loop(lambda carry: carry[1].any(), trial, start)[2:4]
