"""What `tune` minimizes: one differentiable number for a penalty's solution."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, lane_sum
from jaxreg.fitting.job import Job, Options, checked
from jaxreg.fitting.precision import Mode
from jaxreg.penalties import Penalty
from jaxreg.penalties.parameters import number
from jaxreg.selection.scores import HeldOut, resolve_score
from jaxreg.selection.validation import Validation
from jaxreg.solvers.solution import Solution
from jaxreg.tuning.leverage import leverage


class Criterion(NamedTuple):
    name: str
    job: Job
    loss: Callable[[Penalty, Solution], Array]
    n_rows: float  # how many rows the loss is worth, as evidence
    factor: float = 1.0  # multiplies the penalty of the fits that are scored


def make_criterion(
    mode: Mode, X: Any, y: Any, options: Options, kind: Any, noise_variance: Any, **scoring: Any
) -> Criterion:
    """`scoring` holds `Validation`'s keywords."""
    if not callable(kind) and kind not in ("cv", "loo", "sure"):
        raise ValueError(f"criterion must be 'cv', 'loo', 'sure' or a function, not {kind!r}")
    if (kind == "sure") != (noise_variance is not None):
        raise ValueError("criterion='sure' needs noise_variance, and no other criterion takes it")
    if kind == "cv":
        return _cross_validation(Validation(mode, X, y, options, refit=False, **scoring))

    job = Job(mode, checked(mode, X, y, options), options)
    weights = np.asarray(job.data.weights)
    n_rows = weights.sum() ** 2 / (weights * weights).sum()
    if callable(kind):
        return Criterion("criterion", job, _of_fit(job, kind), n_rows)
    loss = job.data.loss
    if job.data.response.n_outputs > 1 or loss.couples_rows:
        raise ValueError(f"criterion={kind!r} needs one response and independent rows: use 'cv'")
    if kind == "sure":
        if not loss.quadratic:
            raise ValueError(f"criterion='sure' needs the squared loss, not {loss}")
        return Criterion("SURE", job, _sure(job, number(noise_variance, "noise_variance")), n_rows)
    score = resolve_score(scoring["score"], scoring["greater_is_better"], job.data)
    sign = -1 if score.greater_is_better else 1

    def leave_one_out(penalty: Penalty, solution: Solution) -> Array:
        problem, y = job.problem, job.data.response.y
        fit = leverage(job, penalty, solution)
        eta = fit.eta + fit.influence * fit.slope / (1 - fit.hat) + (y - problem.y)
        return sign * score.compute(HeldOut(loss, eta, y, *[problem.weights] * 2)).reshape(())

    # The formula drops a row without renormalizing the others' weights, which a refit would do.
    return Criterion(f"leave-one-out {score.name}", job, leave_one_out, n_rows, 1 - 1 / n_rows)


def _cross_validation(job: Validation) -> Criterion:
    def loss(penalty: Penalty, solution: Solution) -> Array:
        mean = job.summarize(job.scores(solution))[0].reshape(())
        return -mean if job.score.greater_is_better else mean

    return Criterion(f"CV {job.score.name}", job, loss, job.n_held_out)


def _of_fit(job: Job, function: Callable[..., Array]) -> Callable[[Penalty, Solution], Array]:
    def loss(penalty: Penalty, solution: Solution) -> Array:
        value = function(job.as_path(solution, np.ones(1))[0])
        if jnp.shape(value) != ():
            raise ValueError(f"criterion must return one number, not shape {jnp.shape(value)}")
        return value

    return loss


def _sure(job: Job, noise_variance: float) -> Callable[[Penalty, Solution], Array]:
    def loss(penalty: Penalty, solution: Solution) -> Array:
        fit = leverage(job, penalty, solution)
        errors = fit.slope**2 + 2 * noise_variance * fit.hat
        return lane_sum(job.problem.weights * errors).reshape(())

    return loss
