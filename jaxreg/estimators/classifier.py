"""What the classifiers share: labels, class weights and probabilities."""

from typing import Any, Self

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import check_array
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from jaxreg.backend import ratio
from jaxreg.estimators.base import LinearModel
from jaxreg.fitting.alignment import check_row_order
from jaxreg.fitting.inputs import weights_and_unit
from jaxreg.fitting.options import Options
from jaxreg.fitting.results import Fit
from jaxreg.labels import as_labels, is_missing
from jaxreg.typing import ArrayLike


class Classifier(ClassifierMixin, LinearModel):
    _drop_in = False
    loss: Any
    class_weight: Any

    def decision_function(self, X: ArrayLike, offset: ArrayLike | None = None) -> np.ndarray:
        """The log-odds of the second class, or one score for each of more than two classes."""
        eta = self._predicted("linear_predictor", X, offset)
        if eta.ndim == 1 or eta.shape[1] > 2:
            return eta
        return eta[:, 1] - eta[:, 0] if eta.shape[1] == 2 else eta[:, 0]

    def predict(self, X: ArrayLike, offset: ArrayLike | None = None) -> np.ndarray:
        """The most probable label for each row of `X`."""
        eta = self.decision_function(X, offset)
        return np.asarray(self.classes_)[(eta > 0) * 1 if eta.ndim == 1 else eta.argmax(axis=1)]

    def predict_proba(self, X: ArrayLike, offset: ArrayLike | None = None) -> np.ndarray:
        """One probability for each row of `X` and each label in `classes_`."""
        return np.exp(self.predict_log_proba(X, offset))

    def predict_log_proba(self, X: ArrayLike, offset: ArrayLike | None = None) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        eta = self.decision_function(X, offset)
        return log_expit(np.column_stack([-eta, eta])) if eta.ndim == 1 else log_softmax(eta, 1)

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> float:
        """The share of rows whose label is predicted."""
        self._check_row_order(X, y, sample_weight)
        return float(accuracy_score(y, self.predict(X, offset), sample_weight=sample_weight))

    def _labelled(
        self, X: Any, y: Any, sample_weight: Any, **others: Any
    ) -> tuple[np.ndarray, Options]:
        check_row_order(X=X, y=y, sample_weight=sample_weight, offset=others["offset"])
        labels = as_labels(y)
        if labels.dtype.kind == "O" and (missing := is_missing(labels)).any():
            raise ValueError(f"y has a missing class label at row {missing.argmax()}")
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(y)
        self.classes_, position = np.unique(y, return_inverse=True)
        if self.class_weight is not None:
            sample_weight = weights_and_unit(sample_weight, len(y))[0]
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
        self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)
        fitted = np.flatnonzero(np.isin(self.classes_, np.array(fit.classes, self.classes_.dtype)))
        if len(fitted) < len(self.classes_):  # a class of weight zero keeps its place, at chance 0
            coef = np.zeros((len(self.classes_), self.coef_.shape[1]), self.coef_.dtype)
            intercept = np.full(len(coef), -np.inf, coef.dtype)
            intercept[fitted], outputs = 0, fitted[-len(self.coef_) :]
            coef[outputs], intercept[outputs] = self.coef_, self.intercept_
            self.coef_, self.intercept_ = coef, intercept
        return self
