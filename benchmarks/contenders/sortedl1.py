"""sortedl1's hybrid coordinate descent for SLOPE."""

from functools import partial

import numpy as np
from sortedl1 import Slope

from benchmarks.contenders._shared import run_paths
from benchmarks.problem import Job, Problem, Solution


def run(problem: Problem, job: Job, tol: float, parallel: bool) -> Solution:
    return run_paths(partial(_path, tol=tol), problem, job, parallel)


def _path(problem: Problem, tol: float) -> Solution:
    path = Slope(lam=problem.slope_weights, tol=tol).path(
        problem.X,
        problem.y,
        alphas=problem.lams,
        # Each of these would otherwise end the path early.
        tol_dev_change=0.0,
        tol_dev_ratio=1.0,
        max_clusters=problem.X.shape[1] + 1,
    )
    return Solution(problem.lams, np.squeeze(path.coefs).T, np.ravel(path.intercepts))
