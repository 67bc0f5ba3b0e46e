"""How far a fit is from optimal: its duality gap and its stationarity residual.

For a dual point theta with ``X' theta`` in the domain of the penalty's conjugate, the gap
``loss(eta) + loss*(theta) + penalty(b) + penalty*(-X' theta)`` bounds the distance to the minimum.
theta is the loss's gradient, scaled down until it is feasible (Ndiaye et al., 2017).
"""

import enum
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxreg.backend import Array, clip, lane_max, lane_sum, matmul, namespace
from jaxreg.penalties import Penalty, lanes
from jaxreg.problem.newton import newton_step
from jaxreg.problem.problem import Problem

# Projecting on more unpenalized coefficients than this would cost more than the fit.
_MAX_FREE = 3000
# Without a duality gap, the residual must be under this share of the tolerance.
GAPLESS_STRICTNESS = 0.01


class Status(enum.IntEnum):
    CONVERGED = 0
    UNFINISHED = 1
    IMPRECISE = 2  # float32 cannot tell whether it is the solution
    COLLINEAR = 3  # a better fit may exist than rounding lets the certificate see
    UNBOUNDED = 4  # the objective falls forever along unpenalized coefficients
    INVALID = 5  # traced input that the checks on concrete input would have refused


class Evaluation(NamedTuple):
    """The loss's side of a certificate, at a dual point orthogonal to the free directions."""

    neg_grad: Array  # the negative gradient in the coefficients
    loss_gap: Callable[[Array], Array]  # the loss's share of the gap, given the dual's scale
    decrement: Array = 0.0  # the squared length of the Newton step in the free directions
    runaway: Array = False  # whether that step still moves some predictor far


class Certificate(NamedTuple):
    gap: Array
    residual: Array
    status: Array


def free_features(penalty: Penalty, problem: Problem) -> np.ndarray:
    """The features that no lane penalizes, unless too many. Traced numbers count as nonzero."""
    mask: Array = np.asarray(lanes.known_part(penalty).unpenalized())
    if not mask.any():
        return np.zeros(0, int)
    mask = mask.reshape(-1, mask.shape[-1] if mask.ndim else 1).all(axis=0)
    free = np.flatnonzero(np.broadcast_to(mask, problem.design.n_features))
    matrix = problem.design.matrix
    fits_memory = len(free) * matrix.shape[0] * problem.n_folds <= matrix.cost + 2**24
    return free if fits_memory and len(free) * problem.n_outputs <= _MAX_FREE else free[:0]


def evaluate(problem: Problem, eta: Array, free: Array) -> Evaluation:
    xp = namespace(eta)
    loss, y, w = problem.loss, problem.y, problem.weights
    dual = loss.derivative(eta, y, w)
    columns = [problem.design.take(free).columns()] if len(free) else []
    if problem.intercept_moves:
        columns.append(xp.ones_like(w))
    decrement, runaway = 0.0, False
    if columns:
        basis, rows = xp.concatenate(columns, axis=-2), w * dual
        coupled = loss.structure.couples_predictors
        curvature = loss.curvature(eta, y, w)
        change = matmul(newton_step(loss, eta, y, w, rows, basis, w * curvature), basis)
        decrement = abs(lane_sum(rows * change))
        if loss.structure.log_scale and len(free):
            runaway = lane_max(abs(change) * (w > 0)) > 0.3
        dual = dual + (loss.hessian_map(eta, y, w)(change) if coupled else curvature * change)
        if loss.structure.couples_rows:
            return _along_gradient(problem, eta, change, dual)._replace(
                decrement=decrement, runaway=runaway
            )
    neg_grad = problem.design.transpose_dot(-w * dual, balanced=True)
    loss_gap = functools.partial(loss.fenchel_gap, eta, y, w, dual)
    return Evaluation(neg_grad, loss_gap, decrement, runaway)


def evaluate_at(
    problem: Problem, coef: Array, intercept: Array, free: Array, columns: Array = None
) -> Evaluation:
    """`evaluate`, for coefficients of all features or of `columns`, by the Grams if possible."""
    if problem.grams is not None and not len(free):
        neg_grad = problem.gram_neg_grad(coef)
        return gram_evaluation(coef, problem.correlation, neg_grad, problem.null_objective)
    used = problem if columns is None else problem.with_design(problem.design.take(columns))
    return evaluate(problem, used.predict(coef, intercept), free)


def gram_evaluation(coef: Array, correlation: Array, neg_grad: Array, null: Array) -> Evaluation:
    """For least squares, from its negative gradients at zero and at `coef`."""
    loss = null - lane_sum(coef * (correlation + neg_grad)) / 2
    return Evaluation(neg_grad, lambda scale: (1 - scale) ** 2 * loss)


