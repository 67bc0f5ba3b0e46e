"""Directions in which the objective goes on falling, found by trying a step along them.

Unlike `separation.py`, these tests have fixed shapes, so compiled solvers can run them.
"""

from jaxreg.backend import Array, lane_max, namespace, ratio
from jaxreg.penalties import Penalty
from jaxreg.problem.problem import Problem

_FAR = 2.0**20


def falls_forever(problem: Problem, penalty: Penalty, coef: Array, eta: Array) -> Array:
    """Whether the whole fit, grown without bound, has a lower loss and no higher penalty."""
    fitted = eta if problem.offset is None else eta - problem.offset
    in_loss, in_penalty = _changes(problem, penalty, coef, eta, _FAR * coef, _FAR * fitted)
    return (in_loss < 0) & (in_penalty <= 1e-6 * problem.null_objective) & (lane_max(abs(coef)) > 0)


def falls_further(
    problem: Problem, penalty: Penalty, coef: Array, eta: Array, move: Array, change: Array
) -> Array:
    """Whether going on along `move`, which changes `eta` by `change`, still gains for free.

    The step takes a log-scale predictor one whole unit further, which at a minimum would cost.
    Where only some rows are separated, those rows gain, and nothing else changes.
    """
    length = ratio(1.0, lane_max(abs(change) * (problem.weights > 0)))
    in_loss, in_penalty = _changes(problem, penalty, coef, eta, length * move, length * change)
    rounding = 8 * namespace(eta).finfo(eta.dtype).eps * problem.null_objective
    return (in_loss + in_penalty < -rounding) & (abs(in_penalty) <= 1e-4 * problem.null_objective)


def _changes(
    problem: Problem, penalty: Penalty, coef: Array, eta: Array, move: Array, change: Array
) -> tuple[Array, Array]:
    loss, y, w = problem.loss, problem.y, problem.weights
    in_loss = loss.value(eta + change, y, w) - loss.value(eta, y, w)
    return in_loss, penalty.value(coef + move) - penalty.value(coef)
