"""Cross-validation in which each response chooses its own lambda."""

from typing import Any

import jax
import numpy as np

from jaxreg.backend import Array, namespace, ratio, stop_gradient
from jaxreg.fitting.job import LAST_FOLD
from jaxreg.fitting.results import Fit
from jaxreg.penalties import Penalty, lanes
from jaxreg.selection.choice import (
    Trials,
    best_lanes,
    check_some_exist,
    grid_points,
    is_at_edge,
    only_converged,
)
from jaxreg.selection.results import CrossValidation
from jaxreg.selection.ridge_errors import ManyRidges
from jaxreg.selection.validation import Validation
from jaxreg.solvers.solution import Request, Solution
from jaxreg.tracing import surely

_HELD_ENTRIES = 2**24  # coefficients of one fold that are solved for at once


def check_separable(job: Validation, penalty: Penalty) -> None:
    loss = job.data.loss
    if job.data.response.squeeze or loss.structure.couples_predictors:
        raise ValueError(
            "per_output needs a y with a column for each response, and a loss that fits each alone"
        )
    if any(term.structure.coupling != "entry" for term in penalty.terms):
        raise ValueError(
            f"per_output needs a penalty that acts on each coefficient alone, but {penalty} ties "
            "the responses together"
        )


def deepened(job: Validation, penalty: Penalty, lams: Array) -> Array:
    """A default grid starts where the largest response enters. Let it reach the smallest too."""
    if not penalty.structure.selects and penalty.structure.convex:
        return lams
    problem = stop_gradient(job.problem.select(LAST_FOLD))
    xp, sizes = namespace(lams), abs(problem.gradient(*problem.null_fit())[0]).max(axis=-1)
    smallest = xp.where(sizes > 1e-12 * sizes.max(), sizes, sizes.max()).min()
    further = xp.minimum(10 * ratio(smallest, sizes.max(), otherwise=1.0), 1)
    return (lams * further ** xp.linspace(0, 1, len(lams))).astype(lams.dtype)


def choose_for_each(
    job: Validation, axes: dict[str, list[Any]], lams: Array, back: Array, requests: list[Request]
) -> CrossValidation:
    """`lams` has shape (grid points, lambdas), and there is one request for each point."""
    xp = namespace(job.problem.y)
    curves = zip(*(_trials(job, request) for request in requests), strict=True)
    trials = Trials._make(xp.stack(field, axis=1) for field in curves)
    check_some_exist(trials.status, job.data.loss)
    job.warn(trials.status, trials.gap, trials.n_iter, requests[0].penalty)
    mean, se = job.summarize(xp.moveaxis(trials.scores, -1, 1))  # (outputs, points, lambdas)
    loss = only_converged(
        -mean if job.score.greater_is_better else mean, ~trials.status.any(axis=0)
    )
    point, lowest, simplest = best_lanes(loss, se)
    best, best_1se = _refit(job, requests, point, xp.stack([simplest, lowest]))[::-1]

    def on_grid(values: Array, axis: int = 0) -> Array:
        """`axis` is of grid points, and the next of lambdas."""
        shape = (*values.shape[:axis], *map(len, axes.values()), -1, *values.shape[axis + 2 :])
        return xp.take(values, back, axis + 1).reshape(shape)

    own = xp.arange(len(point)), point
    at_edge = is_at_edge(lams[point].T, loss[own].T, se[own].T, lowest)
    points = grid_points(axes)
    return CrossValidation(
        lams=on_grid(lams),
        mean=on_grid(xp.moveaxis(mean, 0, -1)),
        se=on_grid(xp.moveaxis(se, 0, -1)),
        scores=on_grid(trials.scores, 1),
        gap=on_grid(job.mode.reported(trials.gap.max(axis=0))),
        n_iter=on_grid(trials.n_iter.sum(axis=0)),
        best_params=jax.tree.map(lambda *values: xp.asarray(values)[point], *points),
        lam_min=lams[point, lowest],
        lam_1se=lams[point, simplest],
        best=best,
        best_1se=best_1se,
        path=None,
        converged=~trials.status.any() & best.converged & best_1se.converged,
        at_edge=at_edge & (best.coef != 0).any(axis=0),
        grid_values=tuple(axes.values()),
        grid_names=tuple(axes),
        score_name=job.score.name,
        greater_is_better=job.score.greater_is_better,
    )


def _as_ridges(job: Validation, request: Request) -> ManyRidges | None:
    in_numpy = not job.mode.transformed and job.data.on_cpu and job.session.asked is None
    return ManyRidges.of(job.session.problem, request.penalty) if in_numpy else None


def _trials(job: Validation, request: Request) -> Trials:
    """One grid point's scores, with an axis of outputs, and its reports."""
    problem, n_lams = job.session.problem, len(request.lams)
    ridges = _as_ridges(job, request) if job.score.name == "mse" and job.score.built_in else None
    errors = None if ridges is None else ridges.errors(job.held_out)
    if errors is not None:
        zeros = np.zeros(errors.shape[:2], np.int32)
        return Trials(errors, zeros, zeros + np.nan, zeros)

    def digest(folds: np.ndarray, solution: Solution) -> Trials:
        scores = job.scores(solution, int(folds[0]))
        return Trials(scores, solution.status, solution.gap, solution.n_iter)

    def of_run(lams: slice) -> Trials:
        penalty, loss = lanes.select(request.penalty, lams=lams), request.loss
        loss = loss and problem.with_loss(loss).at(lams).loss
        own = Request(penalty, request.lams[lams], folds=slice(job.n_folds), loss=loss)
        if job.mode.transformed:
            return digest(np.zeros(1, int), job.solve(own))
        return _joined(job.session.solve_in_groups(job.started(own), digest), 0)

    width = max(_HELD_ENTRIES // (problem.n_outputs * problem.design.n_features), 1)
    return _joined([of_run(slice(i, i + width)) for i in range(0, n_lams, width)], 1)


def _joined(parts: list[Trials], axis: int) -> Trials:
    fields = zip(*parts, strict=True)
    return Trials._make(namespace(*field).concatenate(field, axis) for field in fields)


def _refit(job: Validation, requests: list[Request], point: Array, chosen: Array) -> list[Fit]:
    """One fit for each row of `chosen`, which holds the position of each response's lambda."""
    xp, found = namespace(chosen), None

    def pick(leaf: Array) -> Array:
        if leaf.shape[1] == 1:
            return leaf
        outputs = np.arange(chosen.shape[1]) % leaf.shape[2]
        return xp.asarray(leaf)[:, chosen, outputs]

    for i, request in enumerate(requests):
        if surely(~(point == i).any()):
            continue
        own = Request(jax.tree.map(pick, request.penalty), np.array([2.0, 1]), folds=LAST_FOLD)
        ridges = _as_ridges(job, request)
        fits = (ridges and ridges.fits(chosen)) or job.solve(job.adapted(own._replace(polish=True)))
        job.warn(fits.status, fits.gap, fits.n_iter, own.penalty)
        if found is not None:
            coef, intercept = (
                xp.where((point == i)[:, None], *pair)
                for pair in zip(fits[:2], found[:2], strict=True)
            )
            worst = (xp.maximum(*pair) for pair in zip(fits[2:5], found[2:5], strict=True))
            fits = Solution._make([coef, intercept, *worst, *fits[5:]])
        found = fits
    assert found is not None
    return list(job.as_path(found, np.ones(2)))
