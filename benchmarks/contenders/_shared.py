"""The intercept and the cross-validation loop around a peer's path solver.

Several peers have no CV on given folds and lambdas, or none that runs in parallel, so all get
this one.
"""

import multiprocessing
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from benchmarks import judge
from benchmarks.judge.losses import LOSSES
from benchmarks.problem import CORES, N_CORES, N_FOLDS, Job, Problem, Solution

PathSolver = Callable[[Problem], Solution]


def run_paths(solve: PathSolver, problem: Problem, job: Job, parallel: bool) -> Solution:
    """The path on all rows, after one for each fold too if the job is CV."""
    if job != "cv":
        return solve(problem)
    if not parallel:
        _score_folds(solve, problem, range(N_FOLDS))
        return solve(problem)
    return _cross_validate_in_parallel(solve, problem)


def solve_centred(problem: Problem, solve: Callable[[Problem], np.ndarray]) -> Solution:
    """Adds the intercept to a least-squares solver that returns only coefficients."""
    X_mean, y_mean = problem.X.mean(axis=0), problem.y.mean()
    coef = solve(replace(problem, X=problem.X - X_mean, y=problem.y - y_mean))
    return Solution(problem.lams, coef, y_mean - coef @ X_mean)


def _score_folds(solve: PathSolver, problem: Problem, folds: range) -> list[np.ndarray]:
    scores = []
    for fold in folds:
        held_out = problem.rows(problem.folds == fold)
        path = solve(problem.rows(problem.folds != fold))
        scores.append(_score(held_out, judge.predict(held_out.X, path)))
    return scores


def _score(held_out: Problem, etas: np.ndarray) -> np.ndarray:
    if held_out.loss == "squared":  # all lambdas at once: a loop would show on the smallest data
        return np.mean((etas - held_out.y) ** 2, axis=1)
    loss = LOSSES[held_out.loss](held_out.y)
    return np.array([loss.value(eta) for eta in etas])


def _cross_validate_in_parallel(solve: PathSolver, problem: Problem) -> Solution:
    # Forks, because most peers hold the GIL, and a fork inherits the data and any compiled code.
    context = multiprocessing.get_context("fork")
    os.sched_setaffinity(
        0, CORES
    )  # adelie pins this thread to one core, and forks would stay there
    n_processes = min(N_CORES, N_FOLDS + 1)
    *shares, own_share = (range(first, N_FOLDS, n_processes) for first in range(n_processes))
    with thread_pools().limit(limits=1):
        children = [context.Process(target=_score_folds, args=(solve, problem, s)) for s in shares]
        for child in children:
            child.start()
        _score_folds(solve, problem, own_share)
        solution = solve(problem)
        for child in children:
            child.join()
    if any(child.exitcode for child in children):
        raise RuntimeError("a fold failed")
    return solution


@cache
def thread_pools() -> ThreadpoolController:
    """Found once: the search through loaded libraries takes as long as a small CV."""
    return ThreadpoolController()
