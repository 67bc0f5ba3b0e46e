"""Cross-validation in which each response chooses its own lambda."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxreg.backend import Array, concatenated, namespace, ratio, stop_gradient
from jaxreg.fitting.job import LAST_FOLD
from jaxreg.penalties import Penalty, lanes
from jaxreg.selection.choice import Chosen
from jaxreg.selection.ridge_errors import ManyRidges
from jaxreg.selection.validation import Trials, Validation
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


def _as_ridges(job: Validation, request: Request) -> ManyRidges | None:
    in_numpy = not job.mode.transformed and job.data.on_cpu and job.session.asked is None
    return ManyRidges.of(job.session.problem, request.penalty) if in_numpy else None


def trials_of_each(job: Validation, request: Request) -> Trials:
    """One grid point's scores, with an axis of outputs, and its reports."""
    problem, n_lams = job.session.problem, len(request.lams)
    ridges = _as_ridges(job, request) if job.score.name == "mse" and job.score.built_in else None
    errors = None if ridges is None else ridges.errors(job.held_out)
    if errors is not None:
        zeros = np.zeros((len(errors), n_lams), np.int32)
        return Trials(errors, zeros, zeros + np.nan, zeros)

    def of_run(lams: slice) -> Trials:
        penalty, loss = lanes.select(request.penalty, lams=lams), request.loss
        loss = loss and problem.with_loss(loss).at(lams).loss
        own = Request(penalty, request.lams[lams], folds=slice(job.n_folds), loss=loss)
        return job.trials(own)[0]

    width = max(_HELD_ENTRIES // (problem.n_outputs * problem.design.n_features), 1)
    return concatenated([of_run(slice(i, i + width)) for i in range(0, n_lams, width)], -1)


def refit_each(
    job: Validation,
    requests: list[Request],
    points: list[dict[str, Any]],
    lams: Array,
    point: Array,
    lowest: Array,
    simplest: Array,
) -> Chosen:
    """The last three hold each response's choice of a grid point and of two lambdas."""
    xp, found = namespace(point), None
    chosen = xp.stack([simplest, lowest])

    def pick(leaf: Array) -> Array:
        if leaf.shape[1] == 1:
            return leaf
        outputs = np.arange(chosen.shape[1]) % leaf.shape[2]
        return xp.asarray(leaf)[:, chosen, outputs]

    for i, request in enumerate(requests):
        if surely(~(point == i).any()):
            continue
        own = Request(jax.tree.map(pick, request.penalty), np.array([2.0, 1]), folds=LAST_FOLD)
        ridges, tol = _as_ridges(job, request), job.session.limits(own.penalty)[0]
        fits = ridges and ridges.fits(chosen, tol, job.data.result_dtype)
        fits = fits or job.solve(job.adapted(own._replace(polish=True)))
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
    both = job.as_path(found, np.ones(2))
    best_1se, best = (dataclasses.replace(both[i], lam=lams[point, chosen[i]]) for i in (0, 1))
    params = jax.tree.map(lambda *values: xp.asarray(values)[point], *points)
    return Chosen(params, None, best, best_1se)
