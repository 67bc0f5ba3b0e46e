"""A user's ``function(y, prediction, sample_weight=...)``: its direction, and its use in lanes."""

from collections.abc import Callable

import jax
import numpy as np

from jaxreg.backend import Array, lane_max, namespace, ratio
from jaxreg.fitting.inputs import Data
from jaxreg.forks import gate
from jaxreg.losses import Loss
from jaxreg.tracing import eagerly, is_traced, is_transformed

ScoreFunction = Callable[..., Array]


def in_lanes(
    function: ScoreFunction, squeeze: bool, x64: bool, loss: Loss, eta: Array, y: Array, w: Array
) -> Array:
    """Outside a trace, the function runs in the mode `x64`, on whichever thread calls this."""
    y = _as_given(loss.decode(y), squeeze)

    def one(mean: Array, weights: Array) -> Array:
        return function(y, _as_given(mean, squeeze), sample_weight=weights)

    means, weights = loss.prediction(eta), ratio(w, lane_max(w))[:, 0, 0]
    if namespace(means) is not np:
        return jax.vmap(jax.vmap(one, (0, None)))(means, weights)[..., None, None]
    with jax.enable_x64(x64), gate.computing(False):  # no fork waits for a user's code
        values = [[one(mean, w) for mean in fold] for fold, w in zip(means, weights, strict=True)]
        return np.array(values, float)[..., None, None]


def _as_given(values: Array, squeeze: bool) -> Array:
    return values[0] if squeeze and len(values) == 1 else values.T


def rewards_accuracy(function: ScoreFunction, data: Data, x64: bool) -> bool:
    """Whether it is greater for a nearly perfect prediction than for a null one.

    The null prediction is given a slight wrong slope and a slight bias, since a constant has no
    correlation, and the mean has no bias for a score to see.
    """
    y, weights = _example(data)
    target = y
    if data.loss.structure.couples_rows:  # a risk, which should fall with the time
        target = np.exp(-np.argsort(np.argsort(y[:1])) / len(weights))
    null = np.average(target, axis=1, weights=weights, keepdims=True) + 0 * target
    ranks = np.argsort(np.argsort(target))
    reverse = np.take_along_axis(np.sort(target)[:, ::-1], ranks, axis=1)
    if data.loss.structure.relative_outputs:
        reverse = np.roll(target, 1, axis=0)

    def score(prediction: np.ndarray) -> float:
        given = (_as_given(each, data.response.squeeze) for each in (y, prediction))
        value = function(*given, sample_weight=weights)
        return np.nan if is_traced(value) else float(value)

    with eagerly() if is_transformed() else jax.enable_x64(x64):
        # Mixing also keeps probabilities and rates inside the range that a deviance accepts.
        poor = 0.98 * null + 0.01 * (reverse + target[:, target[0].argmax(), None])
        return score(0.99 * target + 0.01 * null) > score(poor)


def _example(data: Data) -> tuple[np.ndarray, np.ndarray]:
    """The response and the weights of the rows that count, or stand-ins for traced ones."""
    y, weights = data.loss.decode(data.response.y), data.weights
    weights = np.ones(len(weights)) if is_traced(weights) else weights
    if is_traced(y):
        k, n = y.shape
        y = np.linspace(1, 2, n) * np.ones((k, 1))
        if data.loss.structure.takes_labels:
            y = 1.0 * (np.arange(n) % max(k, 2) == np.arange(k)[:, None])
        elif data.loss.structure.couples_rows:
            y[1] = 1
    return y[:, weights > 0], weights[weights > 0]
