"""Estimators for any penalty and any loss."""

from typing import Any, Self

from sklearn.base import MultiOutputMixin

from jaxreg.estimators.base import Classifier, Regressor
from jaxreg.fitting.regression import fit
from jaxreg.penalties import Family, Penalty, lasso


class PenalizedRegressor(MultiOutputMixin, Regressor):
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
        X = self._checked(X, y)
        options = self._options(sample_weight, loss=self.loss, solver=self.solver, offset=offset)
        return self._adopt(fit(X, y, _at(self.penalty, self.lam), **options))


class PenalizedClassifier(Classifier):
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
        X = self._checked(X, y)
        y, options = self._labelled(y, sample_weight, solver=self.solver, offset=offset)
        return self._adopt(fit(X, y, _at(self.penalty, self.lam), **options))


def _at(penalty: Any, lam: float) -> Penalty:
    return penalty(lam) if callable(penalty) and not isinstance(penalty, Penalty) else penalty
