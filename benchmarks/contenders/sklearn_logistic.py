"""scikit-learn's lasso classifiers: liblinear for two classes, and SAGA for more."""

from functools import partial

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from benchmarks.contenders._shared import run_paths
from benchmarks.problem import Job, Problem, Solution

# liblinear penalizes the intercept; a large constant column makes that penalty negligible.
INTERCEPT_SCALING = 1e4


def run(problem: Problem, job: Job, tol: float, parallel: bool) -> Solution:
    return run_paths(partial(_path, tol=tol), problem, job, parallel)


def _path(problem: Problem, tol: float) -> Solution:
    model = LogisticRegression(l1_ratio=1.0, tol=tol, max_iter=10**6, random_state=0)
    if problem.loss == "logistic":
        model.set_params(solver="liblinear", intercept_scaling=INTERCEPT_SCALING)
    else:
        model.set_params(solver="saga", warm_start=True)
    # Both solvers read by row, and would convert X again for every lambda.
    X = problem.X.tocsr() if sparse.issparse(problem.X) else np.ascontiguousarray(problem.X)
    coef, intercept = [], []
    for lam in problem.lams:
        model.set_params(C=1 / (len(problem.y) * lam)).fit(X, problem.y)
        coef.append(model.coef_.T.squeeze().copy())
        intercept.append(model.intercept_.squeeze().copy())
    return Solution(problem.lams, np.array(coef), np.array(intercept))
