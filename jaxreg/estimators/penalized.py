"""Estimators for any penalty and any loss."""

import functools
from typing import Any, Self

from sklearn.base import MultiOutputMixin

from jaxreg.estimators.base import LinearModel, Regressor
from jaxreg.estimators.classifier import Classifier
from jaxreg.fitting.options import Options
from jaxreg.fitting.regression import fit
from jaxreg.penalties import Family, Penalty, lasso


class _LassoFamily(functools.partial):
    def __eq__(self, other: object) -> bool:
        return other in ("l1", self.func)

    def __hash__(self) -> int:
        return hash(self.func)


class _Penalized(LinearModel):
    """`SelectFromModel` keeps all nonzero coefficients only if a fitted ``penalty == "l1"``.

    A lasso penalty says so itself. A family is a plain function, so it is wrapped to say so.
    """

    _drop_in = False
    lam: float

    @property
    def penalty(self) -> Any:
        given = vars(self)["penalty"]
        selects = hasattr(self, "model_") and _is_family(given) and given(self.lam) == "l1"
        return _LassoFamily(given) if selects else given

    @penalty.setter
    def penalty(self, given: Any) -> None:
        self.__dict__["penalty"] = given

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | {"penalty": vars(self)["penalty"]}

    def _fit(self, X: Any, y: Any, options: Options) -> Self:
        given = vars(self)["penalty"]
        penalty = given(self.lam) if _is_family(given) else given
        return self._adopt(self._call(fit, X, y, penalty, **options))


def _is_family(penalty: Any) -> bool:
    return callable(penalty) and not isinstance(penalty, Penalty)


class PenalizedRegressor(MultiOutputMixin, Regressor, _Penalized):
    """`jaxreg.fit` as a regressor. Other parameters are that function's keywords.

    Args:
        penalty: a penalty, or a family such as ``jaxreg.mcp`` to call with `lam`.
        lam: used only with a family, so that a grid search can vary it.
    """

    def __init__(
        self,
        penalty: Penalty | Family = lasso,
        *,
        lam: float = 0.01,
        loss: Any = "squared",
        fit_intercept: bool = True,
        standardize: bool = False,
        solver: str = "auto",
        max_iter: int | None = None,
        tol: float | None = None,
    ) -> None:
        self.penalty = penalty
        self.lam = lam
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the model."""
        X, y = self._checked(X, y)
        options = self._options(sample_weight, loss=self.loss, solver=self.solver, offset=offset)
        return self._fit(X, y, options)


class PenalizedClassifier(Classifier, _Penalized):
    """`jaxreg.fit` as a classifier. See `PenalizedRegressor`.

    Args:
        loss: "auto" is logistic for two classes and multinomial for more.
        class_weight: "balanced", or weights by label. They multiply the sample weights.
    """

    def __init__(
        self,
        penalty: Penalty | Family = lasso,
        *,
        lam: float = 0.01,
        loss: Any = "auto",
        class_weight: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        solver: str = "auto",
        max_iter: int | None = None,
        tol: float | None = None,
    ) -> None:
        self.penalty = penalty
        self.lam = lam
        self.loss = loss
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the model."""
        X, y = self._checked(X, y)
        y, options = self._labelled(X, y, sample_weight, solver=self.solver, offset=offset)
        return self._fit(X, y, options)
