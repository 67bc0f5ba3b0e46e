"""What every loss offers. A loss sees the linear predictor, never the design."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

from jaxreg.backend import Array, lane_sum, namespace
from jaxreg.storage import Restorable


class Response(NamedTuple):
    """A checked response."""

    y: Array  # (columns, rows)
    n_outputs: int  # linear predictors per row
    squeeze: bool  # whether results drop the axis of outputs
    classes: tuple[Any, ...] | None = None


class Loss(Restorable):
    """A convex function of the linear predictor ``eta``, zero at a perfect fit.

    ``eta`` has shape (..., outputs, rows). The weights ``w`` broadcast against it and sum to 1
    over rows. Derivatives are per row: multiply by ``w`` for the gradient.

    Examples:
        >>> jaxreg.fit([[0], [1]], [1, 3], jaxreg.ridge(1.0), loss="poisson").loss
        poisson
    """

    name: ClassVar[str]
    quadratic: ClassVar[bool] = False  # the second derivative is 1 everywhere
    residual_only: ClassVar[bool] = False  # depends on y - eta alone
    has_intercept: ClassVar[bool] = True
    takes_labels: ClassVar[bool] = False
    portable: ClassVar[bool] = True  # runs on NumPy arrays as well as on JAX arrays
    couples_rows: ClassVar[bool] = False  # rows cannot be scored apart from one another
    couples_predictors: ClassVar[bool] = False  # the second derivative is not diagonal
    relative_outputs: ClassVar[bool] = False  # only differences between outputs matter
    has_gap: ClassVar[bool] = True
    first_order_gap: ClassVar[bool] = False  # `fenchel_gap` is linear in 1 - scale, not quadratic
    unbounded_fit: ClassVar[str | None] = None  # why an unpenalized fit may not exist

    def encode(self, y: Array, weights: Array) -> Response:
        """Check `y`, of shape (rows,) or (rows, columns), in the rows with positive weight.

        A loss that `takes_labels` gets a concrete `y` as `Labels`.
        """
        return Response(y.reshape(len(y), -1).T, 1 if y.ndim == 1 else y.shape[1], y.ndim == 1)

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

    def pointwise(self, eta: Array, y: Array) -> Array:
        raise NotImplementedError

    def value(self, eta: Array, y: Array, w: Array) -> Array:
        """Half the mean deviance in each lane."""
        return lane_sum(w * self.pointwise(eta, y))

    def deviance(self, eta: Array, y: Array, w: Array) -> Array:
        """Twice the mean loss above that of a perfect fit."""
        return 2 * self.value(eta, y, w)

    def derivative(self, eta: Array, y: Array, w: Array) -> Array:
        raise NotImplementedError

    def curvature(self, eta: Array, y: Array, w: Array) -> Array:
        """The diagonal part of the second derivative."""
        raise NotImplementedError

    def model_curvature(self, eta: Array, y: Array, w: Array, expected: Array) -> Array:
        """The `curvature` for a Newton step, given the derivative that the last step `expected`."""
        return self.curvature(eta, y, w)

    def next_expectation(self, expected: Array, predicted: Array) -> Array:
        """Update `expected` with the derivative that a Newton step predicts."""
        return predicted

    def null_scale(self, eta: Array, y: Array, w: Array) -> Array:
        """How much of the loss at the null fit `eta` could be explained: the unit of tolerances."""
        return self.value(eta, y, w)

    def hessian_map(self, eta: Array, y: Array, w: Array) -> Callable[[Array], Array]:
        """The second derivative's product, as a function of the direction."""
        curvature = self.curvature(eta, y, w)
        return lambda direction: curvature * direction

    def hessian_product(self, eta: Array, y: Array, w: Array, direction: Array) -> Array:
        return self.hessian_map(eta, y, w)(direction)

    def hessian_correction(
        self, eta: Array, y: Array, w: Array, columns: Array, outputs: Array
    ) -> Array:
        """What to subtract from the curvature-weighted Gram of `columns` to get their Hessian.

        Column i of `columns`, of shape (..., m, rows), feeds the predictor ``outputs[i]``.
        Only losses that couple rows or outputs need it.
        """
        raise NotImplementedError

    def fenchel_gap(self, eta: Array, y: Array, w: Array, dual: Array, scale: Array) -> Array:
        """``loss(eta) + loss*(theta) - theta . eta`` at ``theta = scale * w * dual``, or NaN."""
        return namespace(eta).full_like(scale, float("nan"))

    def initial_intercept(self, y: Array, w: Array) -> Array:
        """The intercept-only fit without an offset, or a start for finding it."""
        return (w * y).sum(axis=-1, keepdims=True)

    def mean(self, eta: Array) -> Array:
        """The mean response that `eta` stands for."""
        return eta

    def __repr__(self) -> str:
        return self.name
