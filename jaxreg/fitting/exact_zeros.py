"""Zeros that the solvers do not reach by themselves."""

from jaxreg.backend import Array, as_floats, lane_max, namespace, stop_gradient
from jaxreg.penalties import Penalty, lanes
from jaxreg.penalties.base import all_of
from jaxreg.penalties.bounds import Box
from jaxreg.problem import Problem, composite
from jaxreg.solvers.solution import Solution


def with_exact_zeros(
    solution: Solution, problem: Problem, penalty: Penalty, folds: slice, tol: float
) -> Solution:
    """Zero two kinds of coefficient, where the bounds allow it.

    If two pieces of a split sum hold one at zero only together, neither prox returns exactly 0.
    And a penalty may tie a constant column to its neighbours, though it has no standardized units.
    """
    selects = any(term.kind in ("l1", "group", "slope") for term in penalty.terms)
    split = selects and len(composite.rough_part(penalty).pieces) > 1
    ties = problem.standardize and penalty.coupling == "all" and solution.columns is None
    if not (split or ties):
        return solution
    coef: Array = stop_gradient(solution.coef)
    xp = namespace(coef)
    problem, penalty = stop_gradient((problem.select(folds), lanes.select(penalty, folds)))
    negligible = (problem.design.gain == 0) & ties
    if split:
        tol = min(tol, max(1e-6, 1e2 * xp.finfo(coef.dtype).eps))  # a loose one would erase a fit
        unit = xp.sqrt(2 * problem.null_objective / lane_max(problem.curvature))
        negligible = negligible | (abs(coef) <= 0.3 * tol * unit)
    boxes = [term for term in as_floats(penalty, xp, coef.dtype).terms if isinstance(term, Box)]
    negligible = negligible & all_of(~term.excludes_zero() for term in boxes)
    return solution._replace(coef=xp.where(negligible, 0, solution.coef))
