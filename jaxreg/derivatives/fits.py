"""The derivative rule, applied to penalized regression."""

import functools
from typing import Any

import jax
import numpy as np

from jaxreg.backend import Array, as_floats, in_dtype, namespace, stop_gradient
from jaxreg.derivatives.dense_solve import invert_densely
from jaxreg.derivatives.on_host import FixedPoint
from jaxreg.derivatives.support_solve import invert_batch_on_support, invert_on_support
from jaxreg.implicit import rule
from jaxreg.implicit.maps import LinearMap, change_in
from jaxreg.penalties import Penalty, lanes
from jaxreg.penalties.jacobian import Colouring, ProxJacobian
from jaxreg.problem import Problem, Status, composite
from jaxreg.problem.problem import bare
from jaxreg.solvers import auto
from jaxreg.solvers.compact.solver import Footprint, SemismoothNewton, entries_per_lam
from jaxreg.solvers.session import Session
from jaxreg.solvers.solution import Request, Solution
from jaxreg.tracing import eagerly, is_concrete
from jaxreg.tracing.modes import varying, varying_axes
from jaxreg.tracing.routine import Routine

_MAX_PROBE_ENTRIES = 2**24


def solve_differentiably(session: Session, request: Request) -> Solution:
    # JAX keeps these functions, so they must not hold the caller's tracers.
    session_for = session.detached()
    blank = request._replace(penalty=None, lams=None, start=None, loss=None)  # type: ignore[arg-type]

    def solve(parameters: Any) -> tuple[Any, Any]:
        problem, penalty, (lams, start) = parameters
        filled = blank._replace(penalty=penalty, lams=lams, start=start)
        solution = session_for(problem).solve(problem, filled)
        return solution[:2], solution.arrays[2:]

    def tangent(parameters: Any, fit: Any, report: Any, tangents: list[Array | None]) -> Any:
        problem, penalty, _ = parameters
        n_data, n_numbers = len(jax.tree.leaves(problem)), len(jax.tree.leaves(penalty))
        in_data, in_penalty = tangents[:n_data], tangents[n_data : n_data + n_numbers]
        session = session_for(problem)
        routine = _linear_solve(session, penalty, fit[0].shape[1])
        colouring = _colouring(penalty, fit[0]) if routine.in_jax or routine.in_numpy else None
        concrete = is_concrete((problem, penalty, fit))
        folds = blank.folds.indices(problem.n_folds)
        fixed_data = namespace(problem.y) is np and all(each is None for each in in_data)
        if colouring and concrete and fixed_data and routine.in_numpy:
            return _tangent_on_host(problem, penalty, in_penalty, fit, report[1], colouring, folds)
        n_colours = colouring.n_colours if colouring else 0
        both = (session.placed(problem), in_dtype(penalty, fit[0].dtype))
        grams = session.kept_grams(routine.most_sharing) if routine.in_jax else None
        return _tangent(
            both, in_data + in_penalty, fit, report[1], colouring, n_colours, folds, routine, grams
        )

    guidance = stop_gradient((request.lams, request.start))
    parameters = (session.problem.with_loss(request.loss), request.penalty, guidance)
    fit, report = rule.with_derivative(solve, tangent, parameters)
    return Solution(*fit, *report)._replace(loss=request.loss)


def _linear_solve(session: Session, penalty: Penalty, n_lams: int) -> Routine:
    """The factorizations that suit the problem, if any does."""
    problem, routine = session.problem, Routine()
    if session.can_use_numpy(penalty):
        sharing = auto.most_sharing(problem, penalty, n_lams)
        routine = Routine(None, invert_on_support, invert_batch_on_support, most_sharing=sharing)
    if session.uses_queue(penalty) or not SemismoothNewton().supports(problem, penalty):
        return routine
    if session.compiled_solver(penalty):
        routine = Routine()
    entries = n_lams * entries_per_lam(problem, penalty)
    return routine._replace(in_jax=invert_densely, entries=Footprint(entries, entries))


def _with_constant_columns(problem: Problem) -> Problem:
    """Solvers leave such a column out, but a change in X or in the weights would bring it in.

    A mean of exactly 0 marks those that the shift made exactly 0, which add no rounding error. A
    standardized fit has no derivative there, since the column's scale is 0.
    """
    if problem.standardize:
        return problem
    return problem.with_design(problem.design.with_constant_columns(problem.design.mean == 0))


