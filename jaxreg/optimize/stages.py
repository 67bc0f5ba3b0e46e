"""Proximal gradient descent in stages, each in the metric that the function has at its start."""

import functools
from typing import NamedTuple

import jax.numpy as jnp

from jaxreg.backend import Array
from jaxreg.optimize import scaling
from jaxreg.optimize.stopping import Tests
from jaxreg.problem import Status
from jaxreg.problem.task import Task, as_row
from jaxreg.solvers.first_order.proximal_gradient import (
    CHECK_EVERY,
    Composite,
    Iteration,
    State,
    where,
)
from jaxreg.tracing.closures import Detached
from jaxreg.tracing.modes import loop, repeat

_FIRST_STAGE = 50  # iterations; each later stage is as long as all before it


class Report(NamedTuple):
    status: Array
    n_iter: Array
    metric: Array  # of the function near the answer
    history: Array | None


class _Progress(NamedTuple):
    state: State
    metric: Array  # of the steps
    latest: Array  # the function's metric at the latest look
    condition: Array  # along the latest long move
    drifting: Array  # in the second half of the latest stage
    n_iter: Array
    accepted: Array  # whether the residual is within tolerance
    done: Array
    history: Array


def descend(
    fun: Detached,
    accelerate: bool,
    length: int,
    task: Task,
    step_size: Array | None,
    tol: Array,
    max_iter: Array,
) -> tuple[Array, Report]:
    """`length` is that of the history to keep. A `step_size` takes the metric's place."""
    gradient, start = functools.partial(task.gradient, fun), as_row(task.x0)
    tests = Tests(start, gradient(start), tol)
    valid = jnp.isfinite(tests.first).all() & task.is_valid()

    def iteration(metric: Array) -> Iteration:
        longest = 1e12 if task.convex and step_size is None else 1.0
        return Iteration(Composite(gradient, task.proximals(), metric, longest), accelerate)

    def stage(progress: _Progress) -> _Progress:
        """Look at the function, and then go on unless the look confirms the answer."""
        state, metric, latest, condition, drifting, n_iter, was_accepted, _, history = progress
        latest = scaling.equilibrate(gradient, state.x, latest)
        accepted, fine = tests.is_small(state, latest)
        n_probes = scaling.PROBES * accepted
        misled = accepted & ~tests.is_plausible(gradient, task.evened, state, metric, n_probes)
        accepted, fine = accepted & ~misled & (fine | ~drifting), fine & ~misled
        # Noise in the gradient can put the finer aim out of reach, so it gets only one more stage.
        done = fine | (accepted & was_accepted) | (n_iter >= max_iter)

        wanted = task.evened(scaling.without_noise(latest))
        wanted = wanted if step_size is None else metric
        anew = scaling.differ(wanted, metric) & ~done
        metric, one = jnp.where(anew, wanted, metric), jnp.ones_like(state.step)
        state = where(anew, state._replace(momentum=one, step=one), state)
        stop = jnp.minimum(n_iter + jnp.maximum(n_iter, _FIRST_STAGE), max_iter)

        def advance(count: Array, state: State, history: Array) -> tuple[State, Array]:
            state = iteration(metric).advance(state)
            if length:
                x = task.tree(iteration(metric).answer(state))
                history = history.at[count].set(task.value(fun, x, smooth_only=False))
            return state, history

        def burst(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            state, count, _, halfway, history = carry
            halfway = where(2 * count <= n_iter + stop, state, halfway)
            steps = jnp.minimum(CHECK_EVERY, stop - count)
            state, history = repeat(steps, lambda i, c: advance(count + i, *c), (state, history))
            return (
                state,
                count + steps,
                tests.is_small(state, latest)[1] & ~misled,
                halfway,
                history,
            )

        carry = (state, n_iter, done, state, history)
        end, count, _, halfway, history = loop(lambda c: (c[1] < stop) & ~c[2], burst, carry)
        condition = tests.condition(end, state, metric, condition)
        drifting = tests.is_drifting(end, halfway, metric)
        return _Progress(end, metric, latest, condition, drifting, count, accepted, done, history)

    ones = jnp.ones_like(start)
    state, zero = iteration(ones).begin(start), jnp.zeros((), start.dtype)
    metric = ones if step_size is None else (ones / step_size).astype(start.dtype)
    history = jnp.zeros(length, start.dtype)
    progress = _Progress(state, metric, ones, zero, False, 0 * max_iter, False, ~valid, history)
    end = loop(lambda progress: ~progress.done, stage, progress)
    converged = end.accepted & tests.is_resolved(end.state, end.metric, end.condition)
    status = jnp.where(converged, Status.CONVERGED, Status.UNFINISHED)
    kept = end.history[jnp.minimum(jnp.arange(length), end.n_iter - 1)] if length else None
    metric = end.metric if step_size is None else task.evened(end.latest)
    report = Report(jnp.where(valid, status, Status.INVALID), end.n_iter, metric, kept)
    return iteration(end.metric).answer(end.state), report
