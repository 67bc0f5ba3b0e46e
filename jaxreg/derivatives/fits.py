"""The derivative rule, applied to penalized regression."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, as_floats, in_dtype, is_concrete, namespace, stop_gradient
from jaxreg.derivatives import implicit
from jaxreg.derivatives.host_linear import HostLinear
from jaxreg.derivatives.split_sums import split_tangent
from jaxreg.derivatives.support_solve import ProxJacobian, SupportSystem, probes
from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Problem, Status, composite
from jaxreg.solvers.callback import on_host
from jaxreg.solvers.plans import Solver
from jaxreg.solvers.solution import Request, Solution

_MAX_PROBE_ENTRIES = 2**24


def solve_differentiably(solver: Solver, request: Request) -> Solution:
    def solve(parameters: Any) -> tuple[Any, Any]:
        problem, penalty, (lams, start) = parameters
        solution = solver.solve(problem, request._replace(penalty=penalty, lams=lams, start=start))
        return solution[:2], solution[2:-1]

    def tangent(parameters: Any, fit: Any, report: Any, tangents: list[Array | None]) -> Any:
        problem, penalty, _ = parameters
        n_data, n_numbers = len(jax.tree.leaves(problem)), len(jax.tree.leaves(penalty))
        in_data, in_penalty = tangents[:n_data], tangents[n_data : n_data + n_numbers]
        colouring = _colouring(penalty, fit[0]) if solver.can_use_host(penalty) else None
        concrete = is_concrete((problem, penalty, fit))
        folds = request.folds.indices(problem.n_folds)
        if colouring and concrete and namespace(problem.y) is np:
            return _tangent_on_host(problem, penalty, in_penalty, fit, report[1], colouring, folds)
        n_colours = int(colouring[0].max()) + 1 if colouring else 0
        both = (solver.compiled.placed(problem), in_dtype(penalty, fit[0].dtype))
        return _tangent(both, in_data + in_penalty, fit, report[1], colouring, n_colours, folds)

    guidance = stop_gradient((request.lams, request.start))
    parameters = (solver.problem, request.penalty, guidance)
    fit, report = implicit.with_derivative(solve, tangent, parameters)
    return Solution(*fit, *report)


def fixed_point_step(metric: Array, convex: bool) -> Array:
    """A nonconvex solution is a fixed point only for steps as short as the solver's."""
    return (1 if convex else float(jnp.finfo(metric.dtype).eps) ** 0.2) / metric


def unless_failed(tangent: Array, status: Array) -> Array:
    """Away from a solution the rule does not hold, and must not look as if it did."""
    factor = namespace(tangent).where(status == Status.CONVERGED, 1, np.nan)
    return tangent * factor[..., None, None].astype(tangent.dtype)


def _with_constant_columns(problem: Problem) -> Problem:
    """Solvers leave such a column out, but a change in X or in the weights would bring it in.

    A mean of exactly 0 marks those that the shift made exactly 0, which add no rounding error. A
    standardized fit has no derivative there, since the column's scale is 0.
    """
    if problem.standardize:
        return problem
    return problem.with_design(problem.design.with_constant_columns(problem.design.mean == 0))


def _colouring(penalty: Penalty, coef: Array) -> tuple[np.ndarray, np.ndarray] | None:
    """Colours and blocks that reveal the prox's Jacobian, if factorizing is possible."""
    if any(term.smooth for term in penalty.terms) or len(penalty.pieces) > 1:
        return None
    blocks = np.concatenate([penalty.blocks(coef.shape[-1]), [-1]])
    colours = probes(blocks, coef.shape[-2], penalty.coupling == "entry")
    return (colours, blocks) if colours.max() * coef.size <= _MAX_PROBE_ENTRIES else None


def _responses(prox: implicit.LinearMap, like: Array, colours: Array, n_colours: int) -> Array:
    def respond(colour: Array) -> Array:
        return prox(jnp.broadcast_to(colours == colour, like.shape).astype(like.dtype))

    return jax.vmap(respond)(jnp.arange(n_colours))


