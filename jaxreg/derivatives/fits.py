"""The derivative rule, applied to penalized regression."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, as_floats, stop_gradient
from jaxreg.derivatives import support_solve
from jaxreg.derivatives.conjugate_gradient import conjugate_gradient
from jaxreg.derivatives.implicit import Linearization, solution_tangent, with_derivative
from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Problem, Status, composite
from jaxreg.solvers.callback import on_host
from jaxreg.solvers.plans import Solver
from jaxreg.solvers.solution import Request, Solution

_MAX_PROBE_ENTRIES = 2**24


def solve_differentiably(solver: Solver, request: Request) -> Solution:
    def solve(parameters: Any) -> tuple[Array, Any]:
        problem, penalty, (lams, start) = parameters
        solution = solver.solve(problem, request._replace(penalty=penalty, lams=lams, start=start))
        return composite.join(solution.coef, solution.intercept), solution[2:-1]

    def tangent(parameters: Any, x: Array, report: Any, tangents: list[Array | None]) -> Array:
        problem, penalty, _ = parameters
        dx = _tangent(solver, request.folds, problem, penalty, x, tangents)
        # Away from a solution the rule does not hold, and must not look as if it did.
        return dx * jnp.where(report[1] == Status.CONVERGED, 1, jnp.nan)[..., None, None].astype(
            x.dtype
        )

    guidance = stop_gradient((request.lams, request.start))
    x, report = with_derivative(solve, tangent, (solver.problem, request.penalty, guidance))
    return Solution(*composite.part(x), *report)


def _tangent(
    solver: Solver,
    folds: slice,
    problem: Problem,
    penalty: Penalty,
    x: Array,
    tangents: list[Array | None],
) -> Array:
    def chosen(parameters: tuple[Problem, Penalty]) -> tuple[Problem, Penalty]:
        return parameters[0].select(folds), lanes.select(parameters[1], folds)

    parameters = as_floats((problem, penalty), jnp, x.dtype)
    step = 1 / stop_gradient(composite.metric(*chosen(parameters)))
    if not penalty.convex:  # the solution is a fixed point only for steps as short as the solver's
        step = step * jnp.finfo(x.dtype).eps ** 0.2

    def gradient(parameters: Any, x: Array) -> Array:
        return composite.gradient(*chosen(parameters), x)

    def proximal(parameters: Any, v: Array) -> Array:
        return composite.proximal(composite.rough_part(chosen(parameters)[1]), v, step)

    blocks = np.append(penalty.blocks(problem.design.n_features), -1)
    colours = support_solve.probes(blocks, problem.n_outputs, penalty.coupling == "entry")
    n_colours = int(colours.max()) + 1
    direct = solver.can_use_host(penalty) and not any(term.smooth for term in penalty.terms)
    direct = direct and (n_colours == 1 or n_colours * x.size <= _MAX_PROBE_ENTRIES)

    def solve(system: Linearization, right: Array) -> Array:
        if not direct:
            return conjugate_gradient(system.product, right)

        def respond(colour: Array) -> Array:
            return system.prox(jnp.broadcast_to(colours == colour, x.shape).astype(x.dtype))

        responses = jax.vmap(respond)(jnp.arange(n_colours))
        arguments = stop_gradient((problem.select(folds), x, step, responses, colours, blocks))
        result = jax.ShapeDtypeStruct(x.shape, x.dtype)
        return on_host(support_solve.solve_on_support, result, *arguments, right)

    n_leaves = len(jax.tree.leaves(parameters))
    return solution_tangent(gradient, proximal, x, step, parameters, tangents[:n_leaves], solve)
