"""Proximal gradient descent in stages, each in the metric that the function has at its start."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxreg.backend import Array
from jaxreg.closures import Detached
from jaxreg.optimize import scaling
from jaxreg.optimize.task import Task, as_row
from jaxreg.problem import Status
from jaxreg.solvers.proximal_gradient import CHECK_EVERY, Composite, Descent, State, where

_FIRST_STAGE = 50  # iterations; each later stage is as long as all before it


class Report(NamedTuple):
    status: Array
    n_iter: Array
    metric: Array  # that the last steps used


class _Progress(NamedTuple):
    state: State
    metric: Array  # of the steps
    latest: Array  # the function's metric at the latest look
    n_iter: Array
    accepted: Array  # whether the residual is within tolerance
    done: Array


def descend(
    fun: Detached, accelerate: bool, task: Task, tol: Array, max_iter: Array
) -> tuple[Array, Report]:
    gradient, start = functools.partial(task.gradient, fun), as_row(task.x0)
    eps, first = jnp.finfo(start.dtype).eps, gradient(start)
    valid = jnp.isfinite(first).all() & task.is_valid()

    def descent(metric: Array) -> Descent:
        longest = 1e12 if task.convex else 1.0
        return Descent(Composite(gradient, task.proximals(), metric, longest), accelerate)

    def judge(state: State, metric: Array) -> tuple[Array, Array]:
        """Whether the residual is small beside the whole problem, and beside each coordinate."""
        root, norm = jnp.sqrt(metric), scaling.norm
        residual, sizes = abs(state.residual) / root, scaling.extents(state.x, state.image, metric)
        # The first gradient is no guide if the start was far away, so the local scale caps it.
        local = norm(sizes) + eps**0.5 * norm(start * root)
        scale = jnp.minimum(jnp.maximum(norm(first / root), norm(state.image / root)), local)
        rounding = 4 * eps * local * (tol > 0)
        own = 100 * tol * jnp.maximum(sizes, scaling.typical(sizes))
        overall = norm(residual) <= tol * scale + rounding
        return overall, overall & (residual <= own + rounding).all()

    def is_plausible(state: State, metric: Array, n_probes: Array) -> Array:
        """Whether a slight relative change of x could account for the residual.

        This is coarse, but needs no metric, which a sharply curved function can mislead.
        """
        share = 100 * eps
        moves = share * (abs(state.x) + eps**0.5 * abs(start))
        reach = scaling.response(gradient, state.x, state.image, moves, n_probes) / share
        slight = jnp.sqrt(jnp.maximum(tol, eps))
        # A step that is lost in rounding leaves no residual, whatever the gradient.
        unseen = jnp.minimum(abs(state.image), eps * abs(state.x) * metric / state.step)
        return ~(
            abs(state.residual) + unseen > slight * task.evened(reach + abs(state.image))
        ).any()

    def stage(progress: _Progress) -> _Progress:
        """Look at the function, and then go on unless the look confirms the answer."""
        state, metric, latest, n_iter, was_accepted, _ = progress
        latest = scaling.equilibrate(gradient, state.x, latest)
        accepted, fine = judge(state, latest)
        misled = accepted & ~is_plausible(state, metric, scaling.PROBES * accepted)
        accepted, fine = accepted & ~misled, fine & ~misled
        # Noise in the gradient can put the finer aim out of reach, so it gets only one more stage.
        done = fine | (accepted & was_accepted) | (n_iter >= max_iter)

        wanted = task.evened(scaling.without_noise(latest))
        anew = scaling.differ(wanted, metric) & ~done
        metric, one = jnp.where(anew, wanted, metric), jnp.ones_like(state.step)
        state = where(anew, state._replace(momentum=one, step=one), state)
        stop = jnp.minimum(n_iter + jnp.maximum(n_iter, _FIRST_STAGE), max_iter)

        def burst(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            state, count, _ = carry
            end = jnp.minimum(count + CHECK_EVERY, stop)
            state = jax.lax.fori_loop(count, end, lambda _, s: descent(metric).advance(s), state)
            return state, end, judge(state, latest)[1] & ~misled

        carry = jax.lax.while_loop(lambda c: (c[1] < stop) & ~c[2], burst, (state, n_iter, done))
        return _Progress(carry[0], metric, latest, carry[1], accepted, done)

    ones = jnp.ones_like(start)
    progress = _Progress(descent(ones).begin(start), ones, ones, 0 * max_iter, False, ~valid)
    end = jax.lax.while_loop(lambda progress: ~progress.done, stage, progress)
    status = jnp.where(end.accepted, Status.CONVERGED, Status.UNFINISHED)
    report = Report(jnp.where(valid, status, Status.INVALID), end.n_iter, end.metric)
    return descent(end.metric).answer(end.state), report
