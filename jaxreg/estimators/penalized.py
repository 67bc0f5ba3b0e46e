"""Estimators for any penalty and any loss."""

import functools
from dataclasses import dataclass, field
from typing import Any, Self

from sklearn.base import MultiOutputMixin

from jaxreg.estimators.base import Iterative, Regressor
from jaxreg.estimators.classifier import Classifier
from jaxreg.fitting.options import Options
from jaxreg.losses import LossLike
from jaxreg.penalties import Family, Penalty, lasso
from jaxreg.solvers.base import Solver
from jaxreg.typing import ArrayLike


class _LassoFamily(functools.partial):
    def __eq__(self, other: object) -> bool:
        return other in ("l1", self.func)

    def __hash__(self) -> int:
        return hash(self.func)


@dataclass(eq=False, repr=False, kw_only=True)
class _Parameters(Iterative):
    penalty: Penalty | Family = field(default=lasso, kw_only=False)
    lam: float = 0.01
    solver: str | Solver = "auto"
    warm_start: bool = False


class _Penalized(_Parameters):
    """`SelectFromModel` keeps all nonzero coefficients only if a fitted ``penalty == "l1"``.

    A lasso penalty says so itself. A family is a plain function, so it is wrapped to say so.
    """

    _drop_in = False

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
        return self._fit_penalty(X, y, penalty, options)


def _is_family(penalty: Any) -> bool:
    return callable(penalty) and not isinstance(penalty, Penalty)


@dataclass(eq=False, repr=False, kw_only=True)
class PenalizedRegressor(MultiOutputMixin, Regressor, _Penalized):
    """`jaxreg.fit` as a regressor. Other parameters are that function's keywords.

    Args:
        penalty: a penalty, or a family such as ``jaxreg.mcp`` to call with `lam`.
        lam: used only with a family, so that a grid search can vary it.
        warm_start: start each fit from `coef_` and `intercept_`.

    Examples:
        >>> from jaxreg.estimators import PenalizedRegressor
        >>> X, y = [[1.0, 1.0], [-1.0, 1.0], [1.0, -1.0], [-1.0, -1.0]], [9.0, 1.0, 7.0, 3.0]
        >>> PenalizedRegressor(jaxreg.mcp, lam=0.5).fit(X, y).coef_.round(6).tolist()
        [3.0, 0.0]
    """

    loss: LossLike = "squared"

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Fit the model."""
        X, y = self._checked(X, y)
        options = self._options(sample_weight, loss=self.loss, solver=self.solver, offset=offset)
        return self._fit(X, y, options)


@dataclass(eq=False, repr=False, kw_only=True)
class PenalizedClassifier(Classifier, _Penalized):
    """`jaxreg.fit` as a classifier. See `PenalizedRegressor`.

    Args:
        loss: "auto" is logistic for two classes and multinomial for more.
        class_weight: "balanced", or weights by label. They multiply the sample weights.

    Examples:
        >>> from jaxreg.estimators import PenalizedClassifier
        >>> model = PenalizedClassifier().fit(np.c_[0:4], ["no", "no", "yes", "yes"])
        >>> model.predict([[5]]).tolist()
        ['yes']
    """

    loss: LossLike = "auto"
    class_weight: str | dict[Any, float] | None = None

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Fit the model."""
        X, y = self._checked(X, y)
        y, options = self._labelled(X, y, sample_weight, solver=self.solver, offset=offset)
        return self._fit(X, y, options)
