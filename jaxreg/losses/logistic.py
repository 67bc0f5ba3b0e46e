"""The logistic loss, ``log(1 + exp(eta)) - y * eta`` for y in {0, 1}."""

from jaxreg.backend import Array, is_traced, lane_sum, namespace, pytree
from jaxreg.losses.base import Loss, Response
from jaxreg.losses.functions import sigmoid, softplus, xlogx
from jaxreg.losses.labels import encode_labels


@pytree
class Logistic(Loss):
    """Predicts the probability of the second of two sorted labels. A traced y must be 0 or 1."""

    name = "logistic"
    takes_labels = True
    unbounded_fit = "the classes are separable"

    def encode(self, y: Array, weights: Array) -> Response:
        if is_traced(y):
            if y.size != len(y):
                raise ValueError(f"y must hold one class label per row, but has shape {y.shape}")
            y = y.reshape(1, -1)
            return Response(
                namespace(y).where((y == 0) | (y == 1), y, float("nan")), 1, True, (0, 1)
            )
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

    def defect(self, y: Array, w: Array) -> str | None:
        return None if (w * y).any() and (w * (1 - y)).any() else "they hold only one class"

    # Each formula works with the margin, so that well-classified rows lose no precision.

    def pointwise(self, eta: Array, y: Array) -> Array:
        return softplus((1 - 2 * y) * eta)

    def derivative(self, eta: Array, y: Array, w: Array) -> Array:
        sign = 1 - 2 * y
        return sign * sigmoid(sign * eta)

    def curvature(self, eta: Array, y: Array, w: Array) -> Array:
        smaller = sigmoid(-abs(eta))
        return smaller * (1 - smaller)

    def fenchel_gap(self, eta: Array, y: Array, w: Array, dual: Array, scale: Array) -> Array:
        xp, sign = namespace(eta), 1 - 2 * y
        error = xp.where(w > 0, scale * dual * sign, 0)  # the dual's chance of the other class
        margin = sign * eta
        return lane_sum(w * (softplus(margin) + xlogx(error) + xlogx(1 - error) - error * margin))

    def initial_intercept(self, y: Array, w: Array) -> Array:
        return namespace(y).log(lane_sum(w * y) / lane_sum(w * (1 - y)))

    def mean(self, eta: Array) -> Array:
        return sigmoid(eta)
