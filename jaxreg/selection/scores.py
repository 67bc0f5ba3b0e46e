"""Measures of held-out performance."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.backend import Array, lane_sum, namespace
from jaxreg.fitting.inputs import Data
from jaxreg.losses import Loss


class HeldOut(NamedTuple):
    """Predictions for one or more folds. Rows that a fold does not hold out have weight 0."""

    loss: Loss
    eta: Array  # (folds, lambdas, outputs, rows)
    y: Array
    weights: Array  # (folds, 1, 1, rows), summing to 1
    training: Array  # the training rows' weights, on the same scale


class Score(NamedTuple):
    name: str
    compute: Callable[[HeldOut], Array]  # one value per lane
    greater_is_better: bool = False


def _errors(held: HeldOut) -> Array:
    errors = held.loss.mean(held.eta) - held.y
    return namespace(errors).where(held.weights > 0, errors, 0)


def _mse(held: HeldOut) -> Array:
    return lane_sum(held.weights * _errors(held) ** 2) / len(held.y)


def _mae(held: HeldOut) -> Array:
    return lane_sum(held.weights * abs(_errors(held))) / len(held.y)


def _deviance(held: HeldOut) -> Array:
    return 2 * held.loss.value(held.eta, held.y, held.weights)


_BY_NAME = {
    score.name: score
    for score in (Score("mse", _mse), Score("mae", _mae), Score("deviance", _deviance))
}


def resolve_score(score: Any, greater_is_better: bool | None, data: Data) -> Score:
    if callable(score):
        name = getattr(score, "__name__", "score")
        return Score(name, _per_lane(score, data.response.squeeze), bool(greater_is_better))
    if score is None:
        score = "mse" if data.loss.quadratic else "deviance"
    if not isinstance(score, str) or score not in _BY_NAME:
        raise ValueError(f"score must be one of {list(_BY_NAME)} or a function, not {score!r}")
    if greater_is_better not in (None, _BY_NAME[score].greater_is_better):
        raise ValueError(f"greater_is_better={greater_is_better} contradicts score={score!r}")
    return _BY_NAME[score]


def _per_lane(function: Callable[..., Array], squeeze: bool) -> Callable[[HeldOut], Array]:
    """Adapt the user's ``function(y, prediction, sample_weight=...)`` to lanes."""

    def compute(held: HeldOut) -> Array:
        y = held.y[0] if len(held.y) == 1 and squeeze else held.y.T

        def one(mean: Array, weights: Array) -> Array:
            return function(y, mean[0] if squeeze else mean.T, sample_weight=weights)

        means, weights = held.loss.mean(held.eta), held.weights[:, 0, 0]
        if namespace(means) is not np:
            return jax.vmap(jax.vmap(one, (0, None)))(means, weights)[..., None, None]
        values = [[one(mean, w) for mean in fold] for fold, w in zip(means, weights, strict=True)]
        return np.array(values, float)[..., None, None]

    return compute
