"""Cross-validated estimators for any penalty and any loss."""

from typing import Any, Self

from sklearn.base import MultiOutputMixin

from jaxreg.estimators.base import (
    LinearModel,
    Regressor,
    check_rule,
    check_splittable,
    chosen,
)
from jaxreg.estimators.classifier import Classifier
from jaxreg.fitting.options import Options
from jaxreg.penalties import Family, Penalty, lasso
from jaxreg.selection.cross_validation import cross_validate

_SEARCH = ("family", "lams", "grid", "cv", "seed", "greater_is_better", "n_lams", "min_ratio")


class _CrossValidated(LinearModel):
    _drop_in = False
    family: Family
    rule: str
    criterion: Any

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


class PenalizedRegressorCV(MultiOutputMixin, Regressor, _CrossValidated):
    """`jaxreg.cross_validate` as a regressor. Other parameters are that function's keywords.

    After `fit`, `lam_` and `best_params_` hold the choice, and `cv_result_` the whole result.

    Args:
        rule: "min" for the best score, or "1se" for the largest lambda within one standard error.
        criterion: the `score` of `jaxreg.cross_validate`.
    """

    def __init__(
        self,
        family: Family = lasso,
        *,
        lams: Any = None,
        grid: Any = None,
        cv: Any = 10,
        seed: int = 0,
        rule: str = "min",
        criterion: Any = None,
        greater_is_better: bool | None = None,
        n_lams: int = 100,
        min_ratio: float | None = None,
        loss: Any = "squared",
        fit_intercept: bool = True,
        standardize: bool = False,
        solver: str = "auto",
        max_iter: int | None = None,
        tol: float | None = None,
    ) -> None:
        self.family = family
        self.lams = lams
        self.grid = grid
        self.cv = cv
        self.seed = seed
        self.rule = rule
        self.criterion = criterion
        self.greater_is_better = greater_is_better
        self.n_lams = n_lams
        self.min_ratio = min_ratio
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None
    ) -> Self:
        """Choose the penalty and refit on all rows."""
        X, y = self._checked(X, y)
        options = self._options(sample_weight, loss=self.loss, solver=self.solver, offset=offset)
        return self._search(X, y, groups, options)


class PenalizedClassifierCV(Classifier, _CrossValidated):
    """`PenalizedClassifier`, with its penalty chosen as by `PenalizedRegressorCV`."""

    def __init__(
        self,
        family: Family = lasso,
        *,
        lams: Any = None,
        grid: Any = None,
        cv: Any = 10,
        seed: int = 0,
        rule: str = "min",
        criterion: Any = None,
        greater_is_better: bool | None = None,
        n_lams: int = 100,
        min_ratio: float | None = None,
        loss: Any = "auto",
        class_weight: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        solver: str = "auto",
        max_iter: int | None = None,
        tol: float | None = None,
    ) -> None:
        self.family = family
        self.lams = lams
        self.grid = grid
        self.cv = cv
        self.seed = seed
        self.rule = rule
        self.criterion = criterion
        self.greater_is_better = greater_is_better
        self.n_lams = n_lams
        self.min_ratio = min_ratio
        self.loss = loss
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None
    ) -> Self:
        """Choose the penalty and refit on all rows. Folds are stratified."""
        X, y = self._checked(X, y)
        y, options = self._labelled(X, y, sample_weight, solver=self.solver, offset=offset)
        return self._search(X, y, groups, options)
