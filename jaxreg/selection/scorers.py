"""scikit-learn's scorers, applied to predictions that are already made. Imported on first use."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from jaxreg.tracing import is_traced


class EchoRegressor(RegressorMixin, BaseEstimator):
    """A scorer wants a model and its input. This one's input is its prediction."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X


class EchoClassifier(ClassifierMixin, BaseEstimator):
    classes_: np.ndarray

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[X.argmax(axis=1)]


def score_function(scoring: Any, classes: tuple[Any, ...] | None) -> Callable[..., float]:
    """A scorer, or its name, as ``function(y, prediction, sample_weight)``; greater is better."""
    # A name's scorer expects the positive label to be 1, while a user's knows their own labels.
    renamed = isinstance(scoring, str) and 1 not in (classes or ())
    labels = np.arange(len(classes or ())) if renamed else np.array(classes)
    scorer = get_scorer(scoring)
    model = EchoRegressor() if classes is None else EchoClassifier()
    model.classes_ = labels

    def function(y: np.ndarray, prediction: np.ndarray, sample_weight: np.ndarray) -> float:
        if is_traced(prediction):
            raise TypeError(f"score={scoring!r} is scikit-learn's, which JAX cannot transform")
        if classes is not None:
            if (y % 1).any():
                raise ValueError(f"score={scoring!r} needs class labels, but y holds proportions")
            if y.ndim == 1:
                y, prediction = (np.column_stack([1 - each, each]) for each in (y, prediction))
            y = labels[y.argmax(axis=1)]
        weights = {} if (sample_weight == 1).all() else {"sample_weight": sample_weight}
        return scorer(model, prediction, y, **weights)

    return function
