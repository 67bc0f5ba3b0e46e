"""The base of the built-in losses: zero at a perfect fit, with derivatives and a gap by formula."""

import abc

from jaxreg.backend import Array, lane_sum
from jaxreg.losses.base import Loss
from jaxreg.losses.structure import LossStructure

CLOSED_FORM = LossStructure(has_gap=True, portable=True)


class ClosedForm(Loss):
    @abc.abstractmethod
    def derivative(self, eta: Array, y: Array, w: Array) -> Array: ...

    @abc.abstractmethod
    def curvature(self, eta: Array, y: Array, w: Array) -> Array: ...

    def value(self, eta: Array, y: Array, w: Array) -> Array:
        return lane_sum(w * self.pointwise(eta, y))

    def deviance(self, eta: Array, y: Array, w: Array) -> Array:
        return 2 * self.value(eta, y, w)

    def null_scale(self, eta: Array, y: Array, w: Array) -> Array:
        return self.value(eta, y, w)

    def initial_intercept(self, y: Array, w: Array) -> Array:
        return (w * y).sum(axis=-1, keepdims=True)
