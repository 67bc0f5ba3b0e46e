"""skglm, with the solver that it recommends for each loss and penalty."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from skglm import datafits, penalties, solvers

from benchmarks.contenders._shared import run_paths, solve_centred
from benchmarks.problem import CONCAVITY, GROUP_SIZE, Job, Problem, Solution

MAX_ITER = 10**4  # so that only the tolerance or the cap stops it


def run(problem: Problem, job: Job, tol: float, parallel: bool) -> Solution:
    return run_paths(partial(_path, tol=tol), problem, job, parallel)


def _path(problem: Problem, tol: float) -> Solution:
    if problem.loss == "squared" and not sparse.issparse(problem.X):
        return solve_centred(problem, partial(_warm_started_fits, tol=tol, intercept=False))
    if problem.loss == "cox":
        coef = _warm_started_fits(problem, tol, intercept=False)
        return Solution(problem.lams, coef, np.zeros(len(coef)))
    fits = _warm_started_fits(problem, tol, intercept=True)
    return Solution(problem.lams, fits[:, :-1], fits[:, -1])


def _warm_started_fits(problem: Problem, tol: float, intercept: bool) -> np.ndarray:
    """One row of coefficients per lambda, followed by the intercept if there is one."""
    X, (n, p) = problem.X, problem.X.shape
    y = 2 * problem.y - 1 if problem.loss == "logistic" else problem.y
    solver, datafit, penalty = _model(problem, tol, intercept)
    fit, eta, fits = np.zeros(p + intercept), np.zeros(n), []
    for lam in problem.lams:
        penalty.alpha = lam
        fit, _, _ = solver.solve(X, y, datafit, penalty, fit.copy(), eta, run_checks=False)
        eta = X @ fit[:p] + (fit[-1] if intercept else 0.0)
        fits.append(fit)
    return np.array(fits)


def _model(problem: Problem, tol: float, intercept: bool) -> tuple[Any, Any, Any]:
    """The solver, the loss, and the penalty at lambda 1."""
    n, p = problem.X.shape
    options = {"tol": tol, "max_iter": MAX_ITER, "fit_intercept": intercept}
    if problem.loss != "squared":
        datafit = {
            "logistic": datafits.Logistic(),
            "poisson": datafits.Poisson(),
            "cox": datafits.Cox(use_efron=True),
        }[problem.loss]
        return solvers.ProxNewton(**options), datafit, penalties.L1(1.0)
    if problem.penalty == "slope":
        solver = solvers.FISTA(max_iter=100 * MAX_ITER, tol=tol, opt_strategy="fixpoint")
        return solver, datafits.Quadratic(), penalties.SLOPE(problem.slope_weights, 1.0)
    if problem.penalty == "group_lasso":
        groups = np.arange(0, p + 1, GROUP_SIZE, dtype=np.int32), np.arange(p, dtype=np.int32)
        weights = np.full(p // GROUP_SIZE, np.sqrt(GROUP_SIZE))
        penalty = penalties.WeightedGroupL2(1.0, weights, *groups)
        return solvers.GroupBCD(**options), datafits.QuadraticGroup(*groups), penalty
    penalty = {
        "lasso": penalties.L1(1.0),
        "mcp": penalties.MCPenalty(1.0, CONCAVITY["mcp"]),
        "scad": penalties.SCAD(1.0, CONCAVITY["scad"]),
    }[problem.penalty]
    if n > p and not sparse.issparse(problem.X):
        return solvers.GramCD(greedy_cd=False, **options), None, penalty
    return solvers.AndersonCD(**options), datafits.Quadratic(), penalty
