"""jaxreg, at its default settings."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import jaxreg
from benchmarks.problem import CONCAVITY, GROUP_SIZE, Job, Problem, Solution

# It is given NumPy's default layout, as most users would give it; peers get their best one.
ROW_MAJOR = True


def run(problem: Problem, job: Job, tol: None, parallel: bool) -> Solution:
    X, y, lams = problem.X, problem.y, problem.lams
    if job == "loo":
        return Solution(lams, loo=np.asarray(jaxreg.ridge_diagnostics(X, y, lams).loo))
    family = _family(problem)
    if job == "fit":
        fit = jaxreg.fit(X, y, family(lams[0]), loss=problem.loss)
        return Solution(lams, np.asarray(fit.coef)[None], np.asarray(fit.intercept)[None])
    if job == "path":
        path = jaxreg.path(X, y, family, lams, loss=problem.loss)
    else:
        cv = jaxreg.cross_validate(X, y, family, lams, cv=problem.folds, loss=problem.loss)
        # The judge sees only the all-rows path, so the folds are held to their own certificates.
        if not np.all(cv.converged):
            raise RuntimeError("cross_validate reports fits that did not converge")
        np.asarray(cv.mean)  # waits for any work still in flight
        path = cv.path
    return Solution(lams, np.asarray(path.coef), np.asarray(path.intercept))


def _family(problem: Problem) -> Callable[[float], Any]:
    family = getattr(jaxreg, problem.penalty)
    match problem.penalty:
        case "elastic_net":
            return partial(family, l1_ratio=problem.l1_ratio)
        case "group_lasso":
            return partial(family, groups=np.arange(problem.X.shape[1]) // GROUP_SIZE)
        case "slope":
            return partial(family, weights=problem.slope_weights)
        case "mcp" | "scad":
            return partial(family, gamma=CONCAVITY[problem.penalty])
    return family
