"""Zeros that the solvers do not reach by themselves."""

from jaxreg.backend import Array, as_floats, lane_max, namespace, stop_gradient
from jaxreg.penalties import Penalty, lanes
from jaxreg.penalties.sum import coordinatewise_part
from jaxreg.problem import Problem, composite
from jaxreg.solvers.solution import Solution


def with_exact_zeros(
    solution: Solution, problem: Problem, penalty: Penalty, folds: slice, tol: float
) -> Solution:
    """Zero what two pieces of a split sum hold at zero only together, where the bounds allow it.

    Neither piece's prox returns exactly 0 for such a coefficient.
    """
    if not penalty.structure.selects or len(composite.nonsmooth_part(penalty).pieces) == 1:
        return solution
    coef: Array = stop_gradient(solution.coef)
    xp = namespace(coef)
    problem, penalty = stop_gradient((problem.select(folds), lanes.select(penalty, folds)))
    tol = min(tol, max(1e-6, 1e2 * xp.finfo(coef.dtype).eps))  # a loose one would erase a fit
    unit = xp.sqrt(2 * problem.null_objective / lane_max(problem.curvature))
    negligible = abs(coef) <= 0.3 * tol * unit
    negligible &= ~coordinatewise_part(as_floats(penalty, xp, coef.dtype)).excludes_zero()
    return solution._replace(coef=xp.where(negligible, 0, solution.coef))
