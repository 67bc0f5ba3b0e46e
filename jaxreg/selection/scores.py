"""Measures of held-out performance."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.backend import Array, lane_max, lane_sum, namespace, ratio
from jaxreg.fitting.inputs import Data
from jaxreg.losses import Loss
from jaxreg.selection.rankings import area_under_curve, concordance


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
    suits: Callable[[Loss], bool] = lambda loss: True


def _errors(held: HeldOut) -> Array:
    errors = held.loss.mean(held.eta) - held.y
    return namespace(errors).where(held.weights > 0, errors, 0)


def _mse(held: HeldOut) -> Array:
    return lane_sum(held.weights * _errors(held) ** 2) / len(held.y)


def _mae(held: HeldOut) -> Array:
    return lane_sum(held.weights * abs(_errors(held))) / len(held.y)


def _deviance(held: HeldOut) -> Array:
    loss, eta, y, weights, training = held
    if not loss.couples_rows:
        return 2 * loss.value(eta, y, weights)
    # A small fold's own risk sets are too small to trust. Score what its rows add to the partial
    # likelihood of the training rows instead (Verweij and van Houwelingen, 1993).
    return 2 * (loss.value(eta, y, training + weights) - loss.value(eta, y, training))


def _misclassification(held: HeldOut) -> Array:
    if len(held.y) == 1:
        wrong = (held.eta > 0) != (held.y > 0)
    else:
        wrong = held.eta.argmax(axis=-2, keepdims=True) != held.y.argmax(axis=0)
    return lane_sum(held.weights * wrong)


def _auc(held: HeldOut) -> Array:
    """For several classes, the mean over classes of each against the rest."""
    xp = namespace(held.eta)
    eta = held.eta if len(held.y) == 1 else held.loss.mean(held.eta)
    areas = area_under_curve(eta, held.y * held.weights, (1 - held.y) * held.weights)
    defined = ~xp.isnan(areas)
    return ratio(lane_sum(xp.where(defined, areas, 0)), lane_sum(defined), otherwise=xp.nan)


def _c_index(held: HeldOut) -> Array:
    return concordance(held.eta, held.y[0], held.y[1], held.weights)


_BY_NAME = {
    score.name: score
    for score in (
        Score("deviance", _deviance),
        Score("mse", _mse, suits=lambda loss: not loss.couples_rows),
        Score("mae", _mae, suits=lambda loss: not loss.couples_rows),
        Score("misclassification", _misclassification, suits=lambda loss: loss.takes_labels),
        Score("auc", _auc, True, suits=lambda loss: loss.takes_labels),
        Score("c_index", _c_index, True, suits=lambda loss: loss.couples_rows),
    )
}


def resolve_score(score: Any, greater_is_better: bool | None, data: Data) -> Score:
    if callable(score):
        name = getattr(score, "__name__", "score")
        return Score(name, _per_lane(score, data.response.squeeze), bool(greater_is_better))
    if score is None:
        score = "mse" if data.loss.quadratic else "deviance"
    if not isinstance(score, str) or score not in _BY_NAME:
        raise ValueError(f"score must be one of {list(_BY_NAME)} or a function, not {score!r}")
    if not _BY_NAME[score].suits(data.loss):
        usable = [name for name, known in _BY_NAME.items() if known.suits(data.loss)]
        raise ValueError(f"score={score!r} does not suit the {data.loss} loss; use one of {usable}")
    if greater_is_better not in (None, _BY_NAME[score].greater_is_better):
        raise ValueError(f"greater_is_better={greater_is_better} contradicts score={score!r}")
    return _BY_NAME[score]


def _per_lane(function: Callable[..., Array], squeeze: bool) -> Callable[[HeldOut], Array]:
    """Adapt the user's ``function(y, prediction, sample_weight=...)`` to lanes."""

    def compute(held: HeldOut) -> Array:
        y = held.loss.decode(held.y)
        y = y[0] if len(y) == 1 and squeeze else y.T

        def one(mean: Array, weights: Array) -> Array:
            return function(y, mean[0] if squeeze else mean.T, sample_weight=weights)

        means, weights = (
            held.loss.mean(held.eta),
            ratio(held.weights, lane_max(held.weights))[:, 0, 0],
        )
        if namespace(means) is not np:
            return jax.vmap(jax.vmap(one, (0, None)))(means, weights)[..., None, None]
        values = [[one(mean, w) for mean in fold] for fold, w in zip(means, weights, strict=True)]
        return np.array(values, float)[..., None, None]

    return compute
