"""The smooth part of the objective, for every fold at once."""

import dataclasses
from typing import Any, Self

from jaxreg.backend import Array, lane_sum, namespace, pytree, ratio, static, stop_gradient
from jaxreg.designs import Design, Matrix, make_design, typical_rows
from jaxreg.losses import Loss
from jaxreg.problem.intercept import best_intercept


@pytree
class Problem:
    """A design, a response and a loss. A fold is a row of `weights`.

    Solvers work on the design's centred and scaled columns; `in_original_units` converts back.
    """

    design: Design
    loss: Loss
    y: Array  # (columns, rows)
    y_shift: Array  # taken out of y, and owed to the intercept
    offset: Array | None  # (outputs, rows)
    raw_weights: Array  # (folds, rows)
    weights: Array  # (folds, 1, 1, rows), summing to 1
    null_intercept: Array  # the fit without features, (folds, 1, outputs, 1)
    null_objective: Array
    null_curvature: Array
    fit_intercept: bool = static()
    standardize: bool = static()

    @property
    def n_folds(self) -> int:
        return self.weights.shape[0]

    @property
    def n_outputs(self) -> int:
        return self.null_intercept.shape[-2]

    @property
    def dtype(self) -> Any:
        return self.weights.dtype

    @property
    def intercept_moves(self) -> bool:
        """Whether the intercept depends on the coefficients. For least squares it does not."""
        return self.fit_intercept and not self.loss.quadratic

    @property
    def curvature(self) -> Array:
        """The diagonal of the Hessian at the null fit, made positive for constant columns."""
        variance = self.design.variance
        xp = namespace(variance)
        varies = variance > 0
        logs = lane_sum(xp.log(xp.where(varies, variance, 1)))
        typical = xp.exp(ratio(logs, lane_sum(varies.astype(variance.dtype))))
        return self.null_curvature * xp.where(varies, variance, typical)

    def predict(self, coef: Array, intercept: Array) -> Array:
        eta = self.design.dot(coef) + intercept
        return eta if self.offset is None else eta + self.offset

    def gradient(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        """The loss gradient in the coefficients and in the intercept."""
        eta = self.predict(coef, intercept)
        rows = self.weights * self.loss.derivative(eta, self.y, self.weights)
        return self.design.transpose_dot(rows), rows.sum(axis=-1, keepdims=True)

    def in_original_units(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        design = self.design
        centre = (design.mean + design.shift) / design.scale
        intercept = intercept + self.y_shift - (coef * centre).sum(axis=-1, keepdims=True)
        if self.loss.relative_outputs:
            intercept = intercept - intercept.mean(axis=-2, keepdims=True)
        return coef / design.scale, intercept if self.fit_intercept else 0 * intercept

    def select(self, folds: Any) -> Self:
        """Keep some folds, by a slice or an index array."""
        names = ("raw_weights", "weights", "null_intercept", "null_objective", "null_curvature")
        chosen = {name: getattr(self, name)[folds] for name in names}
        return dataclasses.replace(self, design=self.design.select(folds), **chosen)

    def is_valid(self) -> Array:
        """Whether the data are free of NaN, infinities and negative weights."""
        xp, design = namespace(self.y), self.design
        finite = xp.isfinite(design.mean.sum() + self.null_objective.sum())
        return finite & xp.isfinite(design.variance).all() & (self.weights.min() >= 0)

    def with_design(self, design: Design) -> Self:
        return dataclasses.replace(self, design=design)


def make_problem(
    matrix: Matrix,
    y: Array,
    raw_weights: Array,
    offset: Array | None,
    loss: Loss,
    *,
    n_outputs: int,
    fit_intercept: bool,
    standardize: bool,
) -> Problem:
    """Set up one fold for each row of `raw_weights`. All arrays come from one namespace."""
    xp = namespace(y)
    weights = raw_weights / raw_weights.sum(axis=1, keepdims=True)
    sample = typical_rows(stop_gradient(raw_weights).max(axis=0))
    centre = fit_intercept or not loss.has_intercept  # such a loss ignores any shift of eta
    fit_intercept = fit_intercept and loss.has_intercept
    design = make_design(matrix, weights, sample, centre=centre, standardize=standardize)
    weights = weights[:, None, None]

    y_shift = xp.zeros((n_outputs, 1), y.dtype)
    if loss.residual_only:
        y, offset = (y if offset is None else y - offset), None
        if fit_intercept:  # makes a constant response exactly zero
            y_shift = xp.sort(y[:, sample], axis=1)[:, len(sample) // 2, None]
            y = y - y_shift

    eta = xp.zeros((n_outputs, matrix.shape[0]), y.dtype) if offset is None else offset
    intercept = xp.zeros((len(weights), 1, n_outputs, 1), y.dtype)
    if fit_intercept:
        intercept = best_intercept(loss, eta, y, weights)
    eta = eta + intercept
    objective = loss.null_scale(eta, y, weights)
    curvature = loss.model_curvature(eta, y, weights, 0.0)
    if loss.relative_outputs:  # each output's own share of the normalization
        curvature = curvature * (1 - curvature)
    curvature = lane_sum(weights * curvature) / n_outputs
    # A response that the intercept fits perfectly leaves only rounding to measure gaps against.
    limits = xp.finfo(y.dtype)
    noise = limits.eps * (lane_sum(weights * eta * eta) if loss.residual_only else curvature)
    objective = xp.maximum(objective, xp.maximum(limits.eps**0.25 * noise, limits.tiny**0.75))
    return Problem(
        design,
        loss,
        y,
        y_shift,
        offset,
        raw_weights,
        weights,
        intercept,
        objective,
        xp.where(curvature > 0, curvature, 1),
        fit_intercept,
        standardize,
    )
