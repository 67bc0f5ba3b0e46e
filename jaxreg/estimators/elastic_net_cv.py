"""`LassoCV` and `ElasticNetCV`."""

import numbers
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils.validation import column_or_1d

from jaxreg.estimators.base import check_alphas, check_rule, chosen
from jaxreg.estimators.elastic_net import SparseRegressor
from jaxreg.fitting.lambda_grid import UsualRatio
from jaxreg.fitting.options import check_count
from jaxreg.penalties.parameters import number
from jaxreg.selection.cross_validation import cross_validate
from jaxreg.typing import ArrayLike, Folds

_EPS = 1e-3
# With columns more unequal in scale than this, scikit-learn's grid lets none of the small ones in.
_TOLERATED = 1e4


@dataclass(eq=False, repr=False, kw_only=True)
class ElasticNetCV(SparseRegressor):
    """scikit-learn's ElasticNetCV, over `jaxreg.cross_validate`, whose result is `cv_result_`.

    `precompute`, `copy_X`, `verbose`, `n_jobs`, `random_state` and `selection` are accepted and
    have no effect.

    Args:
        l1_ratio: a number or a list. If it holds 0, the grids are `jaxreg.path`'s defaults and
            `eps` is not used, since ridge needs a far wider range.
        eps: the smallest alpha over the largest. At its default, the grid goes further if columns
            differ in scale by a factor of over 10,000.
        alphas: the values to try, or how many.
        cv: as in scikit-learn, so by default 5 folds that are not shuffled.
        rule: "min" for the lowest error, or "1se" for the largest alpha within one standard error.
        standardize: scale the columns inside each fold.
        penalty_weights: one weight per feature, or weights by column name.

    Examples:
        >>> from jaxreg.estimators import ElasticNetCV
        >>> X, y = np.c_[0:8], [0, 2, 1, 4, 3, 5, 7, 6]
        >>> ElasticNetCV(alphas=[9.0, 0.1, 0.0], cv=4).fit(X, y).mse_path_.shape
        (3, 4)
    """

    l1_ratio: ArrayLike = 0.5
    eps: float = _EPS
    alphas: ArrayLike = 100
    cv: Folds | None = None
    rule: str = "min"
    precompute: bool | str | ArrayLike = "auto"
    verbose: bool | int = False
    n_jobs: int | None = None

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose alpha and refit on all rows. `groups` goes to the splitter."""
        X, y, sample_weight, groups = self._checked(X, y, sample_weight, groups)
        check_rule(self.rule)
        mixed = "l1_ratio" in self.get_params(deep=False)
        ratios = check_alphas(self.l1_ratio, "l1_ratio").tolist()
        by_count = isinstance(self.alphas, numbers.Integral)
        if by_count:
            check_count(self.alphas, "alphas")
        if not number(self.eps, "eps", high=1.0) > 0:
            raise ValueError("eps must be positive")
        y = column_or_1d(y, warn=True)
        min_ratio: Any = UsualRatio(_EPS, _TOLERATED) if self.eps == _EPS else self.eps
        self.cv_result_ = result = self._call(
            cross_validate,
            X,
            y,
            self._penalty,
            None if by_count else np.sort(check_alphas(self.alphas))[::-1],
            grid={"l1_ratio": ratios} if mixed else None,
            cv=self.cv if np.iterable(self.cv) else check_cv(self.cv),
            groups=groups,
            n_lams=self.alphas if by_count else 1,
            min_ratio=None if 0 in ratios else min_ratio,
            **self._options(sample_weight),
        )
        alphas = result.lams.reshape(len(ratios), -1)
        self.alphas_ = alphas if by_count and len(ratios) > 1 else alphas[0]
        self.mse_path_ = np.moveaxis(np.asarray(result.scores), 0, -1).squeeze()
        if mixed:
            self.l1_ratio_ = result.best_params["l1_ratio"]
        self.alpha_, best = chosen(result, self.rule)
        return self._adopt(best)


@dataclass(eq=False, repr=False, kw_only=True)
class LassoCV(ElasticNetCV):
    """scikit-learn's LassoCV. See `ElasticNetCV`.

    Examples:
        >>> from jaxreg.estimators import LassoCV
        >>> X, y = np.c_[0:8], [0, 2, 1, 4, 3, 5, 7, 6]
        >>> LassoCV(alphas=[9.0, 0.1, 0.0], cv=4).fit(X, y).mse_path_.shape
        (3, 4)
    """

    l1_ratio: ArrayLike = field(default=1.0, init=False)
