"""The Huber loss: ``r^2 / 2`` for residuals up to delta, ``delta * (|r| - delta / 2)`` beyond."""

import numpy as np

from jaxreg.backend import Array, clip, lane_max, lane_sum, namespace
from jaxreg.losses.base import Loss
from jaxreg.losses.closed_form import CLOSED_FORM, ClosedForm
from jaxreg.tracing import is_traced
from jaxreg.typing import ArrayLike, Scalar


class Huber(ClosedForm):
    delta: Array  # a number, or one for each lambda or response; None until a fit has chosen it

    name = "huber"
    structure = CLOSED_FORM._replace(residual_only=True, first_order_gap=True)

    def pointwise(self, eta: Array, y: Array) -> Array:
        residual = eta - y
        bounded = clip(residual, -self.delta, self.delta)
        return bounded * (residual - bounded / 2)

    def derivative(self, eta: Array, y: Array, w: Array) -> Array:
        return clip(eta - y, -self.delta, self.delta)

    def curvature(self, eta: Array, y: Array, w: Array) -> Array:
        # Not quite zero outside, so that a Newton step exists even if no row is inside.
        return (abs(eta - y) < self.delta) + namespace(eta).finfo(eta.dtype).eps ** 0.75 + 0 * eta

    def model_curvature(self, eta: Array, y: Array, w: Array, expected: Array) -> Array:
        # The primal-dual Newton method. The true curvature is zero outside the quadratic zone, and
        # sends steps far past it; this one tends to zero only as `expected` settles at +-delta.
        xp, residual = namespace(eta), eta - y
        doubt = xp.clip(
            self.delta - expected * xp.sign(residual), 1e-9 * self.delta, 2 * self.delta
        )
        return xp.where(
            abs(residual) < self.delta, 1, doubt / xp.maximum(abs(residual), self.delta)
        )

    def next_expectation(self, expected: Array, predicted: Array) -> Array:
        return clip(
            predicted, 0.05 * expected - 0.95 * self.delta, 0.05 * expected + 0.95 * self.delta
        )

    def fenchel_gap(self, eta: Array, y: Array, w: Array, dual: Array, scale: Array) -> Array:
        xp = namespace(eta)
        theta = scale * dual
        gap = lane_sum(w * (self.pointwise(eta, y) + theta * (theta / 2 - (eta - y))))
        inside = lane_max(abs(theta) * (w > 0) / self.delta) <= 1 + xp.finfo(eta.dtype).eps ** 0.6
        return xp.where(inside, gap, xp.inf)


def huber(delta: ArrayLike | Scalar | None = None) -> Loss:
    """The Huber loss, quadratic for small residuals and linear for large ones (Huber, 1964).

    Args:
        delta: where the two meet, in the units of y: one number, or one for each response. By
            default 1.345 robust standard deviations of the noise, or of the residuals that the
            penalty leaves if those are larger; ``fit.loss.delta`` reports it.

    Returns:
        The loss.

    Examples:
        >>> X, y = np.c_[0:7], [0, 1, 2, 90, 4, 5, 6]
        >>> fit = jaxreg.fit(X, y, jaxreg.ridge(0.0), loss=jaxreg.losses.huber(0.6))
        >>> print(fit.intercept.round(3))
        0.1
    """
    if delta is None:
        return Huber(None)
    given: Array = delta if is_traced(delta) else np.array(delta, float)
    if not is_traced(given) and not ((given > 0) & (given < np.inf)).all():
        raise ValueError(f"delta must be positive and finite, but is {delta}")
    if given.size > 1:
        return Huber(given.reshape(-1, 1))
    return Huber(given.reshape(()) if is_traced(given) else given.item())
