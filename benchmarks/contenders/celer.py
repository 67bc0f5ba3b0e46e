"""celer's working sets with dual extrapolation."""

from functools import partial

import numpy as np
from celer import celer_path

from benchmarks.contenders._shared import run_paths, solve_centred
from benchmarks.problem import GROUP_SIZE, Job, Problem, Solution


def run(problem: Problem, job: Job, tol: float, parallel: bool) -> Solution:
    solve = partial(solve_centred, solve=partial(_centred_path, tol=tol))
    return run_paths(solve, problem, job, parallel)


def _centred_path(problem: Problem, tol: float) -> np.ndarray:
    if problem.penalty == "group_lasso":
        model = {"pb": "grouplasso", "groups": GROUP_SIZE}
        alphas = problem.lams * np.sqrt(GROUP_SIZE)  # its groups have weight 1
    else:
        model = {"pb": "lasso", "l1_ratio": problem.l1_ratio}
        alphas = problem.lams
    # Pruning and 100 outer iterations are the defaults of its estimators.
    _, coef, _ = celer_path(
        problem.X, problem.y, alphas=alphas, tol=tol, prune=True, max_iter=100, **model
    )
    return coef.T
