"""ISTA and FISTA for any smooth function and any prox, over many lanes at once.

Points have shape (..., a, b), where the leading axes are lanes. Each lane has its own step size
and momentum. A lane whose step proves too long halves it and tries again on the next iteration,
so backtracking needs no inner loop and every iteration is the same batched work.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax

from jaxreg.backend import Array, lane_sum, namespace, while_loop

CHECK_EVERY = 10


class Composite(NamedTuple):
    """A smooth function plus a penalty, as first-order solvers see them."""

    gradient: Callable[[Array], Array]  # not finite outside the function's domain
    proximals: tuple[Callable[[Array, Array], Array], ...]  # (point, step), one for each piece
    metric: Array  # a guess at the diagonal of the Hessian
    longest_step: float  # as a multiple of 1 / metric
    affine: bool = False  # whether `gradient` is, so that it can be extrapolated


class Backward(NamedTuple):
    """The outcome of a proximal step, which for a split penalty is inexact."""

    point: Array
    reported: Array  # the point as the caller should see it
    memory: Array = None  # starts the next step
    error: Array = None  # how far each entry may be from the exact prox


class _State(NamedTuple):
    x: Array  # as reported
    memory: Array
    point: Array
    gradient: Array
    previous_x: Array
    previous_gradient: Array
    residual: Array  # a subgradient of the whole objective at x
    momentum: Array
    step: Array


def proximal_gradient(
    objective: Composite,
    start: Array,
    finished: Callable[[Array, Array], Array],
    max_iter: Array,
    accelerate: bool,
) -> tuple[Array, Array, Array]:
    """Iterate until ``finished(x, residual)``; return x, the residual and the iteration counts."""
    (proximal,) = objective.proximals

    def backward(v: Array, step: Array, memory: None) -> Backward:
        point = proximal(v, step)
        return Backward(point, point)

    return forward_backward(objective, backward, None, start, finished, max_iter, accelerate)


def forward_backward(
    objective: Composite,
    backward: Callable[[Array, Array, Array], Backward],
    memory: Array,
    start: Array,
    finished: Callable[[Array, Array], Array],
    max_iter: Array,
    accelerate: bool,
) -> tuple[Array, Array, Array]:
    """Alternate gradient steps with ``backward(point, step, memory)``."""
    xp, metric = namespace(start), objective.metric
    eps = xp.finfo(start.dtype).eps

    def advance(state: _State) -> _State:
        momentum = (1 + xp.sqrt(1 + 4 * state.momentum**2)) / 2
        y, y_gradient = state.point, state.gradient
        if accelerate:
            weight = (state.momentum - 1) / momentum
            y = y + weight * (y - state.previous_x)
            if objective.affine:
                y_gradient = y_gradient + weight * (y_gradient - state.previous_gradient)
            else:
                y_gradient = objective.gradient(y)
        step = state.step / metric
        x, reported, memory, error = backward(y - step * y_gradient, step, state.memory)
        gradient, move = objective.gradient(x), x - y

        # Gradients, unlike values, still show the curvature when moves are near rounding error.
        curvature = lane_sum((gradient - y_gradient) * move)
        allowed = lane_sum(move * move / step)
        negligible = allowed <= (4 * eps) ** 2 * lane_sum(x * x / step)
        finite = xp.isfinite(curvature)
        accepted = finite & ((curvature <= 0.9 * allowed) | negligible)
        growth = xp.where((curvature < 0.5 * allowed) & ~negligible, 1.05, 1.0)
        restart = lane_sum(move * (x - state.point) / step) < 0  # the momentum points uphill
        residual = gradient - y_gradient - move / step
        if error is not None:  # momentum would amplify a prox's error that rivals the progress
            restart |= lane_sum(error * error / step) > lane_sum((x - state.point) ** 2 / step)
            residual = abs(residual) + error / step
        taken = _State(
            reported,
            memory,
            x,
            gradient,
            state.point,
            state.gradient,
            residual,
            xp.where(restart, 1, momentum),
            xp.minimum(state.step * growth, objective.longest_step).astype(x.dtype),
        )
        refused = state._replace(momentum=xp.where(finite, state.momentum, 1), step=state.step / 2)
        return where(accepted, taken, refused)

    gradient, ones = objective.gradient(start), xp.ones_like(lane_sum(start))
    unknown = xp.full_like(start, xp.inf)
    state = _State(start, memory, start, gradient, start, gradient, unknown, ones, ones)
    state, n_iter = iterate(advance, state, finished, max_iter)
    return state.x, state.residual, n_iter


def iterate(
    advance: Callable, state: Array, finished: Callable[[Array, Array], Array], max_iter: Array
) -> tuple[Array, Array]:
    """Apply `advance` to a state with fields `x` and `residual`, freezing lanes as they finish."""
    xp = namespace(state.x)

    def burst(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        state, count, n_iter, done = carry
        stop = xp.minimum(count + CHECK_EVERY, max_iter)
        _, advanced = while_loop(
            xp, lambda c: c[0] < stop, lambda c: (c[0] + 1, advance(c[1])), (count, state)
        )
        state = where(done, state, advanced)
        return state, stop, xp.where(done, n_iter, stop), done | finished(state.x, state.residual)

    done = finished(state.x, state.residual)
    carry = (state, 0 * xp.asarray(max_iter), 0 * max_iter + xp.zeros(done.shape, "int32"), done)
    state, _, n_iter, _ = while_loop(xp, lambda c: (c[1] < max_iter) & ~c[3].all(), burst, carry)
    return state, n_iter


def where(condition: Array, chosen: Array, otherwise: Array) -> Array:
    xp = namespace(condition)
    return jax.tree.map(lambda a, b: xp.where(condition, a, b), chosen, otherwise)
