"""Bringing one block of lambdas to its certificate, in rounds of solving and checking."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from jaxreg.backend import lane_max
from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Status, certify, free_features
from jaxreg.solvers.host import working_set as sets
from jaxreg.solvers.host.effort import Campaign, Effort
from jaxreg.solvers.host.graded import is_graded
from jaxreg.solvers.host.models import Model
from jaxreg.solvers.host.working_set import WorkingSet
from jaxreg.solvers.solution import Settings
from jaxreg.threads import checkpoint


class Finished(NamedTuple):
    """The block's fits in the folds that ended on one round."""

    folds: np.ndarray
    fits: WorkingSet
    pull: np.ndarray  # over all features, at the lambdas that the caller asked for
    gap: np.ndarray
    status: np.ndarray
    n_iter: np.ndarray


class Block:
    def __init__(self, model: Model, penalty: Penalty, settings: Settings) -> None:
        self._model, self._penalty, self._settings = model, penalty, settings
        self._folds = np.arange(model.problem.n_folds)
        self._free = free_features(penalty, model.problem)
        self._p = model.problem.design.n_features

    def choose(
        self, pull: np.ndarray, support: np.ndarray, lams: slice = slice(None)
    ) -> sets.Choice:
        """Pick working sets for the negative gradient `pull` at the lambdas `lams`."""
        penalty = self._penalty
        if not penalty.screens or self._p <= sets.SMALL_PROBLEM:
            return sets.Choice.of_everything(len(self._folds), self._p)
        step = 1.0 if penalty.convex else 1 / self._model.curvature[self._folds]
        penalty = penalty if lams == slice(None) else lanes.select(penalty, lams=lams)
        if pull.size < 2**17 or not penalty.convex:
            pressure = penalty.pressure(pull, step).max(axis=(1, 2))
        else:  # one fold at a time stays in cache
            parts = [slice(fold, fold + 1) for fold in range(len(pull))]
            pressure = np.concatenate(
                [lanes.select(penalty, f).pressure(pull[f], step).max(axis=(1, 2)) for f in parts]
            )
        pressure[:, self._free] = np.inf
        return sets.choose(pressure, support)

    def solve(
        self,
        fits: WorkingSet,
        quality: Literal["cold", "near", "exact"],
        kept: list[int],
    ) -> Iterator[Finished]:
        """Start from `fits`, of the given `quality`; exact ones are checked before any solving."""
        model, p, penalty = self._model, self._p, self._restricted(fits.features)
        gapless = not (penalty.convex and model.problem.loss.has_gap) or len(penalty.pieces) > 1
        graded = is_graded(self._penalty, model.curvature)
        rough = quality == "cold" and fits.features.shape[1] < p
        campaign = Campaign(self._settings, fits.coef.shape[:2], gapless or graded, rough)
        while True:
            checkpoint()
            folds = self._folds
            null, curvature = model.problem.null_objective[folds], model.curvature[folds]
            effort = campaign.effort(null, sets.gather(curvature, fits.features), graded)
            if quality == "exact":
                error, own_residual, spent, quality = (
                    0 * effort.aim,
                    None,
                    np.ones(1, int),
                    "near",
                )
            else:
                fits, error, own_residual, spent = self._improve(penalty, fits, effort)
            campaign.n_iter += spent

            evaluation = model.evaluate(folds, fits, self._free)
            choice = self.choose(evaluation.pull, sets.support(fits, p))
            grew = choice.presses_outside(fits.features)
            fits = fits.moved_to(choice.features, evaluation.pull)
            penalty, curvature = (
                self._restricted(fits.features),
                sets.gather(curvature, fits.features),
            )
            # Features outside a complete set are under their thresholds and add nothing to the gap.
            local = evaluation._replace(pull=fits.pull)
            gap, residual, status = certify(
                penalty, fits.coef, local, curvature, null, self._settings.tol, own_residual, graded
            )
            gap[~choice.complete], status[~choice.complete] = np.nan, Status.UNFINISHED
            if campaign.stalls > 1 and model.problem.loss.unbounded_fit and not penalty.convex:
                # A penalty that levels off cannot hold back coefficients that separate the rows.
                huge = lane_max(fits.coef**2 * curvature) > 20**2
                status[huge & (status == Status.UNFINISHED)] = Status.UNBOUNDED

            going = campaign.review(status, residual, error, grew)
            if not going.all():
                done = ~going if going.any() else slice(None)
                reports = (gap[done, :, 0, 0], status[done, :, 0, 0], campaign.n_iter[done, None])
                pull = evaluation.pull[:, kept][done]
                yield Finished(folds[done], fits.select(done), pull, *reports)
                if not going.any():
                    return
                self._folds, self._penalty = folds[going], lanes.select(self._penalty, going)
                fits, penalty = fits.select(going), lanes.select(penalty, going)
                campaign.keep(going)

    def _restricted(self, features: np.ndarray) -> Penalty:
        whole = features.shape[1] == self._p
        return self._penalty if whole else self._penalty.take(features[:, None, None])

    def _improve(
        self, penalty: Penalty, fits: WorkingSet, effort: Effort
    ) -> tuple[WorkingSet, np.ndarray, np.ndarray | None, np.ndarray]:
        """One round on the working sets, a batch of folds at a time."""
        folds, results = self._folds, []
        batch = self._model.begin_round(fits.features)
        for first in range(0, len(folds), batch):
            part = slice(first, first + batch)
            share = effort.select(part)
            own = penalty if batch >= len(folds) else lanes.select(penalty, part)
            *fields, n_iter = self._model.improve(folds[part], own, fits.select(part), share)
            results.append((*fields, np.full(len(share.aim), max(n_iter, 1))))
        joined = (
            results[0] if len(results) == 1 else map(np.concatenate, zip(*results, strict=True))
        )
        coef, intercept, error, residual, drift, spent = joined
        # A coefficient at rounding level is a zero that sits exactly on its threshold.
        if penalty.coupling == "entry":
            coef[coef * coef * effort.curvature < 1e-30 * effort.null] = 0
        fits = fits._replace(coef=coef, intercept=intercept, drift=drift)
        if len(penalty.pieces) == 1 and not effort.graded:
            return fits, error, None, spent
        own = lane_max(effort.beyond_rounding(residual) / np.sqrt(effort.curvature))
        return fits, error, own, spent
