"""Choosing among cross-validated fits, and reporting the choice."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxreg.backend import Array, namespace, ratio
from jaxreg.fitting.notices import why_unbounded
from jaxreg.fitting.results import Fit, Path
from jaxreg.losses import Loss
from jaxreg.problem import Status
from jaxreg.selection.results import CrossValidation
from jaxreg.selection.validation import Trials, Validation
from jaxreg.tracing import surely

# Looking beyond the grid is worth advising only for more than this share of a standard error.
_NEGLIGIBLE_GAIN = 0.01

_NO_FIT = (
    "no lambda has a fit to choose: {why}, and the penalty does not stop the coefficients from "
    "growing without bound; add a ridge"
)


class Chosen(NamedTuple):
    best_params: dict[str, Any]
    path: Path | None
    best: Fit
    best_1se: Fit


def grid_points(axes: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def choose(
    job: Validation,
    axes: dict[str, list[Any]],
    lams: Array,
    back: Array,
    trials: Trials,
    refit: Callable[[Array, Array, Array], Chosen],
) -> CrossValidation:
    """Pick the best of `trials`, whose `lams` have shape (grid points, lambdas).

    `back` puts lambdas in the caller's order. ``refit(point, i, j)`` fits all rows at that grid
    point's lambdas i and j. Where the scores have an axis of outputs, so has each choice.
    """
    mean, se = job.summarize(trials.scores)
    loss = -mean if job.score.greater_is_better else mean
    check_some_exist(trials.status, job.data.loss)
    loss = only_converged(loss, ~trials.status.any(axis=0))
    point, lowest, simplest = best_lanes(loss, se)
    chosen, xp, apart = refit(point, lowest, simplest), namespace(loss), loss.ndim == 3

    def on_grid(values: Array, of_outputs: bool = False) -> Array:
        shaped = values[..., back].reshape(*values.shape[:-2], *map(len, axes.values()), -1)
        return xp.moveaxis(shaped, values.ndim - 3, -1) if of_outputs else shaped

    own = (xp.arange(len(loss)), point) if apart else point
    at_edge = is_at_edge(lams[point].T, loss[own].T, se[own].T, lowest)
    return CrossValidation(
        lams=on_grid(lams),
        mean=on_grid(mean, apart),
        se=on_grid(se, apart),
        scores=on_grid(trials.scores, apart),
        gap=on_grid(job.mode.reported(trials.gap.max(axis=0))),
        n_iter=on_grid(trials.n_iter.sum(axis=0)),
        lam_min=lams[point, lowest],
        lam_1se=lams[point, simplest],
        **chosen._asdict(),
        converged=~trials.status.any() & chosen.best.converged & chosen.best_1se.converged,
        at_edge=at_edge & (chosen.best.coef != 0).any(axis=0 if apart else None),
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
