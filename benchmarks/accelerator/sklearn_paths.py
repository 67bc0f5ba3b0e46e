"""scikit-learn's solvers, each set up to do its best on one fold's path."""

from typing import NamedTuple

import numpy as np
import sklearn
from sklearn.linear_model import LogisticRegression, enet_path, lars_path, lars_path_gram

from benchmarks.accelerator.workloads import ALL_ROWS, Workload
from benchmarks.contenders.sklearn_cd import MAX_ITER
from benchmarks.contenders.sklearn_lars import MAX_KNOTS
from benchmarks.contenders.sklearn_logistic import INTERCEPT_SCALING
from benchmarks.problem import N_FOLDS, Solution

_VERSION = tuple(map(int, sklearn.__version__.split(".")[:2]))
_L1_PENALTY = {"l1_ratio": 1.0} if _VERSION >= (1, 8) else {"penalty": "l1"}


class Setting(NamedTuple):
    solver: str
    tol: float = 0.0

    @property
    def n_parts(self) -> int:
        """liblinear has no warm start to lose, so its path is shared out among the cores."""
        return 10 if self.solver == "liblinear" else 1


def settings(loss: str, ratio: float) -> list[Setting]:
    """Those worth trying. The last is the safest."""
    if loss == "logistic":
        tols = (1e-3, 1e-4, 1e-5, 1e-6)
        return [Setting(solver, tol) for solver in ("saga", "liblinear") for tol in tols]
    # Coordinate descent stops on a gap relative to twice ours, so 5e-6 is always enough.
    descent = [Setting("cd", tol) for tol in (5e-3, 5e-4, 5e-5, 5e-6)]
    return [Setting("lars"), *descent] if ratio == 1 else descent


class PathSolver:
    """On tall data, making one computes the Gram matrices that all folds share."""

    def __init__(self, work: Workload) -> None:
        self._work = work
        if work.uses_gram:
            blocks = [(work.X[rows], work.y[rows]) for rows in map(work.held_out, range(N_FOLDS))]
            self._held_out_sums = [(X.T @ X, y @ X, np.ones(len(y)) @ X) for X, y in blocks]
            self._sums = [sum(each) for each in zip(*self._held_out_sums, strict=True)]

    def solve(self, setting: Setting, fold: int, ratio: float, lams: np.ndarray) -> Solution:
        rows = self._work.training(fold)
        y = self._work.y[rows]
        if self._work.loss == "logistic":
            return _logistic_path(setting, self._work.X[rows], y, lams)

        if self._work.uses_gram:
            gram, Xy, X_mean = self._centred_gram(fold, y)
            X = np.broadcast_to(0.0, (len(y), len(Xy)))  # only its shape is read
        else:
            X, gram, Xy = np.array(self._work.X[rows], order="F"), False, None
            X -= (X_mean := X.mean(axis=0))
        if setting.solver == "lars":
            coef = _lars_path(X, y - y.mean(), gram, Xy, lams)
        else:
            options = {"precompute": gram, "Xy": Xy, "check_input": False, "max_iter": MAX_ITER}
            path = enet_path(
                X, y - y.mean(), l1_ratio=ratio, alphas=lams, tol=setting.tol, **options
            )
            coef = path[1].T
        return Solution(lams, coef, y.mean() - coef @ X_mean)

    def _centred_gram(self, fold: int, y: np.ndarray) -> tuple[np.ndarray, ...]:
        held_out = (0, 0, 0) if fold == ALL_ROWS else self._held_out_sums[fold]
        gram, Xy, X_sum = map(np.subtract, self._sums, held_out)
        gram -= np.outer(X_sum, X_sum / len(y))
        return gram, Xy - y.mean() * X_sum, X_sum / len(y)


def _lars_path(
    X: np.ndarray, y: np.ndarray, gram: np.ndarray | bool, Xy: np.ndarray | None, lams: np.ndarray
) -> np.ndarray:
    options = {"method": "lasso", "alpha_min": lams[-1], "max_iter": MAX_KNOTS}
    if Xy is None:
        knots, _, coef = lars_path(X, y, copy_X=False, **options)
    else:
        knots, _, coef = lars_path_gram(Xy, gram, n_samples=len(y), copy_Gram=False, **options)
    return np.transpose([np.interp(-lams, -knots, feature) for feature in coef])


def _logistic_path(setting: Setting, X: np.ndarray, y: np.ndarray, lams: np.ndarray) -> Solution:
    model = LogisticRegression(
        **setting._asdict(),
        **_L1_PENALTY,
        intercept_scaling=INTERCEPT_SCALING,
        warm_start=True,
        max_iter=100,  # at lam_max, where the coefficients vanish, relative tests may never pass
        random_state=0,
    )
    fits = []
    for lam in lams:
        model.set_params(C=1 / (len(y) * lam)).fit(X, y)
        fits.append((model.coef_[0].copy(), model.intercept_[0]))
    return Solution(lams, *map(np.array, zip(*fits, strict=True)))