@functools.partial(jax.jit, static_argnums=(5, 6))
def _tangent(
    parameters: tuple[Problem, Penalty],
    tangents: list[Array | None],
    fit: tuple[Array, Array],
    status: Array,
    colouring: tuple[Array, Array] | None,
    n_colours: int,
    folds: tuple[int, int, int],
) -> tuple[Array, Array]:
    def chosen(parameters: tuple[Problem, Penalty]) -> tuple[Problem, Penalty]:
        problem = _with_constant_columns(parameters[0].select(slice(*folds)))
        return problem, lanes.select(parameters[1], slice(*folds))

    problem, penalty = chosen(parameters)
    x = composite.join(*fit)
    step = fixed_point_step(stop_gradient(composite.metric(problem, penalty)), penalty.convex)

    def gradient(parameters: Any, x: Array) -> Array:
        return composite.gradient(*chosen(parameters), x)

    def proximals(parameters: Any, step: Array) -> list[implicit.LinearMap]:
        pieces = composite.rough_part(chosen(parameters)[1]).pieces
        return [functools.partial(composite.proximal, piece, step=step) for piece in pieces]

    def factorized(system: implicit.Linearization, right: Array) -> Array:
        assert colouring is not None
        jacobian = ProxJacobian(_responses(system.prox, x, colouring[0], n_colours), *colouring)
        arguments = stop_gradient((problem, problem.predict(*fit), step, jacobian))
        result = jax.ShapeDtypeStruct(x.shape, x.dtype)
        return on_host(lambda a, r: SupportSystem(*a).invert(r), result, arguments, right)

    if len(proximals(parameters, step)) > 1:
        dx = split_tangent(gradient, proximals, x, step, parameters, tangents)
    else:
        invert = factorized if colouring else implicit.invert_iteratively
        dx = implicit.solution_tangent(
            gradient, lambda p, v: proximals(p, step)[0](v), x, step, parameters, tangents, invert
        )
    return composite.part(unless_failed(dx, status))


def _tangent_on_host(
    problem: Problem,
    penalty: Penalty,
    tangents: list[Array | None],
    fit: tuple[Array, Array],
    status: Array,
    colouring: tuple[np.ndarray, np.ndarray],
    folds: tuple[int, int, int],
) -> tuple[Array, Array]:
    """The same rule for a first derivative in the penalty outside `jit`. X stays in NumPy."""
    dtype, status = fit[0].dtype, np.asarray(status)
    problem = problem.select(slice(*folds))
    coef, intercept = as_floats(fit, np, float)
    eta = problem.predict(coef, intercept)
    rows = problem.weights * problem.loss.derivative(eta, problem.y, problem.weights)
    pull = -problem.design.transpose_dot(rows)

    penalty = as_floats(penalty, np, dtype)
    step = np.exp(penalty.block_mean(np.log(problem.curvature))).astype(dtype)
    step = fixed_point_step(step, penalty.convex)
    point = (coef + step * pull).astype(dtype)
    colours, blocks = colouring
    direct = _prox_change(penalty, tangents, point, step, folds)
    with jax.core.eval_context():  # a caller's jit would otherwise stage even this concrete call
        n_colours = int(colours.max()) + 1
        responses = _prox_responses(penalty, point, step, colours[:, :-1], n_colours, folds)

    def with_intercept(array: Array, value: Array) -> np.ndarray:
        last = np.broadcast_to(value, (*array.shape[:-1], 1)).astype(array.dtype)
        return np.concatenate([np.asarray(array), last], axis=-1)

    own_colour = np.arange(len(responses)).reshape(-1, 1, 1, 1, 1) == colours[:, -1:]
    jacobian = ProxJacobian(with_intercept(responses, own_colour), colours, blocks)
    step = with_intercept(step, 1 / problem.null_curvature if problem.intercept_moves else 1)
    system, root = SupportSystem(problem, eta, step, jacobian), np.sqrt(step.astype(float))
    forward, transposed = implicit.inverse_maps(system.hessian, system.invert)
    inverse = HostLinear(
        lambda r: unless_failed(root * forward(with_intercept(r, 0) / root), status),
        lambda c: unless_failed(transposed(root * c) / root, status)[..., :-1],
        coef.shape,
        (*coef.shape[:-1], coef.shape[-1] + 1),
    )
    return _part(inverse(direct))


_part = jax.jit(composite.part)


@functools.partial(jax.jit, static_argnums=(4, 5))
def _prox_responses(
    penalty: Penalty, point: Array, step: Array, colours: Array, n_colours: int, folds: Any
) -> Array:
    _, prox = jax.linearize(lanes.select(penalty, slice(*folds)).proximal_map(step), point)
    return _responses(prox, point, colours, n_colours)


@functools.partial(jax.jit, static_argnums=4)
def _prox_change(penalty: Penalty, tangents: Any, point: Array, step: Array, folds: Any) -> Array:
    def prox(penalty: Penalty) -> Array:
        return lanes.select(penalty, slice(*folds)).proximal_map(step)(point)

    return implicit.change_in(prox, penalty, tangents)
