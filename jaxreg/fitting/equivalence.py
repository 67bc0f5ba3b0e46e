"""Going between the penalized form, with lambda, and the constrained form, with a bound t."""

from typing import Any

from jaxreg.backend import as_floats, namespace, stop_gradient
from jaxreg.fitting.inputs import check_data
from jaxreg.fitting.job import Job
from jaxreg.fitting.options import explains_keywords, options_among
from jaxreg.fitting.precision import computation
from jaxreg.losses import LossLike
from jaxreg.penalties import Penalty
from jaxreg.penalties.ball import Constrained, single_constraint
from jaxreg.penalties.parameters import number
from jaxreg.solvers.base import Solver
from jaxreg.solvers.solution import Solution
from jaxreg.typing import ArrayLike, Device, NDArray, Scalar


@explains_keywords
def equivalent_bound(
    X: ArrayLike,
    y: ArrayLike,
    penalty: Penalty,
    lam: Scalar,
    *,
    loss: LossLike = "squared",
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    solver: str | Solver = "auto",
    device: Device | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
) -> NDArray:
    """The t at which ``constrained(penalty, t)`` gives the same fit as ``lam * penalty``.

    Args:
        X, y: as in `fit`.
        penalty: a convex penalty of strength 1, such as ``jaxreg.lasso(1.0)``.
        lam: its strength in the penalized form.
        loss, sample_weight, offset, fit_intercept, standardize, solver, device, tol, max_iter:
            as in `fit`.

    Returns:
        The penalty's value at that fit.

    Examples:
        >>> X, y = [[1.0], [-1.0]], [3.0, -3.0]
        >>> print(jaxreg.equivalent_bound(X, y, jaxreg.lasso(1.0), 0.5).round(6))
        2.5
    """
    options = options_among(locals())
    with computation() as mode:
        job = Job(mode, check_data(mode, X, y, options), options)
        unit = _constraint(job, penalty, 0.0).inner
        solution = _solve(job, unit.scaled(number(lam, "lam")))
        return job.deliver(unit.value(solution.coef).sum())


@explains_keywords
def equivalent_lam(
    X: ArrayLike,
    y: ArrayLike,
    penalty: Penalty,
    t: Scalar,
    *,
    loss: LossLike = "squared",
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    solver: str | Solver = "auto",
    device: Device | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
) -> NDArray:
    """The lambda at which ``lam * penalty`` gives the same fit as ``constrained(penalty, t)``.

    Args:
        X, y: as in `fit`.
        penalty: a convex penalty of strength 1, such as ``jaxreg.lasso(1.0)``.
        t: its bound in the constrained form.
        loss, sample_weight, offset, fit_intercept, standardize, solver, device, tol, max_iter:
            as in `fit`.

    Returns:
        The constraint's Lagrange multiplier, which is 0 where the bound is not reached.

    Examples:
        >>> X, y = [[1.0], [-1.0]], [3.0, -3.0]
        >>> print(jaxreg.equivalent_lam(X, y, jaxreg.lasso(1.0), 2.5).round(6))
        0.5
    """
    options = options_among(locals())
    with computation() as mode:
        job = Job(mode, check_data(mode, X, y, options), options)
        constraint = _constraint(job, penalty, t)
        fit = _solve(job, constraint)
        # The solution is the projection of its own gradient step, by the prox at step * lambda.
        step = stop_gradient(1 / job.problem.curvature.mean())
        point = fit.coef - step * job.problem.with_loss(fit.loss).gradient(*fit[:2])[0]
        xp = namespace(point)
        # Every lambda from lam_max up meets t = 0; a trace of room picks the smallest.
        room = xp.finfo(point.dtype).eps ** 0.8 * stop_gradient(constraint.inner.value(point))
        constraint = constraint.replace(t=xp.where(constraint.t > 0, constraint.t, room))
        return job.deliver(constraint.multiplier(point).sum() / step)


def _constraint(job: Job, penalty: Penalty, t: Any) -> Constrained:
    constraint: Any = job.one_lane(single_constraint(penalty, t))
    return as_floats(constraint, namespace(job.problem.y), job.problem.dtype)


def _solve(job: Job, penalty: Penalty) -> Solution:
    solution = job.solve_one(penalty)
    job.warn(solution.status, solution.gap, solution.n_iter, penalty)
    return solution
