"""Measures of held-out performance."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.backend import Array, lane_sum, namespace, ratio
from jaxreg.fitting.inputs import Data
from jaxreg.losses import Loss
from jaxreg.selection.rankings import area_under_curve, concordance
from jaxreg.selection.user_scores import ScoreFunction, in_lanes, rewards_accuracy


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
    built_in: bool = True  # a user's function may close over anything, so it is never compiled


def _errors(held: HeldOut) -> Array:
    errors = held.loss.prediction(held.eta) - held.y
    return namespace(errors).where(held.weights > 0, errors, 0)


def _mse(held: HeldOut) -> Array:
    return lane_sum(held.weights * _errors(held) ** 2) / len(held.y)


def _mae(held: HeldOut) -> Array:
    return lane_sum(held.weights * abs(_errors(held))) / len(held.y)


def _deviance(held: HeldOut) -> Array:
    loss, eta, y, weights, training = held
    if not loss.structure.couples_rows:
        return loss.deviance(eta, y, weights)
    # A small fold's own risk sets are too small to trust. Score what its rows add to the partial
    # likelihood of the training rows instead (Verweij and van Houwelingen, 1993).
    return 2 * (loss.value(eta, y, training + weights) - loss.value(eta, y, training))


def _misclassification(held: HeldOut) -> Array:
    if len(held.y) == 1:
        wrong = namespace(held.eta, held.y).where(held.eta > 0, 1 - held.y, held.y)
    else:
        wrong = held.eta.argmax(axis=-2, keepdims=True) != held.y.argmax(axis=0)
    return lane_sum(held.weights * wrong)


def _auc(held: HeldOut) -> Array:
    """For several classes, the mean over classes of each against the rest."""
    xp = namespace(held.eta)
    eta = held.eta if len(held.y) == 1 else held.loss.prediction(held.eta)
    areas = area_under_curve(eta, held.y * held.weights, (1 - held.y) * held.weights)
    defined = ~xp.isnan(areas)
    return ratio(lane_sum(xp.where(defined, areas, 0)), lane_sum(defined), otherwise=xp.nan)


def _c_index(held: HeldOut) -> Array:
    return concordance(held.eta, held.y[0], held.y[1], held.weights)


def _r2(held: HeldOut) -> Array:
    xp, w = namespace(held.eta, held.weights), held.weights
    y = held.y - xp.take_along_axis(held.y[None, None], w.argmax(axis=-1, keepdims=True), axis=-1)
    centred = xp.where(w > 0, y - (w * y).sum(axis=-1, keepdims=True), 0)
    error, variance = (
        (w * each**2).sum(axis=-1, keepdims=True) for each in (_errors(held), centred)
    )
    return 1 - lane_sum(ratio(error, variance, otherwise=xp.nan)) / len(held.y)


def _has_means(loss: Loss) -> bool:
    return not loss.structure.couples_rows


def _classifies(loss: Loss) -> bool:
    return loss.structure.takes_labels


_BY_NAME = {
    score.name: score
    for score in (
        Score("deviance", _deviance),
        Score("mse", _mse, suits=_has_means),
        Score("mae", _mae, suits=_has_means),
        Score("r2", _r2, True, _has_means),
        Score("misclassification", _misclassification, suits=_classifies),
        Score("auc", _auc, True, _classifies),
        Score("c_index", _c_index, True, lambda loss: loss.structure.couples_rows),
        # scikit-learn's commonest names, in a form that JAX can transform
        Score("neg_mean_squared_error", lambda held: -_mse(held), True, _has_means),
        Score("neg_mean_absolute_error", lambda held: -_mae(held), True, _has_means),
        Score("neg_log_loss", lambda held: -_deviance(held) / 2, True, _classifies),
        Score("accuracy", lambda held: 1 - _misclassification(held), True, _classifies),
        Score("roc_auc", _auc, True, _classifies),
    )
}


def resolve_score(score: Any, greater_is_better: bool | None, data: Data, x64: bool) -> Score:
    """`x64` is the mode that a user's function runs in."""
    if score is None:
        score = "mse" if data.loss.structure.quadratic else "deviance"
    if isinstance(score, str) and score in _BY_NAME:
        found = _BY_NAME[score]
        if not found.suits(data.loss):
            usable = [name for name, known in _BY_NAME.items() if known.suits(data.loss)]
            raise ValueError(
                f"score={score!r} does not suit the {data.loss} loss; use one of {usable}"
            )
    elif is_score_function(score):
        if greater_is_better is None:
            greater_is_better = rewards_accuracy(score, data, x64)
        name = getattr(score, "__name__", "score")
        found = _of_function(name, score, bool(greater_is_better), data, x64)
    else:
        found = _of_function(str(score), _from_scikit_learn(score, data), True, data, x64)
    if greater_is_better not in (None, found.greater_is_better):
        raise ValueError(f"greater_is_better={greater_is_better} contradicts score={score!r}")
    return found


def for_each_output(score: Score) -> Score:
    """The same score with one more axis in each lane, of outputs."""
    return score._replace(compute=_EachOutput(score.compute))


@dataclasses.dataclass(frozen=True)
class _EachOutput:
    compute: Callable[[HeldOut], Array]

    def __call__(self, held: HeldOut) -> Array:
        def of(i: Array) -> Array:
            loss = jax.tree.map(lambda a: a[i][None] if np.size(a) > 1 else a, held.loss)
            return self.compute(
                held._replace(loss=loss, eta=held.eta[:, :, i, None], y=held.y[i][None])
            )

        if namespace(held.eta) is np:
            return np.stack(list(map(of, range(len(held.y)))), axis=2)
        held = jax.tree.map(jax.numpy.asarray, held)
        return jax.vmap(of, out_axes=2)(np.arange(len(held.y)))


def is_score_function(score: Any) -> bool:
    """A scikit-learn scorer can be called too, but with a model."""
    return callable(score) and not type(score).__module__.startswith("sklearn.metrics")


def _of_function(name: str, function: ScoreFunction, greater: bool, data: Data, x64: bool) -> Score:
    def compute(held: HeldOut) -> Array:
        return in_lanes(function, data.response.squeeze, x64, *held[:4])

    return Score(name, compute, greater, built_in=False)


def _from_scikit_learn(score: Any, data: Data) -> ScoreFunction:
    unknown = ValueError(
        f"score must be one of {list(_BY_NAME)}, a function, or with scikit-learn installed one of "
        f"its scorers, not {score!r}"
    )
    if not (isinstance(score, str) or callable(score)) or data.loss.structure.couples_rows:
        raise unknown
    try:
        from jaxreg.selection.scorers import score_function

        return score_function(score, data.response.classes)
    except (ImportError, ValueError):
        raise unknown from None
