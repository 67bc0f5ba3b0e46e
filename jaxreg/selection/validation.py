"""Fitting folds and scoring them on their held-out rows."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, as_floats, concatenated, in_dtype, namespace, ratio
from jaxreg.devices import program, to_host
from jaxreg.fitting.inputs import check_data
from jaxreg.fitting.job import LAST_FOLD, Job
from jaxreg.fitting.options import Options
from jaxreg.fitting.precision import Mode
from jaxreg.losses import Loss
from jaxreg.losses.base import Response
from jaxreg.operators import Design
from jaxreg.problem import Problem
from jaxreg.selection.folds import make_folds
from jaxreg.selection.scores import HeldOut, Score, for_each_output, resolve_score
from jaxreg.solvers.solution import Request, Solution
from jaxreg.tracing import is_concrete
from jaxreg.tracing.host_linear import HostLinear

_COMPILED_ENTRIES = 2**23  # a larger X is not copied into the program


class Trials(NamedTuple):
    """Shape (folds, lambdas) from the strongest lambda down, or (folds, grid points, lambdas)."""

    scores: Array  # where each output is scored alone, an axis of outputs follows the folds
    status: Array  # this and the rest include the fold of all rows, if it was fitted
    gap: Array
    n_iter: Array


class _Rows(NamedTuple):
    """What scoring needs besides X, for some folds."""

    y: Array
    offset: Array | None
    held_out: Array
    training: Array
    y_shift: Array

    def take(self, rows: np.ndarray) -> "_Rows":
        return _Rows._make([*jax.tree.map(lambda array: array[:, rows], self[:-1]), self.y_shift])


class Validation(Job):
    """A job with one fold for each split of the rows and, if `refit`, a last fold of all rows."""

    def __init__(
        self,
        mode: Mode,
        X: Any,
        y: Any,
        options: Options,
        *,
        cv: Any,
        seed: int,
        groups: Any,
        score: Any,
        greater_is_better: bool | None,
        refit: bool,
        per_output: bool = False,
    ) -> None:
        data = check_data(mode, X, y, options)
        first = Response(data.response.y[:1], 1, True)
        scored = data._replace(response=first) if per_output else data
        self.score = resolve_score(score, greater_is_better, scored, mode.callers_x64)
        self.score = for_each_output(self.score) if per_output else self.score
        self._per_lam = (data.response.n_outputs,) * per_output
        training, held_out = make_folds(X, data, cv, seed, groups)
        self.n_folds = len(training)
        if refit:
            xp = namespace(training)
            training = xp.concatenate([training, xp.ones_like(training[:1])])
        super().__init__(mode, data, options, training)
        self.held_out = held_out * data.weights
        self._totals = self.held_out.sum(axis=1)

    def trials(self, request: Request) -> tuple[Trials, Any]:
        """Fit and score the folds of `request`. If one is of all rows, give its solution too."""

        def digest(folds: np.ndarray, solution: Solution) -> tuple[Trials, Any]:
            kept = None
            if folds[-1] == self.n_folds:
                kept = self.tidied(solution.select(np.array([-1])), request.penalty, LAST_FOLD)
            scores = self.scores(solution, int(folds[0])).swapaxes(1, -1)
            return Trials(scores, solution.status, solution.gap, solution.n_iter), kept

        parts, kept = zip(*self.solve_in_groups(request, digest), strict=True)
        return concatenated(parts), kept[-1]

    def scores(self, solution: Solution, first: int = 0) -> Array:
        """Shape (folds, lambdas), and perhaps outputs, for a solution whose folds start at `first`.

        The fold of all rows is skipped. A fold with no held-out weight scores NaN.
        """
        count = min(len(solution.coef), self.n_folds - first)
        problem = self.session.problem
        design = (
            problem.design if solution.columns is None else problem.design.take(solution.columns)
        )
        # A column that is constant in training may still have a coefficient.
        problem = problem.with_design(design.with_constant_columns())
        folds = slice(first, first + count)
        if not is_concrete((solution, problem)):
            traced = (
                self._scores_through_host if self.session.data_on_host else self._scores_on_device
            )
            return traced(problem, solution, folds)
        if self.score.built_in and not self.data.on_cpu:
            return to_host(self._scores_on_device(problem, solution, folds))
        coef, scores = (
            to_host(solution.coef),
            np.full((count, solution.coef.shape[1], *self._per_lam), np.nan),
        )
        for i in np.flatnonzero(self._totals[folds]):
            fold = slice(first + i, first + i + 1)
            design, rows = problem.design.select(fold), self._rows(fold)
            whole = problem.loss.structure.couples_rows and self.score.name == "deviance"
            kept = np.arange(design.n_rows) if whole else np.flatnonzero(rows.held_out)
            if self.data.on_cpu and not whole:
                product = design.take_rows(kept).dot(coef[i : i + 1])
            else:
                product = design.dot(coef[i : i + 1])[..., kept]
            intercept = solution.intercept[i]
            scores[i] = _score(self.score, problem.loss, product, intercept, rows.take(kept))[0]
        return scores

    def _scores_through_host(self, problem: Problem, solution: Solution, folds: slice) -> Array:
        """Differentiable, with the product by X in float64, and in NumPy unless it is compiled."""
        coef, intercept, design = solution.coef, solution.intercept, problem.design.select(folds)
        if len(coef) > (count := folds.stop - folds.start):
            coef, intercept = coef[:count], intercept[:count]
        shape = (*coef.shape[:-1], design.n_rows)
        compiled = math.inf if design.matrix.cost <= _COMPILED_ENTRIES else 0
        linear = HostLinear(design.dot, design.transpose_dot, coef.shape, shape, True, compiled)
        product = linear(coef)
        loss, rows = as_floats((problem.loss, self._rows(folds)), jnp, coef.dtype)
        score = _compiled_score if self.score.built_in else _score
        return score(self.score, loss, product, intercept, rows)

    def _scores_on_device(self, problem: Problem, solution: Solution, folds: slice) -> Array:
        placement, dtype = self.data.matrix.placement, self.data.dtype
        fits = in_dtype((problem.loss, problem.design.select(folds), *solution[:2]), dtype)
        rows = in_dtype(self._rows(folds), dtype)
        rows = _Rows._make([*placement.put(rows[:-1], rows=True), rows.y_shift])
        at_once = min(self.session.sizes.lams_to_score_at_once(), solution.coef.shape[1])
        score = _compiled_path_scores if self.score.built_in else _path_scores
        return score(self.score, at_once, *fits, rows)

    def _rows(self, folds: slice) -> _Rows:
        problem, data = self.session.problem, self.data
        training, held_out = problem.raw_weights[folds], self.held_out[folds]
        of_residuals = self.score.built_in and (data.offset is None or self.score.name != "r2")
        if (
            of_residuals and data.loss.structure.residual_only
        ):  # so a large mean of y is never rounded
            return _Rows(problem.y, None, held_out, training, np.zeros(()))
        return _Rows(data.response.y, data.offset, held_out, training, problem.y_shift)

    def summarize(self, scores: Array) -> tuple[Array, Array]:
        """The mean over folds, each weighted by its held-out weight, and its standard error.

        Folds where the score is undefined at every lambda are left out. Holding a row out again
        adds no data, so repeated folds do not shrink the standard error.
        """
        distinct = self.held_out.max(axis=0).sum()
        summary = _summary if namespace(scores, distinct) is np else _compiled_summary
        return summary(scores, self._totals[...], self._totals.sum() / distinct)

    @property
    def n_held_out(self) -> float:
        """How many equally weighted rows the held-out scores are worth. Needs concrete weights."""
        weights = self.data.weights[np.asarray(self.held_out).any(axis=0)]
        return float(weights.sum() ** 2 / (weights * weights).sum())


def _score(score: Score, loss: Loss, product: Array, intercept: Array, rows: _Rows) -> Array:
    eta = product + intercept + rows.y_shift
    eta = eta if rows.offset is None else eta + rows.offset
    totals = rows.held_out.sum(axis=1, keepdims=True)
    weights = (ratio(w, totals)[:, None, None] for w in (rows.held_out, rows.training))
    values = score.compute(HeldOut(loss, eta, rows.y, *weights))
    return namespace(eta).where(totals.T > 0, values[..., 0, 0].T, np.nan).T


def _path_scores(
    score: Score,
    at_once: int,
    loss: Loss,
    design: Design,
    coef: Array,
    intercept: Array,
    rows: _Rows,
) -> Array:
    """Score `at_once` lambdas at a time: all of their predictions may not fit in memory."""
    n_folds, n_lams = len(rows.held_out), coef.shape[1]
    batches = np.minimum(np.arange(-(-n_lams // at_once) * at_once), n_lams - 1)

    def of_batch(lams: Array) -> Array:
        product = design.dot(coef[:n_folds, lams])
        return _score(score, loss, product, intercept[:n_folds, lams], rows).swapaxes(0, 1)

    coef, intercept = jnp.asarray(coef), jnp.asarray(intercept)
    scores = jax.lax.map(of_batch, batches.reshape(-1, at_once))
    return jax.lax.collapse(scores, 0, 2)[:n_lams].swapaxes(0, 1)


def _summary(scores: Array, totals: Array, repeats: Array) -> tuple[Array, Array]:
    xp = namespace(scores)
    defined = ~xp.isnan(scores).all(axis=-1, keepdims=True)
    shares = defined * xp.asarray(totals, scores.dtype).reshape(-1, *(1,) * (scores.ndim - 1))
    shares = shares / shares.sum(axis=0)
    scores = xp.where(defined, scores, 0)
    mean = (shares * scores).sum(axis=0)
    variance = (shares * (scores - mean) ** 2).sum(axis=0) / xp.maximum(defined.sum(axis=0) - 1, 1)
    variance = variance * repeats
    positive = variance != 0  # the square root has no derivative at 0
    return mean, (positive * xp.sqrt(xp.where(positive, variance, 1))).astype(mean.dtype)


# Outside `jit`, differentiating these one operation at a time would cost more than the fit.
_compiled_path_scores = program(_path_scores, static=(0, 1))
_compiled_score = jax.jit(_score, static_argnums=0)
_compiled_summary = jax.jit(_summary)
