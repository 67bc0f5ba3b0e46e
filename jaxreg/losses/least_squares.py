"""The squared loss, ``(y - eta)^2 / 2``, summed over responses."""

from jaxreg.backend import Array, lane_sum, namespace
from jaxreg.losses.closed_form import CLOSED_FORM, ClosedForm


class Squared(ClosedForm):
    name = "squared"
    structure = CLOSED_FORM._replace(quadratic=True, residual_only=True)

    def pointwise(self, eta: Array, y: Array) -> Array:
        return (eta - y) ** 2 / 2

    def derivative(self, eta: Array, y: Array, w: Array) -> Array:
        return eta - y

    def curvature(self, eta: Array, y: Array, w: Array) -> Array:
        return namespace(eta).ones_like(y)

    def fenchel_gap(self, eta: Array, y: Array, w: Array, dual: Array, scale: Array) -> Array:
        return lane_sum(w * (eta - y - scale * dual) ** 2) / 2
