"""Going between the penalized form, with lambda, and the constrained form, with a bound t."""

from typing import Any, Unpack

from jaxreg.backend import Array, as_floats, namespace, stop_gradient
from jaxreg.fitting.inputs import check_data
from jaxreg.fitting.job import Job
from jaxreg.fitting.options import Options
from jaxreg.fitting.precision import computation
from jaxreg.penalties import Penalty, constrained
from jaxreg.penalties.ball import Constrained
from jaxreg.penalties.parameters import number
from jaxreg.solvers.solution import Solution


def equivalent_bound(
    X: Any, y: Any, penalty: Penalty, lam: Any, **options: Unpack[Options]
) -> Array:
    """The t at which ``constrained(penalty, t)`` gives the same fit as ``lam * penalty``.

    Keywords are those of `fit`.
    """
    with computation() as mode:
        job = Job(mode, check_data(mode, X, y, options), options)
        unit = _constraint(job, penalty, 0.0).inner
        solution = _solve(job, unit.scaled(number(lam, "lam")))
        return job.deliver(unit.value(solution.coef).sum())


def equivalent_lam(X: Any, y: Any, penalty: Penalty, t: Any, **options: Unpack[Options]) -> Array:
    """The lambda at which ``lam * penalty`` gives the same fit as ``constrained(penalty, t)``.

    It is 0 where the bound is not reached. Keywords are those of `fit`.
    """
    with computation() as mode:
        job = Job(mode, check_data(mode, X, y, options), options)
        constraint = _constraint(job, penalty, t)
        coef, intercept = _solve(job, constraint)[:2]
        # The solution is the projection of its own gradient step, by the prox at step * lambda.
        step = stop_gradient(1 / job.problem.curvature.mean())
        point = coef - step * job.problem.gradient(coef, intercept)[0]
        xp = namespace(point)
        # Every lambda from lam_max up meets t = 0; a trace of room picks the smallest.
        room = xp.finfo(point.dtype).eps ** 0.8 * stop_gradient(constraint.inner.value(point))
        constraint = constraint.replace(t=xp.where(constraint.t > 0, constraint.t, room))
        return job.deliver(constraint.multiplier(point).sum() / step)


def _constraint(job: Job, penalty: Penalty, t: Any) -> Constrained:
    constraint = job.one_lane(constrained(penalty, t))
    if not isinstance(constraint, Constrained):
        raise ValueError(f"penalty must not hold constraints other than signs, but is {penalty}")
    return as_floats(constraint, namespace(job.problem.y), job.problem.dtype)


def _solve(job: Job, penalty: Penalty) -> Solution:
    solution = job.solve_one(penalty)
    job.warn(solution.status, solution.gap, solution.n_iter, penalty)
    return solution
