"""Cross-validated estimators for any penalty and any loss."""

from dataclasses import dataclass, field
from typing import Any, Self

from sklearn.base import MultiOutputMixin

from jaxreg.estimators.base import (
    Iterative,
    Regressor,
    check_rule,
    check_splittable,
    chosen,
)
from jaxreg.estimators.classifier import Classifier
from jaxreg.fitting.options import Options
from jaxreg.losses import LossLike
from jaxreg.penalties import Family, Penalty, lasso
from jaxreg.selection.cross_validation import cross_validate
from jaxreg.solvers.base import Solver
from jaxreg.typing import ArrayLike, Folds, ScoreLike

_SEARCH = ("family", "lams", "grid", "cv", "seed", "greater_is_better", "n_lams", "min_ratio")


@dataclass(eq=False, repr=False, kw_only=True)
class _CrossValidated(Iterative):
    _drop_in = False

    family: Family = field(default=lasso, kw_only=False)
    lams: ArrayLike | None = None
    grid: dict[str, list[Any]] | None = None
    cv: Folds | None = 10
    seed: int = 0
    rule: str = "min"
    criterion: ScoreLike | None = None
    greater_is_better: bool | None = None
    n_lams: int = 100
    min_ratio: float | None = None
    solver: str | Solver = "auto"

    @property
    def penalty(self) -> Penalty:
        """The chosen penalty."""
        return self.family(self.lam_, **self.best_params_)

    def _search(self, X: Any, y: Any, groups: Any, options: Options) -> Self:
        check_rule(self.rule)
        check_splittable(X.shape[0])
        search = {name: getattr(self, name) for name in _SEARCH}
        search |= {"groups": groups, "score": self.criterion}
        self.cv_result_ = self._call(cross_validate, X, y, **search, **options)
        self.best_params_ = self.cv_result_.best_params
        self.lam_, best = chosen(self.cv_result_, self.rule)
        return self._adopt(best)


@dataclass(eq=False, repr=False, kw_only=True)
class PenalizedRegressorCV(MultiOutputMixin, Regressor, _CrossValidated):
    """`jaxreg.cross_validate` as a regressor. Other parameters are that function's keywords.

    After `fit`, `lam_` and `best_params_` hold the choice, and `cv_result_` the whole result.

    Args:
        rule: "min" for the best score, or "1se" for the largest lambda within one standard error.
        criterion: the `score` of `jaxreg.cross_validate`.

    Examples:
        >>> from jaxreg.estimators import PenalizedRegressorCV
        >>> X, y = np.c_[0:8], [0, 2, 1, 4, 3, 5, 7, 6]
        >>> PenalizedRegressorCV(lams=[9.0, 0.0], cv=4).fit(X, y).penalty
        lasso(0)
    """

    loss: LossLike = "squared"

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose the penalty and refit on all rows."""
        X, y = self._checked(X, y)
        options = self._options(sample_weight, loss=self.loss, solver=self.solver, offset=offset)
        return self._search(X, y, groups, options)


@dataclass(eq=False, repr=False, kw_only=True)
class PenalizedClassifierCV(Classifier, _CrossValidated):
    """`PenalizedClassifier`, with its penalty chosen as by `PenalizedRegressorCV`.

    Examples:
        >>> from jaxreg.estimators import PenalizedClassifierCV
        >>> X = np.random.default_rng(0).standard_normal((60, 2))
        >>> y = X[:, 0] > np.sin(np.arange(60))
        >>> PenalizedClassifierCV(cv=3).fit(X, y).predict([[3, 0]]).tolist()
        [True]
    """

    loss: LossLike = "auto"
    class_weight: str | dict[Any, float] | None = None

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose the penalty and refit on all rows. Folds are stratified."""
        X, y = self._checked(X, y)
        y, options = self._labelled(X, y, sample_weight, solver=self.solver, offset=offset)
        return self._search(X, y, groups, options)
