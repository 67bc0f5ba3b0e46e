"""A case, and the call that it stands for in jaxreg and in scikit-learn."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn import linear_model

import jaxreg as jr
from benchmarks.corners.inputs import SHAPES, simulate
from jaxreg import estimators

Call = Callable[[], Any]
LAM = 0.03
_TIGHT = {"tol": 1e-6, "max_iter": 100_000}

# Each takes the number of features and gives a family.
PENALTIES: dict[str, Callable[[int], jr.Family]] = {
    "lasso": lambda p: jr.lasso,
    "ridge": lambda p: jr.ridge,
    "elastic_net": lambda p: jr.elastic_net,
    "adaptive_lasso": lambda p: jr.adaptive_lasso,
    "nonnegative": lambda p: lambda lam: jr.lasso(lam) + jr.nonnegative(),
    "box": lambda p: lambda lam: jr.ridge(lam) + jr.box(-0.2, 0.2),
    "lq0.5": lambda p: partial(jr.lq, q=0.5),
    "lq1.5": lambda p: partial(jr.lq, q=1.5),
    "mcp": lambda p: jr.mcp,
    "scad": lambda p: jr.scad,
    "group_lasso": lambda p: partial(jr.group_lasso, groups=np.arange(p) // 5),
    "sparse_group": lambda p: partial(jr.sparse_group_lasso, groups=np.arange(p) // 5),
    "overlapping": lambda p: (
        lambda lam: (
            jr.group_lasso(lam, np.arange(p) // 4) + jr.group_lasso(lam, (np.arange(p) + 2) // 4)
        )
    ),
    "slope": lambda p: partial(jr.slope, weights=jr.benjamini_hochberg(p)),
    "total_variation": lambda p: jr.total_variation,
    "fused_lasso": lambda p: jr.fused_lasso,
    "quadratic": lambda p: partial(jr.quadratic, matrix=np.eye(p) + 0.4 * _neighbours(p)),
    "constrained": lambda p: lambda t: jr.constrained(jr.lasso(1.0), t),
    "custom": lambda p: jr.custom_penalty(_absolute_sum, _shrink, separable=True),
    "rows": lambda p: jr.group_lasso,
    "nuclear": lambda p: jr.nuclear,
}
LOSSES = {
    **{name: name for name in ("squared", "huber", "logistic", "multinomial", "poisson", "cox")},
    "multitask": "squared",
    "custom": jr.losses.custom(lambda eta, y: jnp.sqrt(1 + (eta - y) ** 2)),
}


def _neighbours(p: int) -> np.ndarray:
    return np.eye(p, k=1) + np.eye(p, k=-1)


def _absolute_sum(coef: Any) -> Any:
    return jnp.abs(coef).sum()


def _shrink(v: Any, step: Any) -> Any:
    return v - jnp.clip(v, -step, step)


def _mean_squares(coef: Any, X: Any, y: Any) -> Any:
    return ((X @ coef - y) ** 2).mean() / 2


@dataclass(frozen=True)
class Case:
    entry: str
    shape: str
    penalty: str = "lasso"
    loss: str = "squared"
    dtype: str = "float64"
    size: tuple[int, int] | None = None  # by default the shape's own
    n_folds: int = 5
    n_lams: int = 50
    seed: int = 0

    @property
    def name(self) -> str:
        return f"{self.entry} {self.penalty} {self.loss} {self.shape} {self.dtype}"


class Calls:
    """Each entry point on a case's data."""

    def __init__(self, case: Case) -> None:
        size = case.size or SHAPES[case.shape]
        self.case, self.data = case, simulate(case.shape, size, case.loss, case.dtype, case.seed)
        self.family = PENALTIES[case.penalty](size[1])

    def ours(self) -> Call:
        case, X, y, family = self.case, self.data.X, self.data.y, self.family
        loss, p = LOSSES[case.loss], X.shape[1]
        grid, folds = {"n_lams": case.n_lams}, {"cv": case.n_folds}
        blocks = np.arange(p) * 4 // p

        def score(lam: Any) -> Any:
            return jr.cv_score(X, y, family(lam), loss=loss, **folds)

        def tune(**options: Any) -> Any:
            start = np.full(4, LAM)
            return jr.tune(X, y, lambda w: family(1.0, weights=w[blocks]), start, **options)

        if case.entry == "predict":
            return partial(jr.fit(X, y, family(LAM), loss=loss).predict, X)
        if hasattr(estimators, case.entry):
            return lambda: self._estimator(estimators).fit(X, y).predict(X)
        return {
            "fit": lambda: jr.fit(X, y, family(LAM), loss=loss),
            "path": lambda: jr.path(X, y, family, loss=loss, **grid),
            "cross_validate": lambda: jr.cross_validate(X, y, family, loss=loss, **grid, **folds),
            "cv_score": partial(score, LAM),
            "jit": partial(jax.jit(score), LAM),
            "grad": partial(jax.grad(score), LAM),
            "vmap": partial(jax.vmap(score), np.array([1, 2, 4]) * LAM),
            "tune": partial(tune, loss=loss, **folds),
            "tune_loo": partial(tune, loss=loss, criterion="loo"),
            "minimize": lambda: jr.minimize(_mean_squares, X[0] * 0, family(LAM), (X, y)),
            "equivalent_bound": lambda: jr.equivalent_bound(X, y, family(1.0), LAM),
            "equivalent_lam": lambda: jr.equivalent_lam(X, y, family(1.0), 1.0),
            "relaxed_lasso": lambda: jr.relaxed_lasso(X, y, loss=loss, **grid, **folds),
            "information_criteria": lambda: jr.information_criteria(
                X, y, family, loss=loss, noise_variance=1.0, **grid
            ),
            "error_decomposition": lambda: jr.error_decomposition(
                X, self.data.coef, family, LAM * np.geomspace(10, 1, 10), n_draws=10
            ),
            "ridge_diagnostics": lambda: jr.ridge_diagnostics(X, y, **grid),
            "ridge_covariance": lambda: jr.ridge_covariance(X, y, LAM, noise_variance=1.0),
        }[case.entry]

    def _estimator(self, library: Any, **options: Any) -> Any:
        case = self.case
        if case.entry.startswith("Penalized"):
            options = {"cv": case.n_folds, "n_lams": case.n_lams} if "CV" in case.entry else {}
            return getattr(library, case.entry)(self.family, loss=LOSSES[case.loss], **options)
        if case.entry.startswith("Ridge"):
            return getattr(library, case.entry)()
        own = {"cv": case.n_folds, "alphas": case.n_lams} if "CV" in case.entry else {"alpha": LAM}
        return getattr(library, case.entry)(**own, **options)

    def scikit_learn(self) -> Call | None:
        """The same model and lambdas, or None."""
        case, X, y = self.case, self.data.X, self.data.y
        if hasattr(linear_model, case.entry):
            return lambda: self._estimator(linear_model, **_TIGHT).fit(X, y).predict(X)
        n, lm = len(y), linear_model
        l1_ratio = {"lasso": 1.0, "elastic_net": 0.5, "ridge": 0.0}.get(case.penalty)
        model: Any = None
        match case.entry, case.penalty, case.loss:
            case "fit", "lasso" | "elastic_net", "squared":
                model = lm.ElasticNet(LAM, l1_ratio=l1_ratio, **_TIGHT)
            case "fit", "ridge", "squared":
                model = lm.Ridge(LAM * n, tol=1e-6)
            case "fit", "ridge", "logistic" | "multinomial":
                model = lm.LogisticRegression(C=1 / (LAM * n), **_TIGHT)
            case "fit", "ridge", "poisson":
                model = lm.PoissonRegressor(alpha=LAM, **_TIGHT)
            case "cross_validate", "lasso" | "elastic_net" | "nonnegative", "squared":
                model = lm.ElasticNetCV(
                    l1_ratio=l1_ratio or 1.0,
                    positive=l1_ratio is None,
                    alphas=jr.path(X, y, self.family, n_lams=case.n_lams).lams,
                    cv=case.n_folds,
                    **_TIGHT,
                )
        return None if model is None else partial(model.fit, X, y)
