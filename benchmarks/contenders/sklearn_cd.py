"""scikit-learn's coordinate descent."""

from functools import partial

import numpy as np
from scipy import sparse
from sklearn.linear_model import ElasticNet, Lasso, enet_path

from benchmarks.contenders._shared import run_paths, solve_centred
from benchmarks.problem import Job, Problem, Solution

MAX_ITER = 10**7  # so that only the tolerance or the cap stops it


def run(problem: Problem, job: Job, tol: float, parallel: bool) -> Solution:
    if job == "fit":
        model = Lasso(problem.lams[0], tol=tol, max_iter=MAX_ITER).fit(problem.X, problem.y)
        return Solution(problem.lams, model.coef_[None], np.array([model.intercept_]))
    if sparse.issparse(problem.X):
        return run_paths(partial(_sparse_path, tol=tol), problem, job, parallel)
    solve = partial(solve_centred, solve=partial(_centred_path, tol=tol))
    return run_paths(solve, problem, job, parallel)


def _centred_path(problem: Problem, tol: float) -> np.ndarray:
    _, coef, _ = enet_path(
        problem.X,
        problem.y,
        l1_ratio=problem.l1_ratio,
        alphas=problem.lams,
        precompute="auto",  # the Gram matrix, when n > p
        copy_X=False,
        tol=tol,
        max_iter=MAX_ITER,
    )
    return coef.T


def _sparse_path(problem: Problem, tol: float) -> Solution:
    # Only the estimator centres a sparse matrix implicitly.
    model = ElasticNet(
        l1_ratio=problem.l1_ratio, tol=tol, max_iter=MAX_ITER, warm_start=True, copy_X=False
    )
    coef, intercept = [], []
    for model.alpha in problem.lams:
        model.fit(problem.X, problem.y)
        coef.append(model.coef_.copy())
        intercept.append(model.intercept_)
    return Solution(problem.lams, np.array(coef), np.array(intercept))
