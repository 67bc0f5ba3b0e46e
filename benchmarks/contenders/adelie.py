"""adelie's block coordinate descent."""

from functools import partial
from typing import Any

import adelie
import numpy as np
from scipy import sparse

from benchmarks.contenders._shared import run_paths, solve_centred
from benchmarks.problem import GROUP_SIZE, N_CORES, Job, Problem, Solution


def run(problem: Problem, job: Job, tol: float, parallel: bool) -> Solution:
    n, p = problem.X.shape
    options = {
        "groups": np.arange(0, p, GROUP_SIZE if problem.penalty == "group_lasso" else 1),
        "alpha": problem.l1_ratio,
        "lmda_path": problem.lams,
        "tol": tol,
        "max_iters": 10**9,
        "early_exit": False,
        "progress_bar": False,
        "n_threads": N_CORES if parallel and job == "path" else 1,  # in CV, folds fill the cores
    }
    if n > p and problem.loss == "squared" and not sparse.issparse(problem.X):
        solve = partial(solve_centred, solve=partial(_gram_path, options=options))
    else:
        solve = partial(_path, options=options)
    return run_paths(solve, problem, job, parallel)


def _gram_path(problem: Problem, options: dict[str, Any]) -> np.ndarray:
    X, n = problem.X, len(problem.y)
    gram = np.asfortranarray(X.T @ X / n)
    return adelie.gaussian_cov(gram, X.T @ problem.y / n, **options).betas.toarray()


def _path(problem: Problem, options: dict[str, Any]) -> Solution:
    X = problem.X
    if sparse.issparse(X):
        X = adelie.matrix.sparse(X, n_threads=options["n_threads"])
    state = adelie.grpnet(
        X, _glm(problem), intercept=problem.loss != "cox", irls_tol=options["tol"], **options
    )
    return Solution(problem.lams, state.betas.toarray(), np.array(state.intercepts))


def _glm(problem: Problem) -> Any:
    if problem.loss == "cox":
        time, event = problem.y.T
        return adelie.glm.cox(np.zeros_like(time), time, event, tie_method="efron")
    name = {"squared": "gaussian", "logistic": "binomial"}.get(problem.loss, problem.loss)
    return getattr(adelie.glm, name)(problem.y)
