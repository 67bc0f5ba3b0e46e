"""scikit-learn's RidgeCV, over given folds or leaving one out."""

from contextlib import ExitStack

import numpy as np
from joblib import parallel_config
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import PredefinedSplit

from benchmarks.contenders._shared import thread_pools
from benchmarks.problem import N_CORES, Job, Problem, Solution


def run(problem: Problem, job: Job, tol: None, parallel: bool) -> Solution:
    n = len(problem.y)
    alphas = n * problem.lams  # its loss is a sum, not a mean
    if job == "loo":
        model = RidgeCV(alphas, store_cv_results=True).fit(problem.X, problem.y)
        return Solution(problem.lams, loo=model.cv_results_.mean(axis=0))

    model = RidgeCV(alphas, cv=PredefinedSplit(problem.folds), scoring="neg_mean_squared_error")
    with ExitStack() as stack:
        if parallel:  # RidgeCV has no n_jobs, but the grid search inside it follows joblib
            stack.enter_context(parallel_config("threading", n_jobs=N_CORES))
            stack.enter_context(thread_pools().limit(limits=1))
        model.fit(problem.X, problem.y)
    return Solution(np.array([model.alpha_ / n]), model.coef_[None], np.array([model.intercept_]))
