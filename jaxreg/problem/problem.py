"""The smooth part of the objective, for every fold at once."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import (
    Array,
    as_floats,
    in_dtype,
    lane_product,
    lane_sum,
    namespace,
    pytree,
    ratio,
    static,
)
from jaxreg.losses import Loss
from jaxreg.operators import Design, Matrix, make_design, typical_rows
from jaxreg.operators.dense import ninther
from jaxreg.problem.intercept import best_intercept
from jaxreg.tracing import is_concrete, is_traced

_COPIED_ENTRIES = 2**13


@pytree
class Problem:
    """A design, a response and a loss. A fold is a row of `weights`.

    Solvers work on the design's centred and scaled columns; `in_original_units` converts back.
    Coefficients have shape (folds, lambdas, outputs, features).

    Examples:
        >>> class Peek(jaxreg.solvers.WorkingSet):
        ...     def solve(self, problem, penalty, init, settings):
        ...         print(problem.curvature.ravel())
        ...         return super().solve(problem, penalty, init, settings)
        >>> fit = jaxreg.fit([[0], [4]], [0, 1], jaxreg.lasso(0.1), solver=Peek())
        [4.]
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
    # For least squares, once they have been formed (grams.py):
    correlation: Array = None  # the negative gradient at zero
    grams: Array = None  # (folds, features, features)

    @property
    def n_folds(self) -> int:
        return self.raw_weights.shape[0]

    @property
    def n_outputs(self) -> int:
        return self.null_intercept.shape[-2]

    @property
    def dtype(self) -> Any:
        return self.weights.dtype

    @property
    def intercept_moves(self) -> bool:
        """Whether the intercept depends on the coefficients. For least squares it does not."""
        return self.fit_intercept and not self.loss.structure.quadratic

    @property
    def curvature(self) -> Array:
        """The diagonal of the Hessian at the null fit, made positive for constant columns."""
        variance = self.design.variance
        xp = namespace(variance)
        varies = variance > 0
        if xp is np and varies.all():
            return self.null_curvature * variance
        logs = lane_sum(xp.log(xp.where(varies, variance, 1)))
        typical = xp.exp(ratio(logs, lane_sum(varies.astype(variance.dtype))))
        return self.null_curvature * xp.where(varies, variance, typical)

    def predict(self, coef: Array, intercept: Array) -> Array:
        """The linear predictor, of shape (folds, lambdas, outputs, rows)."""
        eta = self.design.dot(coef, intercept)
        return eta if self.offset is None else eta + self.offset

    def gradient(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        """The loss gradient in the coefficients and in the intercept."""
        return self.gradient_at(self.predict(coef, intercept))

    def gradient_at(self, eta: Array) -> tuple[Array, Array]:
        rows = self.weights * self.loss.derivative(eta, self.y, self.weights)
        return self.design.transpose_dot(rows), rows.sum(axis=-1, keepdims=True)

    def gram_neg_grad(self, coef: Array) -> Array:
        """The negative gradient of least squares, from the `grams` and not from the rows."""
        return self.correlation - lane_product(self.grams, coef)

    def null_fit(self, n_lams: int = 1) -> tuple[Array, Array]:
        """The coefficients and the intercept of the fit without features, for each lambda."""
        xp, shape = namespace(self.null_intercept), (self.n_folds, n_lams, self.n_outputs)
        coef = xp.zeros((*shape, self.design.n_features), self.null_intercept.dtype)
        return coef, self.null_intercept + coef[..., :1]

    def in_original_units(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        design = self.design
        intercept = intercept + self.y_shift - design.at_mean_row(coef)
        if self.loss.structure.relative_outputs:
            intercept = intercept - intercept.mean(axis=-2, keepdims=True)
        coef = coef / design.scale if self.standardize else coef
        return coef, intercept if self.fit_intercept else 0 * intercept

    def select(self, folds: Any) -> Self:
        """Keep some folds, by a slice or an index array."""
        if isinstance(folds, slice) and range(self.n_folds)[folds] == range(self.n_folds):
            return self
        names = ("raw_weights", "weights", "null_intercept", "null_objective", "null_curvature")
        fields = {name: getattr(self, name) for name in (*names, "correlation", "grams")}
        chosen = {name: field[folds] for name, field in fields.items() if field is not None}
        return dataclasses.replace(self, design=self.design.select(folds), **chosen)

    def with_loss(self, loss: Loss | None) -> Self:
        """`loss` may have numbers for each lambda, with the four axes of coefficients."""
        return self if loss is None else dataclasses.replace(self, loss=loss)

    def at(self, lams: Any) -> Self:
        """Keep some lambdas' loss. An index of shape (folds, lambdas) gives each fold its own."""
        return self.map_lanes(lambda leaf: leaf[0, lams] if np.ndim(lams) > 1 else leaf[:, lams])

    def map_lanes(self, change: Callable[[Array], Array]) -> Self:
        """Change each of the loss's numbers that varies with lambda."""
        leaves, structure = jax.tree.flatten(self.loss)
        varies = [np.ndim(leaf) == 4 and leaf.shape[1] > 1 for leaf in leaves]
        changed = (
            change(leaf) if flag else leaf for leaf, flag in zip(leaves, varies, strict=True)
        )
        return self.with_loss(jax.tree.unflatten(structure, changed)) if any(varies) else self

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
    dtype: np.dtype,
    n_outputs: int,
    fit_intercept: bool,
    standardize: bool,
    counted: Array = None,
    shifts: bool = True,
) -> Problem:
    """Set up one fold for each row of `raw_weights`: in JAX if anything is traced, else in NumPy.

    Large means are taken out of X and y before they are rounded to `dtype`, unless `shifts` is
    False. `counted` marks the rows that are fitted or scored, if some are neither.
    """
    xp = np if is_concrete((matrix, y, raw_weights, offset, loss)) else jnp
    centre = (
        fit_intercept or not loss.structure.has_intercept
    )  # such a loss ignores any shift of eta
    fit_intercept = fit_intercept and loss.structure.has_intercept
    known = np.arange(1, 18, 2) * matrix.shape[0] // 18
    if not (is_traced(raw_weights) or raw_weights.all()):
        known = typical_rows(raw_weights)

    def sample_for(values: Array) -> Array:
        if not is_traced(raw_weights):
            return known
        # Under `vmap` over weights, a shift for each element would copy a large X as many times.
        return typical_rows(raw_weights, values if matrix.cost > _COPIED_ENTRIES else None)

    y_shift: Array = np.zeros((n_outputs, 1), dtype)
    if loss.structure.residual_only and shifts:
        if offset is not None and (is_traced(y) or not is_traced(offset)):
            y, offset = y - offset, None
        if fit_intercept and xp is jnp and not is_traced(y):
            y, y_shift = _less_median(y, known)
        y, offset = (y if offset is None else y - offset), None
        if fit_intercept:  # makes a constant response exactly zero
            y, median = _less_median(y, sample_for(y))
            y_shift = y_shift + median

    x_shift, sample = None, sample_for(matrix.values) if shifts else None
    if xp is jnp and shifts:
        if centre and matrix.in_numpy:
            matrix, x_shift = matrix.shifted(known, by_column=False)
        elif centre and counted is not None:
            matrix, x_shift = matrix.shifted_in(counted) or (matrix, None)
        matrix, sample = as_floats(matrix, jnp, dtype), jnp.asarray(sample)
    y, raw_weights, offset, loss = as_floats((y, raw_weights, offset, loss), xp, dtype)
    weights = raw_weights / raw_weights.sum(axis=1, keepdims=True)
    design = make_design(matrix, weights, sample, centre=centre, standardize=standardize)
    if x_shift is not None:
        design = dataclasses.replace(design, shift=design.shift + x_shift.astype(dtype))
    weights = weights[:, None, None]

    eta = xp.zeros((n_outputs, matrix.shape[0]), y.dtype) if offset is None else offset
    intercept = xp.zeros((len(weights), 1, n_outputs, 1), y.dtype)
    if fit_intercept:
        intercept = best_intercept(loss, eta, y, weights)
    eta = intercept if loss.structure.quadratic else eta + intercept  # y holds the offset then
    objective = loss.null_scale(eta, y, weights)
    curvature = xp.ones(objective.shape, y.dtype)
    if not loss.structure.quadratic:
        curvature = loss.model_curvature(eta, y, weights, 0.0)
        if loss.structure.relative_outputs:  # each output's own share of the normalization
            curvature = curvature * (1 - curvature)
        curvature = lane_sum(weights * curvature) / n_outputs
    # A response that the intercept fits perfectly leaves only rounding to measure gaps against.
    limits = xp.finfo(y.dtype)
    noise = limits.eps * (
        lane_sum(intercept * intercept) if loss.structure.residual_only else curvature
    )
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


def _less_median(y: Array, sample: Array) -> tuple[Array, Array]:
    xp = namespace(y, sample)
    median = ninther(xp.asarray(y).T[sample])[:, None]
    return y - median, median


def bare(problem: Problem) -> Problem:
    """Only what `in_double_precision` needs, so that a program need not compute the rest twice."""
    outputs = np.zeros((1, 1, problem.n_outputs, 1))
    derived: Any = dict.fromkeys(("y_shift", "weights", "null_objective", "null_curvature"))
    derived |= {"grams": None, "correlation": None}
    # Columns that are not centred keep their large means, beside which their scales would be lost.
    centred = problem.fit_intercept or not problem.loss.structure.has_intercept
    design = problem.design.bare(keeps_scale=problem.standardize and not centred)
    return dataclasses.replace(problem, design=design, null_intercept=outputs, **derived)


def in_double_precision(problem: Problem) -> Problem:
    """Set up a `bare` problem again in float64. A whole one that is in float64 is kept."""
    if problem.weights is not None and problem.dtype == np.float64:
        return problem
    matrix = in_dtype(problem.design, np.float64).settled().matrix
    given = matrix, problem.y, problem.raw_weights, problem.offset
    wide = make_problem(
        *in_dtype((*given, problem.at(slice(-1, None)).loss), np.float64),
        dtype=np.dtype(np.float64),
        n_outputs=problem.n_outputs,
        fit_intercept=problem.fit_intercept or not problem.loss.structure.has_intercept,
        standardize=problem.standardize,
        shifts=False,
    )
    if problem.design.mean is None and problem.design.scale is not None:
        wide = wide.with_design(wide.design.with_scale(in_dtype(problem.design.scale, np.float64)))
    return wide.with_loss(in_dtype(problem.loss, np.float64))
