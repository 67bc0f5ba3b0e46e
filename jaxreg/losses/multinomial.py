"""The multinomial loss, ``logsumexp(eta) - eta[y]``, with one predictor for each class."""

from collections.abc import Callable

import numpy as np

from jaxreg.backend import Array, lane_sum, matmul, namespace, stop_gradient
from jaxreg.losses.base import Response
from jaxreg.losses.closed_form import CLOSED_FORM, ClosedForm
from jaxreg.losses.functions import exp_in_place, xlogx
from jaxreg.losses.labels import absent_class, encode_labels, proportions
from jaxreg.tracing import is_traced


class Multinomial(ClosedForm):
    """Takes one label per row, or one indicator column per class. A traced y must be the latter."""

    name = "multinomial"
    structure = CLOSED_FORM._replace(
        takes_labels=True,
        couples_predictors=True,
        relative_outputs=True,
        log_scale=True,
        why_unbounded="the classes are separable",
    )

    def encode(self, y: Array, weights: Array) -> Response:
        table = y if is_traced(y) else y.values
        if table.ndim == 2 and table.shape[1] > 1:
            valid = is_traced(y) or (
                np.isin(table, (0, 1)).all() and (table.sum(axis=1) == 1).all()
            )
            if not valid:
                raise ValueError(
                    "y with several columns must have a single 1 in each row, among 0s"
                )
            return Response(table.T, table.shape[1], False, tuple(range(table.shape[1])))
        if is_traced(y):
            raise TypeError(
                "a traced y hides the number of classes: close over y, or pass jax.nn.one_hot(y, k)"
            )
        if proportions(y, weights) is not None:
            raise ValueError('y must hold class labels, but has proportions: use loss="logistic"')
        positions, classes = encode_labels(y, weights)
        if len(classes) == 1:
            raise ValueError(f"y has only one class, {classes[0]!r}, but a classifier needs 2")
        return Response(positions == np.arange(len(classes))[:, None], len(classes), False, classes)

    def strata(self, y: Array) -> Array:
        return y.argmax(axis=0)

    def defect(self, response: Response, w: Array) -> str | None:
        assert response.classes is not None
        return absent_class(response.y, response.classes, w)

    def pointwise(self, eta: Array, y: Array) -> Array:
        return -y * _log_softmax(eta)

    def derivative(self, eta: Array, y: Array, w: Array) -> Array:
        wrong = self.mean(eta)
        wrong *= 1 - y  # `mean - y` would cancel in well-classified rows
        wrong -= y * wrong.sum(axis=-2, keepdims=True)
        return wrong

    def curvature(self, eta: Array, y: Array, w: Array) -> Array:
        return self.mean(eta)

    def hessian_map(self, eta: Array, y: Array, w: Array) -> Callable[[Array], Array]:
        chance = self.mean(eta)
        return lambda v: chance * (v - (chance * v).sum(axis=-2, keepdims=True))

    def hessian_correction(
        self, eta: Array, y: Array, w: Array, columns: Array, outputs: Array
    ) -> Array:
        scaled = (
            columns * (self.mean(eta) * namespace(w).sqrt(w)).astype(columns.dtype)[..., outputs, :]
        )
        return matmul(scaled, scaled.mT)

    def fenchel_gap(self, eta: Array, y: Array, w: Array, dual: Array, scale: Array) -> Array:
        chance = namespace(eta).where(w > 0, y + scale * dual, 0)
        return lane_sum(w * (xlogx(chance) - chance * _log_softmax(eta)))

    def initial_intercept(self, y: Array, w: Array) -> Array:
        logs = namespace(y).log((w * y).sum(axis=-1, keepdims=True))
        return logs - logs.mean(axis=-2, keepdims=True)

    def mean(self, eta: Array) -> Array:
        odds = exp_in_place(_lowered(eta))
        odds /= odds.sum(axis=-2, keepdims=True)
        return odds


def _lowered(eta: Array) -> Array:
    return eta - stop_gradient(eta).max(axis=-2, keepdims=True)


def _log_softmax(eta: Array) -> Array:
    xp, eta = namespace(eta), _lowered(eta)
    return eta - xp.log(xp.exp(eta).sum(axis=-2, keepdims=True))
