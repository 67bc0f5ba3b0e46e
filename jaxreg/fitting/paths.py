"""A family's lambdas, checked or chosen, and the order in which they are solved."""

from typing import Any, NamedTuple

import numpy as np

from jaxreg.backend import Array, namespace, stop_gradient
from jaxreg.fitting.arrays import to_numbers
from jaxreg.fitting.job import LAST_FOLD, Job
from jaxreg.fitting.lambda_grid import UsualRatio
from jaxreg.fitting.options import check_count
from jaxreg.penalties import Family, Penalty, families
from jaxreg.penalties.parameters import number
from jaxreg.solvers.solution import Request
from jaxreg.tracing import is_traced


class Order(NamedTuple):
    strongest_first: Array
    back: Array  # puts results in the caller's order again


def choose_lams(job: Job, family: Family, lams: Any, n_lams: int, min_ratio: Any) -> Array:
    """The given lambdas, checked, or the default grid for the last fold."""
    if isinstance(family, Penalty) or not callable(family):
        raise TypeError(
            f"family must be a function of lam, such as jaxreg.lasso, not {family!r}"
            + ". glmnet's family is called loss here" * isinstance(family, str)
        )
    if lams is None:
        check_count(n_lams, "n_lams")
        given = not (min_ratio is None or isinstance(min_ratio, UsualRatio))
        if given and not number(min_ratio, "min_ratio", high=1.0) > 0:
            raise ValueError("min_ratio must be positive")
        return _default_lams(job, family, int(n_lams), min_ratio)
    lams = to_numbers(lams, "lams")
    if lams.ndim > 1 or lams.size == 0:
        raise ValueError(
            f"lams must be a sequence of at least one number, not of shape {lams.shape}"
        )
    if is_traced(lams):
        return lams.reshape(-1).astype(job.data.dtype)
    lams = np.asarray(lams, float).reshape(-1)
    if not (valid := np.isfinite(lams) & (lams >= 0)).all():
        raise ValueError(f"lams must be finite and at least 0, but one is {lams[~valid][0]:g}")
    return lams


def _default_lams(job: Job, family: Family, n_lams: int, min_ratio: Any) -> Array:
    penalty_at, unit = job.in_lanes(family), job.bound(family)(1.0)
    widening = families.widening_terms(job.bound(family))
    if not widening:
        depth = stop_gradient(unit.grid_depth())
        return job.null_fit(penalty_at, LAST_FOLD).grid(n_lams, min_ratio, depth)
    relaxed = families.relaxed(unit, widening)
    weakest = stop_gradient(_default_lams(job, relaxed, 2, None)[-1])
    fit = job.solve(Request(job.one_lane(relaxed(weakest)), np.ones(1), folds=LAST_FOLD))
    selected = job.in_folds(penalty_at, LAST_FOLD)
    return families.bound_grid(selected, widening, fit.coef, n_lams, min_ratio)


def solving_order(job: Job, family: Family, lams: Array) -> Order:
    """The largest lambda comes first, unless lambda is a bound, which is strongest when small."""
    ends = () if is_traced(lams) else (float(lams.min()), float(lams.max()))
    xp, are_bounds = namespace(lams), families.widening_terms(job.bound(family), *ends)
    order = xp.argsort(lams if are_bounds else -lams, stable=True)
    return Order(order, xp.argsort(order))


def path_request(job: Job, family: Family, ordered: Array, polish: bool = False) -> Request:
    """For lambdas in their solving order."""
    # Positive, decreasing stand-ins for the lambdas, spaced as they are.
    rising = ordered[0] < ordered[-1]
    positions = namespace(ordered).where(rising, 2 * ordered[-1] - ordered, ordered)
    return job.adapted(Request(job.many_lanes(family, ordered), positions, polish=polish))
