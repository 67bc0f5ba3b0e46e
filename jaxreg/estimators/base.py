"""What the estimators share: scikit-learn's conventions for input, attributes and prediction."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import jax
import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_array
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxreg import losses
from jaxreg.estimators import conventions
from jaxreg.fitting import regression
from jaxreg.fitting.alignment import check_row_order, response_order
from jaxreg.fitting.arrays import refuse_lazy, to_numbers
from jaxreg.fitting.inputs import check_response, weights_and_unit
from jaxreg.fitting.options import Options
from jaxreg.fitting.results import Fit
from jaxreg.fitting.warm_start import OtherShape
from jaxreg.penalties import Penalty, nonnegative
from jaxreg.selection.rankings import concordance
from jaxreg.selection.results import CrossValidation
from jaxreg.storage import Restorable
from jaxreg.typing import ArrayLike, Device

T = TypeVar("T")

_SHARED_PARAMETERS = ("fit_intercept", "standardize", "device", "tol", "max_iter")


@dataclass(eq=False, repr=False, kw_only=True)
class LinearModel(Restorable, BaseEstimator):
    """Leaves the values in X to the functions, so that they are checked only once.

    An estimator's parameters are its fields and those of its bases.
    """

    _drop_in: ClassVar[bool] = True  # whether it stands in for one of scikit-learn's estimators

    fit_intercept: bool = True
    standardize: bool = False
    device: Device | None = None

    def _stored(self) -> dict[str, Any]:
        return self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        """A device cannot be pickled, so its name is."""
        state, device = super().__getstate__(), self.device
        if not isinstance(device, jax.Device):
            return state
        index = jax.local_devices(backend=device.platform).index(device)
        return state | {"device": f"{device.platform}:{index}"}

    def __sklearn_clone__(self) -> Self:
        """Nor can it be copied."""
        anywhere = copy.copy(self)
        anywhere.device = None
        cloned = BaseEstimator.__sklearn_clone__(anywhere)
        return cloned if self.device is None else cloned.set_params(device=self.device)

    def _checked(self, X: Any, y: Any = "no_validation", *others: Any, reset: bool = True) -> list:
        """X, y and the `others` that have a value for each row."""
        refuse_lazy(X, "X")
        if not _is_table(X):
            # Conversion and refusal in scikit-learn's own words, which its tools look for.
            X = check_array(X, accept_sparse=True, ensure_all_finite=False, estimator=self)
        validate_data(self, X, y, reset=reset, skip_check_array=True)
        return (
            conventions.as_scikit_learn_reads(X, y, *others) if self._drop_in else [X, y, *others]
        )

    def _call(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        return conventions.call(self._drop_in, function, *args, **kwargs)

    def _options(self, sample_weight: Any, **others: Any) -> Options:
        shared = {name: getattr(self, name) for name in _SHARED_PARAMETERS if hasattr(self, name)}
        return Options(sample_weight=sample_weight, **shared, **others)  # type: ignore[typeddict-item]

    def _fit_penalty(self, X: Any, y: Any, penalty: Penalty, options: Options) -> Self:
        solve = functools.partial(self._call, regression.fit, X, y, penalty, **options)
        if getattr(self, "warm_start", False) and hasattr(self, "coef_"):
            with contextlib.suppress(OtherShape):  # as when a selector has dropped columns
                return self._adopt(solve(init=self._model()))
        return self._adopt(solve())

    def _adopt(self, fit: Fit) -> Self:
        # Copies, since users may write to them.
        self.model_ = fit = jax.tree.map(lambda leaf: np.array(leaf)[()], fit)
        self.coef_, self.intercept_ = fit.coef.T, fit.intercept
        self.n_iter_: Any = max(int(fit.n_iter), 1)  # scikit-learn counts a direct solution as one
        return self

    def _model(self) -> Fit:
        """A fit with today's `coef_` and `intercept_`, which users may assign, fitted or not."""
        check_is_fitted(self, "coef_")
        coef = np.asarray(self.coef_).T
        intercept = np.resize(getattr(self, "intercept_", 0.0), coef.shape[1:])
        if hasattr(self, "model_"):
            fitted = self.model_
        else:
            name = getattr(self, "loss", "auto")
            loss = losses.resolve("squared" if name == "auto" else name)
            converged, gap, n_iter = np.asarray(True), np.asarray(np.nan), np.asarray(0)
            fitted = Fit(coef, intercept, converged, gap, n_iter, loss, None, None, True)
        # scikit-learn has checked names that are text, and matches other columns by position.
        return dataclasses.replace(
            fitted, coef=coef, intercept=intercept, feature_names=None, single_output=coef.ndim == 1
        )

    def _predicted(self, method: str, X: Any, offset: Any) -> np.ndarray:
        model = self._model()
        X, _, offset = self._checked(X, "no_validation", offset, reset=False)
        return self._call(getattr(model, method), X, offset)

    def _check_row_order(self, X: Any, y: Any, sample_weight: Any) -> None:
        if not self._drop_in:
            check_row_order(X=X, y=y, sample_weight=sample_weight)

    def get_metadata_routing(self) -> Any:
        """The metadata that it takes, with `groups` wherever its splitter asks for them."""
        request = super().get_metadata_routing()
        splitter = getattr(self, "cv", None)
        if hasattr(splitter, "get_metadata_routing") and request.fit.requests["groups"] is None:
            wanted = get_routing_for_object(splitter).split.requests.get("groups")
            request.fit.add_request(param="groups", alias=wanted or False)
        return request

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class Iterative(LinearModel):
    max_iter: int | None = None
    tol: float | None = None


