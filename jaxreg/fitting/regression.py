"""Fitting one penalty, or a path of them."""

from typing import Any, Unpack

import numpy as np

from jaxreg.devices import on_automatic_axes
from jaxreg.fitting.families import positions
from jaxreg.fitting.inputs import check_data
from jaxreg.fitting.job import Job
from jaxreg.fitting.options import Options
from jaxreg.fitting.precision import computation
from jaxreg.fitting.results import Fit, Path
from jaxreg.penalties import Family, Penalty
from jaxreg.solvers.solution import Request


@on_automatic_axes
def fit(X: Any, y: Any, penalty: Penalty, **options: Unpack[Options]) -> Fit:
    """Minimize the weighted mean loss plus `penalty`. The intercept is never penalized.

    Args:
        X: an array, a data frame or a sparse matrix, of shape (rows, features).
        y: shape (rows,), or (rows, k) for k responses. Shape (rows, 1) counts as k = 1.
        penalty: for example ``jaxreg.lasso(0.1)``.
        loss: a loss's name or a loss object; ``"squared"`` by default.
        sample_weight: one nonnegative weight per row. Only their ratios matter.
        offset: added to the linear predictor. The fit then needs an offset to predict.
        fit_intercept: true by default.
        standardize: penalize the coefficients of columns scaled to unit weighted standard
            deviation. Results are in the original units either way. False by default.
        solver: ``"auto"``, ``"ista"`` or ``"fista"``.
        tol: the largest duality gap to accept, relative to the intercept-only objective.
            By default 1e-6, or 5e-5 for ISTA and FISTA in float32.
        max_iter: the most iterations to spend on one lambda.
    """
    with computation() as mode:
        job = Job(mode, check_data(mode, X, y, options), options)
        penalty = job.one_lane(penalty)
        solution = job.solve_one(penalty)
        job.warn(solution.status, solution.gap, solution.n_iter, penalty)
        return job.deliver(job.as_path(solution, np.ones(1))[0])


@on_automatic_axes
def path(
    X: Any,
    y: Any,
    family: Family,
    lams: Any = None,
    *,
    n_lams: int = 100,
    min_ratio: float | None = None,
    **options: Unpack[Options],
) -> Path:
    """Fit ``family(lam)`` for each lambda. Other keywords are those of `fit`.

    Args:
        family: a function from lambda to a penalty, such as ``jaxreg.lasso``.
        lams: lambdas in any order; results keep that order. By default, `n_lams` values fall
            geometrically from the smallest lambda that gives the null fit. If lambda is the bound
            of a constraint, they rise evenly to the bound that a nearly unpenalized fit needs.
        min_ratio: the default grid's smallest lambda over its largest. By default 1e-2 with
            more features than rows and 1e-4 otherwise, or less where the penalty is still strong
            there, as on columns of small scale; 1e-2 for bounds.
    """
    with computation() as mode:
        job = Job(mode, check_data(mode, X, y, options), options)
        lams = job.lams(family, lams, n_lams, min_ratio)
        order, back = job.strongest_first(family, lams)
        penalty = job.many_lanes(family, lams[order])
        with job.progress(len(lams)):
            solution = job.solve(
                Request(penalty, positions(lams[order]), polish=mode.transformed), compact=True
            )
        job.warn(solution.status, solution.gap, solution.n_iter, penalty)
        return job.deliver(job.as_path(solution.select(lams=back), lams))