def _along_gradient(problem: Problem, eta: Array, change: Array, linearized: Array) -> Evaluation:
    """A loss that couples rows has a bound only along its own gradients: use that after `change`.

    After a short Newton step, that gradient is orthogonal to the free directions up to rounding.
    """
    xp, loss, y, w = namespace(eta), problem.loss, problem.y, problem.weights
    short = lane_max(abs(change) * (w > 0)) < xp.finfo(eta.dtype).eps ** 0.25
    moved = eta + xp.where(short, change, 0)
    dual = xp.where(short, loss.derivative(moved, y, w), linearized)
    saved, along = loss.value(eta, y, w) - loss.value(moved, y, w), lane_sum(w * dual * change)

    def loss_gap(scale: Array) -> Array:
        gap = loss.fenchel_gap(moved, y, w, dual, scale) + saved + scale * along
        return xp.where(short, gap, xp.nan)

    return Evaluation(problem.design.transpose_dot(-w * dual, balanced=True), loss_gap)


def stationarity(penalty: Penalty, coef: Array, neg_grad: Array, curvature: Array) -> Array:
    """The largest entry of the proximal gradient, with each column in its own units."""
    xp = namespace(coef)
    metric = curvature
    if penalty.structure.coupling != "entry":
        metric = xp.exp(penalty.block_mean(xp.log(curvature)))
    if not penalty.structure.convex:  # a long step would jump to another local solution
        metric = metric / xp.finfo(coef.dtype).eps ** 0.2
    move = penalty.proximal_map(1 / metric)(coef + neg_grad / metric) - coef
    move = xp.maximum(abs(move) - 4 * xp.finfo(coef.dtype).eps * abs(coef), 0)
    return lane_max(move * (metric / xp.sqrt(curvature)))


def duality_gap(
    penalty: Penalty, coef: Array, evaluation: Evaluation, curvature: Array, null: Array
) -> Array:
    """The smallest gap that the penalty's dual points give, or NaN if it has none."""
    xp = namespace(coef)
    # A gradient is known only to rounding, which must not count as leaving the dual ball.
    size = xp.sqrt(curvature)
    noise = 4 * xp.finfo(coef.dtype).eps * size * (xp.sqrt(2 * null) + lane_sum(size * abs(coef)))
    neg_grad = evaluation.neg_grad - clip(evaluation.neg_grad, -noise, noise)
    neg_grad = xp.where(penalty.unpenalized() & (abs(neg_grad) < 1e3 * noise), 0, neg_grad)
    value, alignment = penalty.value(coef), lane_sum(coef * evaluation.neg_grad)
    gap = xp.full_like(value, xp.nan)
    for scale, conjugate in penalty.dual_points(neg_grad):
        candidate = evaluation.loss_gap(scale) + value + conjugate - scale * alignment
        usable = (scale > 1e-12) & xp.isfinite(conjugate)
        gap = xp.fmin(gap, xp.where(usable, candidate, xp.nan))
    return xp.maximum(gap, 0)


def certify(
    penalty: Penalty,
    coef: Array,
    evaluation: Evaluation,
    curvature: Array,
    null: Array,
    tol: Array,
    residual: Array | None = None,
    multiscale: bool = False,
) -> Certificate:
    """Judge each lane against `tol`, relative to the null objective `null`.

    A small gap alone would allow coefficient errors near its square root, so the residual must be
    small too; where no gap exists it must be smaller still. A solver that splits the penalty
    passes its own `residual`, since there is no prox to compute one with. So does one whose prox
    couples columns of very different scales: the gradient's rounding in the large ones
    would swamp both the prox and the gap.
    """
    xp = namespace(coef)
    if residual is None:
        residual = stationarity(penalty, coef, evaluation.neg_grad, curvature)
    residual = xp.maximum(residual, xp.sqrt(evaluation.decrement)) / xp.sqrt(2 * null)
    gap = duality_gap(penalty, coef, evaluation, curvature, null) / null
    strict = tol * (GAPLESS_STRICTNESS if coef.dtype == np.float64 else 0.2)
    if multiscale or not penalty.structure.tight_gap:
        gap = xp.where((gap > tol) & (residual <= strict), xp.nan, gap)
    converged = xp.where(xp.isnan(gap), residual <= strict, (gap <= tol) & (residual <= tol))
    status = xp.where(converged, Status.CONVERGED, Status.UNFINISHED)
    status = xp.where(evaluation.runaway, Status.UNFINISHED, status)
    flat = residual <= xp.finfo(coef.dtype).eps ** 0.3
    status = xp.where(evaluation.runaway & flat, Status.UNBOUNDED, status)
    return Certificate(gap, residual, status.astype(np.int32))
