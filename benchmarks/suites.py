"""The cases of each suite, and the problem that a case stands for."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import sparse, special

from benchmarks import datasets, judge
from benchmarks.problem import N_FOLDS, Job, Matrix, Problem

N_LAMS = 100
# RidgeCV refits for every fold and lambda, so a longer grid would only run it into the cap.
RIDGE_LAMS = np.geomspace(1e3, 1e-3, 20)
SLOPE_FALSE_DISCOVERY_RATE = 0.1
L1_RATIOS = {"elastic_net": 0.5, "ridge": 0.0}


@dataclass(frozen=True)
class Case:
    dataset: str
    penalty: str = "lasso"
    loss: str = "squared"
    sparse: bool = False
    lam_ratio: float | None = None  # last lambda / lam_max; by default 1e-2 if p > n, else 1e-4
    single_lam: bool = False

    @property
    def name(self) -> str:
        return f"{self.dataset}/{self.penalty}"

    def build(self, data_folder: Path | None) -> Problem:
        X, y = datasets.load(self.dataset, data_folder)
        n, p = X.shape
        if self.loss == "squared":
            # glmnet divides the ridge term by sd(y): at 1, everyone has the same objective.
            y = (y - y.mean()) / y.std()
        quantiles = 1 - SLOPE_FALSE_DISCOVERY_RATE * np.arange(1, p + 1) / (2 * p)
        problem = Problem(
            X=_standardize(X),
            y=y,
            lams=RIDGE_LAMS,
            folds=np.random.default_rng(0).permutation(n) % N_FOLDS,
            slope_weights=special.ndtri(quantiles),  # Benjamini-Hochberg
            loss=self.loss,
            penalty=self.penalty,
            l1_ratio=L1_RATIOS.get(self.penalty, 1.0),
        )
        if self.penalty == "ridge":
            return problem
        lam_ratio = self.lam_ratio or (1e-2 if p > n else 1e-4)
        lams = judge.lam_max(problem) * np.geomspace(1, lam_ratio, N_LAMS)
        return replace(problem, lams=lams[-1:] if self.single_lam else lams)


def _standardize(X: Matrix) -> Matrix:
    if not sparse.issparse(X):
        return np.asfortranarray((X - X.mean(axis=0)) / X.std(axis=0))
    # Centring would fill the matrix in, and the intercept absorbs the means anyway.
    variance = np.ravel(X.power(2).mean(axis=0)) - np.ravel(X.mean(axis=0)) ** 2
    return (X @ sparse.diags(variance**-0.5)).tocsc().sorted_indices()


_CORE = [
    Case(dataset, penalty)
    for dataset in (
        *("sparse-truth", "dense-truth", "correlated", "tall", "wide"),
        *("riboflavin", "wheat", "mice"),
    )
    for penalty in ("lasso", "elastic_net")
]
_RIDGE = [Case(dataset, "ridge") for dataset in ("correlated", "wide", "riboflavin", "wheat")]
_LARGE_RIDGE = [Case(dataset, "ridge") for dataset in ("sparse-truth", "tall")]
_PENALTIES = [
    Case(dataset, penalty)
    for dataset in ("small-wide", "small-tall")
    for penalty in ("group_lasso", "mcp", "scad", "slope")
]
_LOSSES = [
    Case("spam", loss="logistic"),
    Case("golub", loss="logistic"),
    # The digits are nearly separable further down, where every peer needs many minutes.
    Case("zip_train", loss="multinomial", lam_ratio=1e-2),
    Case("bikeshare", loss="poisson"),
    Case("veteran", loss="cox"),
]
_SPARSE = [Case("imdb", loss="logistic", sparse=True), Case("knex", sparse=True)]

Task = tuple[Case, Job]


def _tasks(job: Job, cases: list[Case]) -> list[Task]:
    return [(case, job) for case in cases]


SUITES: dict[str, list[Task]] = {
    "cv": _tasks("cv", _CORE),
    "path": _tasks("path", _CORE),
    "ridge": _tasks("cv", _RIDGE) + _tasks("loo", _RIDGE + _LARGE_RIDGE),
    "latency": _tasks("fit", [Case("boston", lam_ratio=1e-2, single_lam=True)]),
    "penalties": _tasks("cv", _PENALTIES),
    "losses": _tasks("cv", _LOSSES),
    "sparse": _tasks("cv", _SPARSE),
}
