"""The Poisson loss, ``exp(eta) - y * eta`` plus the constant that makes a perfect fit 0."""

from jaxreg.backend import Array, lane_sum, namespace
from jaxreg.losses.base import Response
from jaxreg.losses.closed_form import CLOSED_FORM, ClosedForm
from jaxreg.losses.functions import safe_exp, xlogx
from jaxreg.tracing import surely


class Poisson(ClosedForm):
    """For counts and rates. Give the logarithm of an exposure as the offset."""

    name = "poisson"
    structure = CLOSED_FORM._replace(
        log_scale=True,
        why_unbounded="some rows with a count of zero can be separated from the rest",
    )

    def encode(self, y: Array, weights: Array) -> Response:
        response = super().encode(y, weights)
        negative = (response.y < 0) & (weights > 0)
        if surely(negative.any()):
            row = negative.any(axis=0).argmax()
            raise ValueError(f"y is negative at row {row}, but the Poisson loss takes counts")
        xp = namespace(y, weights)
        return response._replace(
            y=xp.where(negative, xp.nan, xp.where(response.y < 0, 0, response.y))
        )

    def defect(self, response: Response, w: Array) -> str | None:
        return None if (w * response.y).any(axis=-1).all() else "every count is zero"

    def pointwise(self, eta: Array, y: Array) -> Array:
        return _divergence(y, eta)

    def derivative(self, eta: Array, y: Array, w: Array) -> Array:
        excess = safe_exp(eta)
        excess -= y
        return excess

    def curvature(self, eta: Array, y: Array, w: Array) -> Array:
        return safe_exp(eta)

    def fenchel_gap(self, eta: Array, y: Array, w: Array, dual: Array, scale: Array) -> Array:
        return lane_sum(w * _divergence(namespace(eta).where(w > 0, y + scale * dual, 0), eta))

    def initial_intercept(self, y: Array, w: Array) -> Array:
        return namespace(y).log((w * y).sum(axis=-1, keepdims=True))

    def mean(self, eta: Array) -> Array:
        return safe_exp(eta)


def _divergence(count: Array, eta: Array) -> Array:
    return safe_exp(eta) - count * eta + (xlogx(count) - count)
