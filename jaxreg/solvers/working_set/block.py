"""Bringing one block of lambdas to its certificate, in rounds of solving and checking."""

from collections.abc import Iterator

import numpy as np

from jaxreg.backend import concatenated, lane_max
from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Status, certify, free_features
from jaxreg.solvers.quadratic.multiscale import is_multiscale
from jaxreg.solvers.quadratic.tolerance import Tolerance
from jaxreg.solvers.solution import Piece, Solution
from jaxreg.solvers.working_set import features as sets
from jaxreg.solvers.working_set.features import Fits
from jaxreg.solvers.working_set.model import Model
from jaxreg.solvers.working_set.schedule import Schedule
from jaxreg.threads import checkpoint

_CACHE_ENTRIES = 2**16


class Block:
    def __init__(self, model: Model, penalty: Penalty, lams: slice) -> None:
        self._model, self._penalty = model.at(lams), lanes.select(penalty, lams=lams)
        self._lams, self._settings = lams, model.settings
        self._folds = np.arange(model.problem.n_folds)
        self._free = free_features(self._penalty, model.problem)
        self._p = model.problem.design.n_features

    def choose(
        self, neg_grad: np.ndarray, support: np.ndarray, lams: slice = slice(None)
    ) -> sets.Choice:
        """Pick working sets for the negative gradient `neg_grad` at the lambdas `lams`."""
        penalty = self._penalty
        if not penalty.structure.screens or self._p <= sets.SMALL_PROBLEM:
            return sets.Choice.of_everything(len(self._folds), self._p)
        step = 1 / self._model.curvature[self._folds]
        penalty = penalty if lams == slice(None) else lanes.select(penalty, lams=lams)
        n_parts = min(neg_grad.size // _CACHE_ENTRIES + 1, len(neg_grad))
        parts = (
            lanes.select((penalty, neg_grad, step), slice(folds[0], folds[-1] + 1))
            for folds in np.array_split(np.arange(len(neg_grad)), n_parts)
        )
        kkt_ratio = np.concatenate([own.kkt_ratio(*at).max(axis=(1, 2)) for own, *at in parts])
        kkt_ratio[:, self._free] = np.inf
        return sets.choose(kkt_ratio, support)

    def solve(self, fits: Fits, cold: bool, kept: list[int]) -> Iterator[tuple[Piece, np.ndarray]]:
        """Yield the folds that end on each round, and their `neg_grad` at the lambdas `kept`."""
        model, p, penalty = self._model, self._p, self._restricted(fits.features)
        loss, convex = model.problem.loss.structure, penalty.structure.convex
        gapless = not (convex and loss.has_gap) or len(penalty.pieces) > 1
        multiscale = is_multiscale(self._penalty, model.curvature)
        loose = cold and fits.features.shape[1] < p
        schedule = Schedule(self._settings, fits.coef.shape[:2], gapless or multiscale, loose)
        while True:
            checkpoint()
            folds = self._folds
            null, curvature = model.problem.null_objective[folds], model.curvature[folds]
            tolerance = schedule.tolerance(null, sets.gather(curvature, fits.features), multiscale)
            fits, error, own_residual, spent = self._improve(penalty, fits, tolerance)
            schedule.n_iter += spent

            evaluation = model.evaluate(folds, fits, self._free)
            choice = self.choose(evaluation.neg_grad, sets.support(fits, p))
            grew = choice.violators_outside(fits.features)
            fits = fits.moved_to(choice.features, evaluation.neg_grad)
            penalty = self._restricted(fits.features)
            scales = sets.gather(curvature, fits.features), null
            # Features outside a complete set are under their thresholds and add nothing to the gap.
            local = evaluation._replace(neg_grad=fits.neg_grad)
            gap, residual, status = certify(
                penalty, fits.coef, local, *scales, self._settings.tol, own_residual, multiscale
            )
            gap[~choice.complete], status[~choice.complete] = np.nan, Status.UNFINISHED
            if schedule.stalls > 1 and loss.log_scale and not convex:
                # A penalty that levels off cannot hold back coefficients that separate the rows.
                huge = lane_max(fits.coef**2 * scales[0]) > 20**2
                status[huge & (status == Status.UNFINISHED)] = Status.UNBOUNDED

            going = schedule.review(status, residual, error, grew)
            if not going.all():
                done = ~going if going.any() else slice(None)
                reports = (gap[done, :, 0, 0], status[done, :, 0, 0], schedule.n_iter[done, None])
                solution = Solution(fits.coef[done], fits.intercept[done], *reports)
                piece = Piece(folds[done], self._lams, fits.features[done], solution)
                yield piece, evaluation.neg_grad[:, kept][done]
                if not going.any():
                    return
                self._folds, self._penalty = folds[going], lanes.select(self._penalty, going)
                fits, penalty = fits.select(going), lanes.select(penalty, going)
                schedule.keep(going)

    def _restricted(self, features: np.ndarray) -> Penalty:
        whole = features.shape[1] == self._p
        return self._penalty if whole else self._penalty.take(features[:, None, None])

    def _improve(
        self, penalty: Penalty, fits: Fits, tolerance: Tolerance
    ) -> tuple[Fits, np.ndarray, np.ndarray | None, np.ndarray]:
        """One round on the working sets, a batch of folds at a time."""
        folds, results = self._folds, []
        batch = self._model.begin_round(folds, penalty, fits.features)
        for first in range(0, len(folds), batch):
            part = slice(first, first + batch)
            share = tolerance.select(part)
            own = penalty if batch >= len(folds) else lanes.select(penalty, part)
            *fields, n_iter = self._model.improve(folds[part], own, fits.select(part), share)
            results.append((*fields, np.full(len(share.aim), max(n_iter, 1))))
        coef, intercept, error, residual, last_move, spent = concatenated(results)
        # A coefficient at rounding level is a zero that sits exactly on its threshold.
        if penalty.structure.coupling == "entry":
            coef[coef * coef * tolerance.curvature < 1e-30 * tolerance.null] = 0
        fits = fits._replace(coef=coef, intercept=intercept, last_move=last_move)
        if len(penalty.pieces) == 1 and not tolerance.multiscale:
            return fits, error, None, spent
        own = lane_max(tolerance.beyond_rounding(residual) / np.sqrt(tolerance.curvature))
        return fits, error, own, spent
