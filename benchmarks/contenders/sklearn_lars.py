"""scikit-learn's LARS, which follows the lasso path exactly from knot to knot."""

from functools import partial

import numpy as np
from sklearn.linear_model import lars_path

from benchmarks.contenders._shared import run_paths, solve_centred
from benchmarks.problem import Job, Problem, Solution

MAX_KNOTS = 10**5  # the default of 500 would end the path early


def run(problem: Problem, job: Job, tol: None, parallel: bool) -> Solution:
    return run_paths(partial(solve_centred, solve=_centred_path), problem, job, parallel)


def _centred_path(problem: Problem) -> np.ndarray:
    knots, _, coef = lars_path(
        problem.X,
        problem.y,
        Gram="auto",  # the Gram matrix, when n > p
        method="lasso",
        alpha_min=problem.lams[-1],
        max_iter=MAX_KNOTS,
        copy_X=False,
    )
    # The path is linear between knots.
    position = np.interp(-problem.lams, -knots, np.arange(len(knots)))
    before = np.minimum(position.astype(int), len(knots) - 2)
    fraction = position - before
    return ((1 - fraction) * coef[:, before] + fraction * coef[:, before + 1]).T
