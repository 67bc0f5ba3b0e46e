"""What the estimators share: scikit-learn's conventions for input, attributes and prediction."""

import dataclasses
from typing import Any, Self

import jax
import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from scipy.special import log_expit, log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from jaxreg.backend import ratio
from jaxreg.fitting.arrays import to_numbers
from jaxreg.fitting.inputs import check_weights, one_per_row, usable
from jaxreg.fitting.job import Options
from jaxreg.fitting.results import Fit
from jaxreg.penalties import Penalty, nonnegative
from jaxreg.selection.rankings import concordance
from jaxreg.selection.results import CrossValidation

_SHARED_PARAMETERS = ("fit_intercept", "standardize", "tol", "max_iter")


class LinearModel(BaseEstimator):
    """Leaves the values in X to the functions, so that they are checked only once."""

    def _checked(self, X: Any, y: Any = "no_validation", *, reset: bool = True) -> Any:
        if not _is_table(X):
            # Conversion and refusal in scikit-learn's own words, which its tools look for.
            X = check_array(X, accept_sparse=True, ensure_all_finite=False, estimator=self)
        validate_data(self, X, y, reset=reset, skip_check_array=True)
        return X

    def _options(self, sample_weight: Any, **others: Any) -> Options:
        shared = {name: getattr(self, name) for name in _SHARED_PARAMETERS if hasattr(self, name)}
        return Options(sample_weight=sample_weight, **shared, **others)  # type: ignore[typeddict-item]

    def _adopt(self, fit: Fit) -> Self:
        self.model_ = as_numpy(fit)
        self.coef_, self.intercept_ = self.model_.coef.T, self.model_.intercept
        self.n_iter_ = max(int(fit.n_iter), 1)  # scikit-learn counts a direct solution as one
        return self

    def _model(self) -> Fit:
        """The fit with today's `coef_` and `intercept_`, since users may assign to them."""
        shape = self.model_.coef.shape
        coef = np.asarray(self.coef_).T.reshape(shape)
        intercept = np.resize(self.intercept_, shape[1:])
        return dataclasses.replace(self.model_, coef=coef, intercept=intercept)

    def _rows_to_predict(self, X: Any) -> Any:
        check_is_fitted(self, "model_")
        return self._checked(X, reset=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class Regressor(RegressorMixin, LinearModel):
    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The mean response for each row of `X`."""
        X = self._rows_to_predict(X)
        predicted = np.array(self._model().predict(X, offset))
        return predicted.ravel() if self.coef_.ndim == 1 else predicted

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2 or, for the Cox loss, Harrell's C-index."""
        X = self._rows_to_predict(X)
        model = self._model()
        if not model.loss.couples_rows:
            return super().score(X, y, sample_weight)
        weights = check_weights(sample_weight, X.shape[0])
        y = usable(one_per_row(to_numbers(y, "y"), "y", len(weights)) * 1.0, "y", weights)
        time, event = model.loss.decode(model.loss.encode(y, weights).y)
        risks = np.asarray(model.linear_predictor(X), float)
        return concordance(risks[None], time, event, weights[None]).item()

    def _adopt(self, fit: Fit) -> Self:
        super()._adopt(fit)
        if self.coef_.shape[:-1] == (1,):  # scikit-learn flattens the fit to a column vector
            self.coef_ = self.coef_[0]
        return self


class Classifier(ClassifierMixin, LinearModel):
    loss: Any
    class_weight: Any

    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """The log-odds of the second class, or one score for each of more than two classes."""
        X = self._rows_to_predict(X)
        eta = np.array(self._model().linear_predictor(X, offset))
        return eta[:, 1] - eta[:, 0] if eta.shape[1:] == (2,) else eta

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The most probable label for each row of `X`."""
        X = self._rows_to_predict(X)
        return self._model().predict_class(X, offset).astype(self.classes_.dtype)

    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """One probability for each row of `X` and each label in `classes_`."""
        return np.exp(self.predict_log_proba(X, offset))

    def predict_log_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        eta = self.decision_function(X, offset)
        return log_expit(np.column_stack([-eta, eta])) if eta.ndim == 1 else log_softmax(eta, 1)

    def _labelled(self, y: Any, sample_weight: Any, **others: Any) -> tuple[np.ndarray, Options]:
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(y)
        self.classes_, position = np.unique(y, return_inverse=True)
        if self.class_weight is not None:
            sample_weight = check_weights(sample_weight, len(y))
            if self.class_weight == "balanced":
                by_class = ratio(1.0, np.bincount(position, sample_weight))
            else:
                by_class = compute_class_weight(self.class_weight, classes=self.classes_, y=y)
            sample_weight = sample_weight * by_class[position]
        by_count = "logistic" if len(self.classes_) <= 2 else "multinomial"
        loss = by_count if self.loss == "auto" else self.loss
        return y, self._options(sample_weight, loss=loss, **others)

    def _adopt(self, fit: Fit) -> Self:
        if fit.classes is None:
            raise ValueError(f"loss must be a classifier's, such as 'logistic', not {fit.loss}")
        super()._adopt(fit)
        self.classes_ = np.array(fit.classes, self.classes_.dtype)
        self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)
        return self


def _is_table(X: Any) -> bool:
    if type(X) is np.ndarray or isinstance(X, jax.Array) or scipy.sparse.issparse(X):
        return X.ndim == 2 and 0 not in X.shape and X.dtype.kind in "biuf"
    return nw.dependencies.is_into_dataframe(X)


def as_numpy(result: Any) -> Any:
    return jax.tree.map(lambda x: np.array(x)[()] if isinstance(x, jax.Array) else x, result)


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
