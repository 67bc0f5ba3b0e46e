"""Zeros that splitting only approaches."""

import functools
import operator

from jaxreg.backend import Array, as_floats, lane_max, namespace, stop_gradient
from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Problem, composite
from jaxreg.solvers.solution import Solution


def with_exact_zeros(
    solution: Solution, problem: Problem, penalty: Penalty, folds: slice, tol: float
) -> Solution:
    """Zero the coefficients of a split sum that are too small for the solver to tell from zero.

    Where two pieces hold a coefficient at zero only together, neither prox ever returns exactly 0.
    """
    selects = any(term.kind in ("l1", "group", "slope") for term in penalty.terms)
    if not selects or len(composite.rough_part(penalty).pieces) == 1:
        return solution
    coef: Array = stop_gradient(solution.coef)
    xp = namespace(coef)
    tol = min(tol, max(1e-6, 1e2 * xp.finfo(coef.dtype).eps))  # a loose one must not erase a fit
    problem, penalty = stop_gradient((problem.select(folds), lanes.select(penalty, folds)))
    unit = xp.sqrt(2 * problem.null_objective / lane_max(problem.curvature))
    terms = as_floats(penalty, xp, coef.dtype).terms
    allowed = [~term.excludes_zero() for term in terms if term.kind == "box"]  # type: ignore[attr-defined]
    negligible = functools.reduce(operator.and_, allowed, abs(coef) <= 0.3 * tol * unit)
    return solution._replace(coef=solution.coef - coef * negligible)