class Regressor(RegressorMixin, LinearModel):
    def predict(self, X: ArrayLike, offset: ArrayLike | None = None) -> np.ndarray:
        """The mean response for each row of `X`."""
        return self._predicted("predict", X, offset)

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> float:
        """R^2 or, for the Cox loss, Harrell's C-index."""
        self._check_row_order(X, y, sample_weight)
        model = self._model()
        if not model.loss.structure.couples_rows:
            order = response_order(y, model.response_names)
            y = y if order == slice(None) else to_numbers(y, "y")[:, order]
            return float(r2_score(y, self.predict(X, offset), sample_weight=sample_weight))
        risks = np.asarray(self._predicted("linear_predictor", X, offset), float)
        weights = weights_and_unit(sample_weight, len(risks))[0]
        time, event = model.loss.decode(check_response(y, model.loss, weights).y)
        return concordance(risks[None], time, event, weights[None]).item()

    def _adopt(self, fit: Fit) -> Self:
        super()._adopt(fit)
        if self.coef_.shape[:-1] == (1,):  # scikit-learn flattens the fit to a column vector
            self.coef_ = self.coef_[0]
        elif self.coef_.ndim == 2:
            self.n_iter_ = [self.n_iter_] * len(self.coef_)
        return self


def _is_table(X: Any) -> bool:
    if type(X) is np.ndarray or isinstance(X, jax.Array) or scipy.sparse.issparse(X):
        return X.ndim == 2 and 0 not in X.shape and X.dtype.kind in "biuf"
    return nw.dependencies.is_into_dataframe(X)


def with_sign(penalty: Penalty, positive: Any) -> Penalty:
    if not isinstance(positive, bool | np.bool_):
        raise TypeError(f"positive must be True or False, not {positive!r}")
    return penalty + nonnegative() if positive else penalty


def check_rule(rule: Any) -> None:
    if rule not in ("min", "1se"):
        raise ValueError(f"rule must be 'min' or '1se', not {rule!r}")


def check_splittable(n_rows: Any) -> None:
    if n_rows < 2:
        raise ValueError("X must have more than 1 sample to cross-validate")


def chosen(result: CrossValidation, rule: str) -> tuple[float, Fit]:
    if rule == "min":
        return float(result.lam_min), result.best
    return float(result.lam_1se), result.best_1se


def check_alphas(alphas: Any, name: str = "alphas") -> np.ndarray:
    values = np.atleast_1d(np.asarray(to_numbers(alphas, name), float))
    if values.ndim > 1 or not values.size or not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"{name} must be finite numbers of at least 0, not {alphas!r}")
    return values
