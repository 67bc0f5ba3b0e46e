"""`RidgeCV`: exact leave-one-out, or one ridge path for each fold."""

import functools
from dataclasses import dataclass, field
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils.validation import indexable

from jaxreg.analysis import ridge_diagnostics
from jaxreg.estimators.base import (
    Regressor,
    check_alphas,
    check_rule,
    check_splittable,
)
from jaxreg.estimators.ridge import Ridge, row_weights
from jaxreg.fitting.arrays import to_numbers
from jaxreg.fitting.inputs import check_data
from jaxreg.fitting.job import Job
from jaxreg.fitting.notices import warn
from jaxreg.fitting.options import Options
from jaxreg.fitting.paths import solving_order
from jaxreg.fitting.precision import computation
from jaxreg.fitting.results import Path
from jaxreg.penalties import Penalty, ridge
from jaxreg.selection.folds import make_folds
from jaxreg.selection.scorers import EchoRegressor
from jaxreg.solvers.solution import Request
from jaxreg.typing import ArrayLike, Folds, PerFeature, ScoreLike


@dataclass(eq=False, repr=False, kw_only=True)
class RidgeCV(MultiOutputMixin, Regressor):
    """scikit-learn's RidgeCV, with `alphas` in the scaling of `Ridge`. `gcv_mode` has no effect.

    Args:
        cv: None for exact leave-one-out, scored by squared error; else folds, scored by R^2.
        scoring: a scikit-learn scorer or its name, in place of those.
        rule: "min" for the best score, or "1se" for the largest alpha within one standard error.
        standardize: scale the columns inside each fold; for leave-one-out, once on all rows.
        penalty_weights: one weight per feature, or weights by column name.

    Examples:
        >>> from jaxreg.estimators import RidgeCV
        >>> X, y = np.c_[0:8], [0, 2, 1, 4, 3, 5, 7, 6]
        >>> print(RidgeCV([1.0, 1000.0]).fit(X, y).alpha_)
        1.0
    """

    alphas: ArrayLike = field(default=(0.1, 1.0, 10.0), kw_only=False)
    cv: Folds | None = None
    rule: str = "min"
    scoring: ScoreLike | None = None
    penalty_weights: PerFeature | None = None
    store_cv_results: bool = False
    alpha_per_target: bool = False
    gcv_mode: str | None = None

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose alpha and refit on all rows. `groups` goes to the splitter."""
        X, given, sample_weight, groups = self._checked(X, y, sample_weight, groups)
        self._check_combination(groups)
        alphas, weights = check_alphas(self.alphas), row_weights(X, sample_weight)
        y, weighted = np.asarray(to_numbers(given, "y")), sample_weight is not None
        if self.cv is None:
            scores, repeats = self._leave_one_out(X, y, alphas, weights, weighted), 1.0
        else:
            folds = list(check_cv(self.cv).split(X, y, groups))
            scores = self._over_folds(X, y, alphas, weights, weighted, folds)[None]
            held_out = np.concatenate([np.arange(len(y))[test] for _, test in folds])
            repeats = len(held_out) / len(np.unique(held_out))
        picks: Any = [self._choose(alphas, each, repeats) for each in scores]
        picks = picks[0] if len(picks) == 1 else np.transpose(picks)
        self.alpha_, self.best_score_ = picks
        return self._adopt(self._ridge(self.alpha_).fit(X, given, sample_weight).model_)

    def _check_combination(self, groups: Any) -> None:
        check_rule(self.rule)
        if self.cv is not None and (self.store_cv_results or self.alpha_per_target):
            raise ValueError("store_cv_results and alpha_per_target need cv=None")
        if self.cv is None and groups is not None:
            raise ValueError("groups needs cv to be a splitter")
        if self.cv is None and self.rule == "1se" and self.scoring is not None:
            raise ValueError("rule='1se' with a scoring needs folds: set cv")

    def _ridge(self, alpha: Any) -> Ridge:
        names = ("fit_intercept", "standardize", "penalty_weights", "device")
        return Ridge(alpha, **{name: getattr(self, name) for name in names})

    def _leave_one_out(
        self, X: Any, y: np.ndarray, alphas: np.ndarray, weights: np.ndarray, weighted: bool
    ) -> np.ndarray:
        """Scores of shape (choices to make, alphas, values to average)."""
        check_splittable(np.count_nonzero(weights))
        lams, options = alphas / weights.sum(), self._options(weights)
        del options["device"]  # its closed forms are in NumPy
        result = self._call(
            ridge_diagnostics, X, y, lams, penalty_weights=self.penalty_weights, **options
        )
        residuals = np.asarray(result.loo_residuals).reshape(len(alphas), len(y), -1)
        if not weights.all():
            residuals = np.where(weights[:, None] > 0, residuals, 0)
        targets = y.reshape(len(y), -1)
        k = targets.shape[1]
        parts = np.arange(k)[:, None] if self.alpha_per_target else np.arange(k)[None]
        if self.scoring is None:
            stored = weights[:, None] * residuals**2
            scores = [-stored[..., part].mean(axis=-1) for part in parts]
        else:
            stored = targets - residuals
            score = functools.partial(
                self._score, EchoRegressor(), weights=weights if weighted else None
            )
            scores = [
                np.array(
                    [[score(s[:, part].squeeze(), targets[:, part].squeeze())] for s in stored]
                )
                for part in parts
            ]
        if self.store_cv_results:
            self.cv_results_ = np.moveaxis(stored, 0, -1).reshape(*y.shape, -1)
        return np.array(scores)

    def _over_folds(
        self,
        X: Any,
        y: np.ndarray,
        alphas: np.ndarray,
        weights: np.ndarray,
        weighted: bool,
        folds: list[tuple[np.ndarray, np.ndarray]],
    ) -> np.ndarray:
        """Scores of shape (alphas, folds)."""
        penalty, options = ridge(1.0, self.penalty_weights), self._options(weights)
        paths = self._call(_fold_paths, X, y, penalty, alphas, folds, options)
        X, y = indexable(X, y)
        scores = []
        for fits, (_, test) in zip(paths, folds, strict=True):
            held_out = (_rows(X, test), y[test], weights[test] if weighted else None)
            if self.scoring is None:
                scores.append(self._call(fits.r2, *held_out))
                continue
            model = self._ridge(1.0)
            model._checked(X)
            scores.append(np.array([self._score(model._adopt(fit), *held_out) for fit in fits]))
        defined = [each for each in scores if not np.isnan(np.asarray(each)).all()]
        if not defined:
            raise ValueError(
                "the score is undefined in every fold of cv; R^2 needs held-out responses that "
                "vary, so try scoring='neg_mean_squared_error'"
            )
        return np.transpose(defined)

    def _score(self, model: Any, X: Any, y: np.ndarray, weights: np.ndarray | None) -> float:
        scorer = get_scorer(self.scoring)
        if weights is not None:
            try:
                return scorer(model, X, y, sample_weight=weights)
            except TypeError as error:
                if "sample_weight" not in str(error):
                    raise
            warn("The scoring takes no sample_weight, so it counts all rows alike.", UserWarning)
        return scorer(model, X, y)

    def _choose(
        self, alphas: np.ndarray, scores: np.ndarray, repeats: float
    ) -> tuple[float, float]:
        mean = scores.mean(axis=1)
        best = np.nanargmax(mean)
        if self.rule == "1se":
            error = scores[best].std() * np.sqrt(repeats / max(scores.shape[1] - 1, 1))
            best = np.where(mean >= mean[best] - error, alphas, -1).argmax()
        return float(alphas[best]), float(mean[best])


def _fold_paths(
    X: Any, y: np.ndarray, unit: Penalty, alphas: np.ndarray, folds: Any, options: Options
) -> list[Path]:
    """One alpha is a different lambda in each fold, since it is set against a summed loss."""
    with computation() as mode:
        data = check_data(mode, X, y, options)
        training = make_folds(X, data, folds, 0, None).training
        job = Job(mode, data, options, training)
        order, back = solving_order(job, ridge, alphas)
        lams = alphas[order] / (training @ data.weights * data.weight_unit)[:, None]
        penalty = job.one_lane(unit).scaled(lams[..., None, None])
        fits = job.solve(Request(penalty, alphas[order])).select(lams=back)
        job.warn(fits.status, fits.gap, fits.n_iter, penalty)
        return [job.deliver(job.as_path(fits, alphas, slice(i, i + 1))) for i in range(len(lams))]


def _rows(X: Any, index: np.ndarray) -> Any:
    if nw.dependencies.is_into_dataframe(X):
        return nw.from_native(X, eager_only=True)[np.arange(len(X))[index]].to_native()
    return X[index]
