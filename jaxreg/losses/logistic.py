"""The logistic loss, ``log(1 + exp(eta)) - y * eta`` for y between 0 and 1."""

import numpy as np

from jaxreg.backend import Array, lane_sum, namespace
from jaxreg.losses.base import Response
from jaxreg.losses.closed_form import CLOSED_FORM, ClosedForm
from jaxreg.losses.functions import sigmoid, softplus, xlogx
from jaxreg.losses.labels import absent_class, encode_labels, proportions
from jaxreg.tracing import is_traced


class Logistic(ClosedForm):
    """Predicts the probability of the second of two labels. y may be proportions instead."""

    name = "logistic"
    structure = CLOSED_FORM._replace(
        takes_labels=True, log_scale=True, why_unbounded="the classes are separable"
    )

    def encode(self, y: Array, weights: Array) -> Response:
        if is_traced(y):
            if y.size != len(y):
                raise ValueError(f"y must hold one class label per row, but has shape {y.shape}")
            y = y.reshape(1, -1)
            return Response(namespace(y).where((y >= 0) & (y <= 1), y, np.nan), 1, True, (0, 1))
        if (shares := proportions(y, weights)) is not None:
            return Response(shares[None], 1, True, (0, 1))
        positions, classes = encode_labels(y, weights)
        if len(classes) > 2:
            raise ValueError(
                f'y has {len(classes)} classes: too many for a logistic loss; use "multinomial"'
            )
        if len(classes) == 1:
            raise ValueError(f"y has only one class, {classes[0]!r}, but the logistic loss needs 2")
        return Response(positions[None], 1, True, classes)

    def strata(self, y: Array) -> Array:
        return y[0]

    def defect(self, response: Response, w: Array) -> str | None:
        assert response.classes is not None
        return absent_class(np.vstack([1 - response.y, response.y]), response.classes, w)

    def pointwise(self, eta: Array, y: Array) -> Array:
        sign, minority = _from_the_majority(y)
        margin = sign * eta
        if namespace(y) is np and not minority.any():
            return softplus(margin)
        return softplus(margin) - minority * margin + (xlogx(minority) + xlogx(1 - minority))

    def derivative(self, eta: Array, y: Array, w: Array) -> Array:
        sign, minority = _from_the_majority(y)
        error = sigmoid(sign * eta)
        error -= minority
        return sign * error

    def curvature(self, eta: Array, y: Array, w: Array) -> Array:
        smaller = sigmoid(-abs(eta))
        return smaller * (1 - smaller)

    def fenchel_gap(self, eta: Array, y: Array, w: Array, dual: Array, scale: Array) -> Array:
        xp, (sign, minority) = namespace(eta), _from_the_majority(y)
        error = xp.where(w > 0, scale * dual * sign + minority, 0)  # the dual's chance of it
        margin = sign * eta
        return lane_sum(w * (softplus(margin) + xlogx(error) + xlogx(1 - error) - error * margin))

    def initial_intercept(self, y: Array, w: Array) -> Array:
        return namespace(y).log(lane_sum(w * y) / lane_sum(w * (1 - y)))

    def mean(self, eta: Array) -> Array:
        return sigmoid(eta)


def _from_the_majority(y: Array) -> tuple[Array, Array]:
    """The sign that turns eta into the log-odds of each row's rarer class, and that class's share.

    Working with its small probability, well-classified rows lose no precision.
    """
    second = (y > 0.5).astype(y.dtype)
    sign = 1 - 2 * second
    return sign, sign * (y - second)