def _colouring(penalty: Penalty, coef: Array) -> Colouring | None:
    """None if the prox's Jacobian cannot be factorized."""
    if not composite.has_one_prox(penalty):
        return None
    colouring = Colouring.of(penalty, coef.shape, intercept=True)
    return colouring if (colouring.n_colours - 1) * coef.size <= _MAX_PROBE_ENTRIES else None


@functools.partial(jax.jit, static_argnums=(5, 6, 7))
def _tangent(
    parameters: tuple[Problem, Penalty],
    tangents: list[Array | None],
    fit: tuple[Array, Array],
    status: Array,
    colouring: Colouring | None,
    n_colours: int,
    folds: tuple[int, int, int],
    routine: Routine,
    grams: Array | None,
) -> tuple[Array, Array]:
    def chosen(parameters: tuple[Problem, Penalty]) -> tuple[Problem, Penalty]:
        problem = _with_constant_columns(parameters[0].select(slice(*folds)))
        return problem, lanes.select(parameters[1], slice(*folds))

    # Under `shard_map`, JAX's linear solve needs all that it closes over to vary alike.
    given = parameters, tangents, colouring, grams
    parameters, tangents, colouring, grams = varying(given, varying_axes(fit))
    problem, penalty = chosen(parameters)
    x = composite.join(*fit)
    metric = stop_gradient(composite.metric(problem, penalty))
    step = rule.fixed_point_step(metric, penalty.structure.convex, metric.dtype)

    def gradient(parameters: Any, x: Array) -> Array:
        return composite.gradient(*chosen(parameters), x)

    def proximals(parameters: Any, step: Array) -> list[LinearMap]:
        pieces = composite.nonsmooth_part(chosen(parameters)[1]).pieces
        return [functools.partial(composite.proximal, piece, step=step) for piece in pieces]

    def factorized(system: rule.Linearization) -> LinearMap:
        assert colouring is not None
        jacobian = ProxJacobian.probed(system.prox, x, colouring, n_colours)
        kept = None if grams is None else grams[slice(*folds)]
        arguments = stop_gradient((bare(problem), kept, x, step, jacobian))
        return lambda right: routine(jax.ShapeDtypeStruct(x.shape, x.dtype), *arguments, right)

    invert = factorized if colouring else rule.invert_iteratively
    dx = rule.solution_tangent(gradient, proximals, x, step, parameters, tangents, invert)
    return composite.part(rule.unless_failed(dx, status == Status.CONVERGED))


def _tangent_on_host(
    problem: Problem,
    penalty: Penalty,
    tangents: list[Array | None],
    fit: tuple[Array, Array],
    status: Array,
    colouring: Colouring,
    folds: tuple[int, int, int],
) -> tuple[Array, Array]:
    """The same rule for a first derivative in the penalty outside `jit`. X stays in NumPy."""
    dtype, status = fit[0].dtype, np.asarray(status)
    penalty, (coef, intercept) = as_floats(penalty, np, dtype), as_floats(fit, np, float)
    fixed = FixedPoint(problem.select(slice(*folds)), penalty, coef, intercept, dtype)
    point, step = fixed.point.astype(dtype), fixed.step.astype(dtype)
    with eagerly():  # a caller's jit would otherwise stage even this concrete call
        own = Colouring(colouring.colours[:, :-1], None)
        responses = _prox_responses(penalty, point, step, own, colouring.n_colours, folds)
    inverse = fixed.linearize(ProxJacobian(responses, *colouring), status == Status.CONVERGED)
    return _part(inverse(_prox_change(penalty, tangents, point, step, folds)))


_part = jax.jit(composite.part)


@functools.partial(jax.jit, static_argnums=(4, 5))
def _prox_responses(
    penalty: Penalty, point: Array, step: Array, colouring: Colouring, n_colours: int, folds: Any
) -> Array:
    _, prox = jax.linearize(lanes.select(penalty, slice(*folds)).proximal_map(step), point)
    return ProxJacobian.probed(prox, point, colouring, n_colours).responses


@functools.partial(jax.jit, static_argnums=4)
def _prox_change(penalty: Penalty, tangents: Any, point: Array, step: Array, folds: Any) -> Array:
    def prox(penalty: Penalty) -> Array:
        return lanes.select(penalty, slice(*folds)).proximal_map(step)(point)

    return change_in(prox, penalty, tangents)
