"""Choosing among cross-validated fits, and reporting the choice."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxreg.backend import Array, namespace, ratio
from jaxreg.fitting.notices import why_unbounded
from jaxreg.fitting.results import Fit, Path
from jaxreg.losses import Loss
from jaxreg.problem import Status
from jaxreg.selection.results import CrossValidation
from jaxreg.selection.validation import Validation
from jaxreg.tracing import is_traced, surely

# Looking beyond the grid is worth advising only for more than this share of a standard error.
_NEGLIGIBLE_GAIN = 0.01

_NO_FIT = (
    "no lambda has a fit to choose: {why}, and the penalty does not stop the coefficients from "
    "growing without bound; add a ridge"
)


class Trials(NamedTuple):
    """Shape (folds, grid points, lambdas), from the strongest lambda to the weakest."""

    scores: Array
    status: Array  # this and the rest include the fold of all rows
    gap: Array
    n_iter: Array


def grid_points(axes: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def choose(
    job: Validation,
    axes: dict[str, list[Any]],
    lams: Array,
    back: Array,
    trials: Trials,
    refit: Callable[[int, Array, Array], tuple[Path, Fit, Fit]],
) -> CrossValidation:
    """Pick the best of `trials`, whose `lams` have shape (grid points, lambdas).

    `back` puts lambdas in the caller's order. ``refit(point, i, j)`` gives a grid point's path on
    all rows in that order, and its fits at the lambdas i and j.
    """
    points = grid_points(axes)
    mean, se = job.summarize(trials.scores)
    loss = -mean if job.score.greater_is_better else mean
    check_some_exist(trials.status, job.data.loss)
    loss = only_converged(loss, ~trials.status.any(axis=0))
    point, lowest, simplest = best_lanes(loss, se)
    if is_traced(point):  # the best point is not known yet, so every point is refitted
        options = [(each, *refit(i, lowest, simplest)) for i, each in enumerate(points)]
        chosen = jax.tree.map(lambda *leaves: jnp.stack(leaves)[point], *options)
    else:
        chosen = (points[int(point)], *refit(int(point), lowest, simplest))
    best_params, path, best, best_1se = chosen

    def on_grid(values: Array) -> Array:
        return values[..., back].reshape(*values.shape[:-2], *map(len, axes.values()), -1)

    return CrossValidation(
        lams=on_grid(lams),
        mean=on_grid(mean),
        se=on_grid(se),
        scores=on_grid(trials.scores),
        gap=on_grid(job.mode.reported(trials.gap.max(axis=0))),
        n_iter=on_grid(trials.n_iter.sum(axis=0)),
        best_params=best_params,
        lam_min=lams[point, lowest],
        lam_1se=lams[point, simplest],
        best=best,
        best_1se=best_1se,
        path=path,
        converged=~trials.status.any() & best.converged & best_1se.converged,
        at_edge=is_at_edge(lams[point], loss[point], se[point], lowest) & (best.coef != 0).any(),
        grid_values=tuple(axes.values()),
        grid_names=tuple(axes),
        score_name=job.score.name,
        greater_is_better=job.score.greater_is_better,
    )


def check_some_exist(status: Array, loss: Loss, message: str = _NO_FIT) -> None:
    """Refuse to choose if each candidate diverges in some fold, the first axis of `status`."""
    if surely((status == Status.UNBOUNDED).any(axis=0).all()):
        raise ValueError(message.format(why=why_unbounded(loss)))


def only_converged(loss: Array, converged: Array) -> Array:
    """Rule out what did not converge, unless nothing did."""
    return namespace(loss, converged).where(converged | ~converged.any(), loss, float("inf"))


def best_lanes(loss: Array, se: Array) -> tuple[Array, Array, Array]:
    """The best grid point, its best lambda, and its strongest lambda within a standard error.

    The last two axes are of grid points and lambdas. Any others are of separate choices.
    """
    xp, n_lams = namespace(loss), loss.shape[-1]
    loss, se = (each.reshape(*each.shape[:-2], -1) for each in (loss, se))
    loss = xp.where(xp.isnan(loss), xp.inf, loss)
    # Scores that differ only by rounding are ties, and ties go to the stronger penalty.
    least = loss.min(axis=-1, keepdims=True)
    best = (loss <= least + 8 * xp.finfo(loss.dtype).eps * abs(least)).argmax(-1, keepdims=True)
    within = loss <= xp.take_along_axis(loss + xp.nan_to_num(se), best, -1)
    within &= xp.arange(loss.shape[-1]) // n_lams == best // n_lams
    return *xp.divmod(best[..., 0], n_lams), within.argmax(axis=-1) % n_lams


def is_at_edge(lams: Array, loss: Array, se: Array, lowest: Array) -> Array:
    """Nothing lies beyond lambda 0, and little beyond a curve that is flat on its way there.

    The first axis is of lambdas.
    """
    before = max(len(lams) - 2, 0)
    gain = (loss[before] - loss[-1]) * ratio(lams[-1], abs(lams[before] - lams[-1]), otherwise=1.0)
    weakest = (lowest == len(lams) - 1) & (gain > _NEGLIGIBLE_GAIN * se[-1])
    strongest = (lowest == 0) & (lams[0] > 0)  # a family of bounds starts at its smallest
    return (lams[0] != lams[-1]) & (weakest | strongest)
