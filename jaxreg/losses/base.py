"""The contract of a loss: a required core, a declared structure, and optional capabilities."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np

from jaxreg.backend import Array, Extensible, lane_sum, namespace, ratio, stop_gradient
from jaxreg.losses.autodiff import BEST_ETA, derivative, in_counted_rows
from jaxreg.losses.structure import LossStructure
from jaxreg.storage import Restorable
from jaxreg.tracing import eagerly


class Response(NamedTuple):
    """A checked response."""

    y: Array  # (columns, rows)
    n_outputs: int  # linear predictors per row
    squeeze: bool  # whether results drop the axis of outputs
    classes: tuple[Any, ...] | None = None


class Loss(Extensible, Restorable):
    """A smooth, convex function of the linear predictor ``eta``. It never sees X.

    A subclass lists its numbers as fields and defines `pointwise` with JAX, which then supplies the
    derivatives. It may define `mean`, and `encode` to check y.

    ``eta`` has shape (..., outputs, rows). The weights ``w`` broadcast against it and sum to 1
    over rows. Derivatives are per row: multiply by ``w`` for the gradient.

    Examples:
        >>> jaxreg.fit([[0], [1]], [1, 3], jaxreg.ridge(1.0), loss="poisson").loss
        poisson
    """

    name: ClassVar[str] = ""
    structure: ClassVar[LossStructure] = LossStructure()

    # The core.

    @abc.abstractmethod
    def pointwise(self, eta: Array, y: Array) -> Array:
        """Each row's loss, elementwise in `eta` and `y`."""

    def mean(self, eta: Array) -> Array:
        """The mean response that `eta` stands for."""
        return eta

    def encode(self, y: Array, weights: Array) -> Response:
        """Check `y`, of shape (rows,) or (rows, columns), in the rows with positive weight.

        A loss that takes labels gets a concrete `y` as `Labels`.
        """
        return Response(y.reshape(len(y), -1).T, 1 if y.ndim == 1 else y.shape[1], y.ndim == 1)

    # What follows from the core. Closed forms are faster (closed_form.py).

    def value(self, eta: Array, y: Array, w: Array) -> Array:
        """The mean loss in each lane."""
        return lane_sum(w * in_counted_rows(self, 0, eta, y, w))

    def derivative(self, eta: Array, y: Array, w: Array) -> Array:
        return in_counted_rows(self, 1, eta, y, w)

    def curvature(self, eta: Array, y: Array, w: Array) -> Array:
        """The diagonal part of the second derivative."""
        return abs(in_counted_rows(self, 2, eta, y, w))

    def deviance(self, eta: Array, y: Array, w: Array) -> Array:
        """Twice the mean loss above that of a perfect fit."""
        perfect = derivative(self, BEST_ETA, *stop_gradient((y, y)))
        here, lowest = (in_counted_rows(self, 0, each, y, w) for each in (eta, perfect))
        return 2 * lane_sum(w * (here - lowest))

    def null_scale(self, eta: Array, y: Array, w: Array) -> Array:
        """How much of the loss at the null fit `eta` could be explained: the unit of tolerances.

        The loss may hold any constant, so this is half of Pearson's statistic.
        """
        squares = lane_sum(w * self.derivative(eta, y, w) ** 2)
        return ratio(squares, 2 * lane_sum(w * self.curvature(eta, y, w)), otherwise=1.0)

    def initial_intercept(self, y: Array, w: Array) -> Array:
        """The intercept-only fit without an offset, or a start for finding it."""
        return 0 * (w * y).sum(axis=-1, keepdims=True)

    def prediction(self, eta: Array) -> Array:
        """`mean`, as the same kind of array as `eta`."""
        if self.structure.portable or namespace(eta) is not np:
            return self.mean(eta)
        with jax.enable_x64(True), eagerly():
            return np.asarray(self.mean(eta))

    # Optional: the duality gap.

    def fenchel_gap(self, eta: Array, y: Array, w: Array, dual: Array, scale: Array) -> Array:
        """``loss(eta) + loss*(theta) - theta . eta`` at ``theta = scale * w * dual``, or NaN."""
        return namespace(eta).full_like(scale, float("nan"))

    # Optional: a Hessian that is diagonal minus low rank, for a loss that couples predictors.

    def hessian_map(self, eta: Array, y: Array, w: Array) -> Callable[[Array], Array]:
        """The second derivative's product, as a function of the direction."""
        curvature = self.curvature(eta, y, w)
        return lambda direction: curvature * direction

    def hessian_correction(
        self, eta: Array, y: Array, w: Array, columns: Array, outputs: Array
    ) -> Array:
        """What to subtract from the curvature-weighted Gram of `columns` to get their Hessian.

        Column i of `columns`, of shape (..., m, rows), feeds the predictor ``outputs[i]``.
        """
        return 0.0

    # Optional: the primal-dual Newton method, for a loss whose curvature jumps.

    def model_curvature(self, eta: Array, y: Array, w: Array, expected: Array) -> Array:
        """The `curvature` for a Newton step, given the derivative that the last step `expected`."""
        return self.curvature(eta, y, w)

    def next_expectation(self, expected: Array, predicted: Array) -> Array:
        """Update `expected` with the derivative that a Newton step predicts."""
        return predicted

    # Optional: responses that are more than a column of numbers.

    def decode(self, y: Array) -> Array:
        """The rows of an encoded `y` that mean something to a user's score function."""
        return y

    def strata(self, y: Array) -> Array | None:
        """One number per row whose values folds should keep in balance."""
        return None

    def defect(self, response: Response, w: Array) -> str | None:
        """Why these weighted rows cannot be fitted with an intercept, if they cannot."""
        return None

    def for_rows(self, y: Array, w: Array) -> Self:
        """The same loss, prepared for many calls with just these `y` and `w`."""
        return self

    def __repr__(self) -> str:
        return self.name or type(self).__name__
