"""What `tune` minimizes: one differentiable number for a penalty's solution."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, lane_sum
from jaxreg.fitting.inputs import check_data
from jaxreg.fitting.job import Job
from jaxreg.fitting.options import Options
from jaxreg.fitting.precision import Mode
from jaxreg.penalties import Penalty
from jaxreg.penalties.parameters import number
from jaxreg.selection.scores import HeldOut, Score, resolve_score
from jaxreg.selection.validation import Validation
from jaxreg.solvers.solution import Solution
from jaxreg.tuning.adjoint import Partials
from jaxreg.tuning.leverage import Leverage, Leverages, Rows


class Criterion(NamedTuple):
    name: str
    job: Job
    loss: Callable[[Penalty, Solution], Array]
    n_rows: float  # how many rows the loss is worth, as evidence
    factor: float = 1.0  # multiplies the penalty of the fits that are scored
    partials: Callable[[Penalty, Solution], tuple[Array, Partials]] | None = None  # with the loss


def make_criterion(
    mode: Mode, X: Any, y: Any, options: Options, kind: Any, noise_variance: Any, **scoring: Any
) -> Criterion:
    """`scoring` holds `Validation`'s keywords."""
    if not callable(kind) and kind not in ("cv", "loo", "sure"):
        raise ValueError(f"criterion must be 'cv', 'loo', 'sure' or a function, not {kind!r}")
    if (kind == "sure") != (noise_variance is not None):
        raise ValueError("criterion='sure' needs noise_variance, and no other criterion takes it")
    if kind == "cv":
        # A score function is differentiated in 64-bit mode, and its values must agree with that.
        wide = mode._replace(callers_x64=True)
        return _cross_validation(_Folds(wide, X, y, options, refit=False, **scoring))

    job = Job(mode, check_data(mode, X, y, options), options)
    weights = np.asarray(job.data.weights)
    n_rows = weights.sum() ** 2 / (weights * weights).sum()
    if callable(kind):
        return Criterion("criterion", job, _of_fit(job, kind), n_rows)
    loss = job.data.loss
    if job.data.response.n_outputs > 1 or loss.structure.couples_rows:
        raise ValueError(f"criterion={kind!r} needs one response and independent rows: use 'cv'")
    if kind == "sure":
        if not loss.structure.quadratic:
            raise ValueError(f"criterion='sure' needs the squared loss, not {loss}")
        sure = Leverages(job, _sure, number(noise_variance, "noise_variance"))
        return Criterion("SURE", job, sure.loss, n_rows, partials=sure.partials)
    score = resolve_score(scoring["score"], scoring["greater_is_better"], job.data, True)
    each = Leverages(job, _LeaveOneOut(score), compiles=score.built_in)
    # The formula drops a row without renormalizing the others' weights, which a refit would do.
    name = f"leave-one-out {score.name}"
    return Criterion(name, job, each.loss, n_rows, 1 - 1 / n_rows, each.partials)


class _Folds(Validation):
    @property
    def scores_the_loss(self) -> bool:
        """Whether the score is a multiple of the loss on the held-out rows."""
        squares = self.score.name == "mse" and self.data.loss.structure.quadratic
        return self.score.built_in and (squares or self.score.name == "deviance")

    def partials(self, solution: Solution) -> Partials:
        """Of the mean score, if it `scores_the_loss`."""
        problem, loss = self.problem, self.problem.loss
        eta = problem.predict(solution.coef, solution.intercept)

        def slopes(weights: np.ndarray) -> np.ndarray:
            weights = weights[:, None, None]
            return np.where(weights > 0, weights * loss.derivative(eta, problem.y, weights), 0)

        if loss.structure.couples_rows:
            rows = slopes(problem.raw_weights + self.held_out) - slopes(problem.raw_weights)
        else:
            rows = slopes(self.held_out)
        rows *= 2 / self._totals.sum() / (problem.n_outputs if self.score.name == "mse" else 1)
        return Partials(problem.design.transpose_dot(rows), rows.sum(axis=-1, keepdims=True))


def _cross_validation(job: _Folds) -> Criterion:
    def loss(penalty: Penalty, solution: Solution) -> Array:
        mean = job.summarize(job.scores(solution))[0].reshape(())
        return -mean if job.score.greater_is_better else mean

    def partials(penalty: Penalty, solution: Solution) -> tuple[Array, Partials]:
        return loss(penalty, solution), job.partials(solution)

    known = partials if job.scores_the_loss else None
    return Criterion(f"CV {job.score.name}", job, loss, job.n_held_out, partials=known)


def _of_fit(job: Job, function: Callable[..., Array]) -> Callable[[Penalty, Solution], Array]:
    def loss(penalty: Penalty, solution: Solution) -> Array:
        value = function(job.as_fit(solution))
        if jnp.shape(value) != ():
            raise ValueError(f"criterion must return one number, not shape {jnp.shape(value)}")
        return value

    return loss


@dataclasses.dataclass(frozen=True)
class _LeaveOneOut:
    score: Score

    def __call__(self, rows: Rows, fit: Leverage) -> Array:
        eta = fit.eta + fit.influence * fit.slope / (1 - fit.hat) + (rows.response - rows.y)
        value = self.score.compute(HeldOut(rows.loss, eta, rows.response, *[rows.weights] * 2))
        return -value if self.score.greater_is_better else value


def _sure(rows: Rows, fit: Leverage, noise_variance: Array) -> Array:
    return lane_sum(rows.weights * (fit.slope**2 + 2 * noise_variance * fit.hat))
