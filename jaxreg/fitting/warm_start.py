"""Turning `init`, an earlier fit or its coefficients, into a solver's starting point."""

from typing import Any

import numpy as np

from jaxreg.backend import Array, as_floats, namespace, stop_gradient
from jaxreg.fitting.arrays import to_numbers
from jaxreg.fitting.job import Job
from jaxreg.fitting.results import Fit, Path
from jaxreg.penalties import Penalty, lanes
from jaxreg.penalties.parameters import in_column_order, is_by_name
from jaxreg.solvers.solution import Solution
from jaxreg.tracing import is_traced, surely


class OtherShape(ValueError):
    """The start belongs to a model with other features or outputs."""


def start_from(init: Any, job: Job, penalty: Penalty) -> Solution | None:
    if init is None:
        return None
    coef, intercept = stop_gradient(_read(init, job))
    problem = stop_gradient(job.session.problem)
    design, null_intercept = problem.design, problem.null_intercept
    coef = coef * design.scale * (design.variance > 0)
    # The design is centred, so the null fit's intercept is close to any other's.
    if intercept is None or not problem.fit_intercept:
        intercept = null_intercept
    else:
        intercept = intercept - problem.y_shift + design.at_mean_row(coef)

    problem = stop_gradient(job.problem)
    xp = namespace(problem.y)
    coef, intercept = as_floats((coef, intercept), xp, problem.dtype)
    # Solvers project a start on the constraints, so those do not count against it.
    first = as_floats(stop_gradient(lanes.select(penalty, lams=slice(1))), xp, problem.dtype)
    costs = [term for term in first.terms if not term.structure.constrains]

    def objective(coef: Array, intercept: Array) -> Array:
        loss = problem.loss.value(problem.predict(coef, intercept), problem.y, problem.weights)
        return loss + sum(xp.nan_to_num(xp.asarray(term.value(coef)), posinf=0) for term in costs)

    with np.errstate(all="ignore"):
        here, null = objective(coef, intercept), objective(*problem.null_fit())
    # A convex problem has the same answer from anywhere, so a poor start would only cost time.
    useful = here <= null if penalty.structure.convex else xp.isfinite(here)
    if surely(~useful):
        return None
    coef, intercept = xp.where(useful, coef, 0), xp.where(useful, intercept, problem.null_intercept)
    return Solution(coef, intercept)


def _read(init: Any, job: Job) -> tuple[Array, Array | None]:
    """Coefficients in the order of X's columns, and the intercept if there is one, as one lane."""
    if isinstance(init, Path):
        raise TypeError("init must be one fit, such as path[-1], not a whole path")
    names, intercept = job.data.names, None
    shape = (job.data.matrix.shape[1], job.data.response.n_outputs)
    if isinstance(init, Fit):
        fit, init, intercept = init, init.coef, to_numbers(init.intercept, "init").reshape(-1, 1)
        if names and fit.feature_names and names != fit.feature_names:
            init = dict(zip(fit.feature_names, to_numbers(init, "init"), strict=True))
    if is_by_name(init):
        rows = dict(init)
        init = in_column_order(rows, names, "init's values", 0 * next(iter(rows.values()), 0.0))
    coef = to_numbers(init, "init") * 1.0
    if coef.shape != shape and (*coef.shape, 1) != shape:
        wanted = shape[:1] if job.data.response.squeeze else shape
        raise OtherShape(f"init must have coefficients of shape {wanted}, not {coef.shape}")
    if not is_traced(coef) and not np.isfinite(coef).all():
        raise ValueError("init must have finite coefficients")
    return coef.reshape(shape).T[None, None], intercept
