"""The working-set engine: follow a path in blocks of lambdas, several folds in step.

For each block, extrapolate the last solutions to predict the features and a start, solve on those
features, and check all the others with one matrix product. Repeat until the block is certified.
"""

import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Status, certify, free_features
from jaxreg.solvers.host import working_set as sets
from jaxreg.solvers.host.models import Model
from jaxreg.solvers.host.subproblem import Effort
from jaxreg.solvers.host.working_set import WorkingSet
from jaxreg.solvers.solution import Settings, Solution

_BL = 10
_MAX_STALLS = 12


class Point(NamedTuple):
    """One lambda's solution over all features, in each fold."""

    coef: np.ndarray
    pull: np.ndarray
    intercept: np.ndarray


class Monitor(NamedTuple):
    """The caller's hold on a running path."""

    cancelled: threading.Event
    progress: Callable[[int], object] | None

    def advance(self, n_lanes: int) -> None:
        if self.progress is not None:
            self.progress(n_lanes)


class PathFollower:
    def __init__(
        self,
        model: Model,
        penalty: Penalty,
        lams: np.ndarray,
        settings: Settings,
        monitor: Monitor,
    ) -> None:
        self._model, self._penalty, self._lams = model, penalty, lams
        self._settings, self._monitor = settings, monitor
        problem = model.problem
        self._p = problem.design.n_features
        self._folds = np.arange(problem.n_folds)
        shape = (problem.n_folds, len(lams))
        self._gap = np.full(shape, np.nan)
        self._status = np.full(shape, Status.UNFINISHED, np.int32)
        self._n_iter = np.zeros(shape, np.int32)
        self._fits: list[tuple[np.ndarray, slice, WorkingSet]] = []

    def run(self, start: Solution | None) -> Solution:
        points = [self._origin(start)]
        behind = [0, 0]
        for block in self._blocks():
            penalty = lanes.select(self._penalty, lams=block)
            free = free_features(penalty, self._model.problem)
            fits = self._predict(penalty, free, points, self._lams[behind], self._lams[block])
            recent = sorted({max(block.stop - 4, block.start), block.stop - 1})
            solved = self._solve(block, penalty, free, fits, [i - block.start for i in recent])
            points, behind = (points + solved)[-2:], (behind + recent)[-2:]
            self._monitor.advance(self._gap[:, block].size)
        return self._collect()

    def _blocks(self) -> Iterator[slice]:
        """Runs of lambdas close enough to share a working set, starting with one alone."""
        lams, start, longest = self._lams, 0, 1
        usual = _BL if self._p > 100 else 25
        if not self._penalty.convex:
            usual = 2  # each fit must start near the last, to stay on one branch of solutions
        while start < len(lams):
            nearby = lams[start : start + longest] >= lams[start] / (3 if self._p > 100 else 12)
            stop = start + max(int(nearby.sum()), 1)
            yield slice(start, stop)
            start, longest = stop, min(4 * longest, usual)

    def _origin(self, start: Solution | None) -> Point:
        problem = self._model.problem
        if start is None:
            zeros = np.zeros((problem.n_folds, 1, problem.n_outputs, self._p))
            first = lanes.select(self._penalty, lams=slice(1))
            coef, intercept = zeros, problem.null_intercept
            for piece in first.pieces:  # bounds may exclude zero
                coef = piece.proximal_map(0.0)(coef)
        else:
            coef, intercept = start.over_all_features(self._p).coef, start.intercept
        used = np.flatnonzero(coef.any(axis=(0, 1, 2)) | (np.arange(self._p) == 0))
        index = np.broadcast_to(used, (len(coef), len(used)))
        fits = WorkingSet(index, coef[..., used], coef, intercept, coef)
        return Point(coef, self._model.evaluate(self._folds, fits, used[:0]).pull, intercept)

    def _predict(
        self,
        penalty: Penalty,
        free: np.ndarray,
        points: list[Point],
        behind: np.ndarray,
        lams: np.ndarray,
    ) -> WorkingSet:
        """Extrapolate linearly in lambda, which is exact for a lasso until its support changes."""
        earlier, last = points[0], points[-1]
        reach = np.zeros((len(lams), 1, 1))
        if behind[0] != behind[1]:
            reach[:, 0, 0] = np.clip((lams - behind[1]) / (behind[1] - behind[0]), 0, 12)
        far_pull = last.pull + reach[-1] * (last.pull - earlier.pull)
        far = lanes.select(penalty, lams=slice(-1, None))
        index, _ = self._choose(self._folds, far, free, far_pull, last.coef.any(axis=(1, 2)))

        def extrapolated(name: str) -> tuple[np.ndarray, np.ndarray]:
            now, before = (sets.gather(getattr(point, name), index) for point in (last, earlier))
            return now, reach * (now - before)

        coef, change = extrapolated("coef")
        guess = coef + change
        guess *= guess * coef > 0
        intercept = last.intercept + reach * (last.intercept - earlier.intercept)
        pull = np.add(*extrapolated("pull"))
        return WorkingSet(index, guess, pull, intercept, change[:, -1:] * (coef != 0))

    def _choose(
        self,
        folds: np.ndarray,
        penalty: Penalty,
        free: np.ndarray,
        pull: np.ndarray,
        support: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        if not penalty.screens or self._p <= sets.SMALL_PROBLEM:
            return sets.everything(len(folds), self._p), np.ones(len(folds), bool)
        step = 1.0 if penalty.convex else 1 / self._model.curvature[folds]
        pressure = penalty.pressure(pull, step).max(axis=(1, 2))
        pressure[:, free] = np.inf
        return sets.choose(pressure, support)

    def _solve(
        self, block: slice, penalty: Penalty, free: np.ndarray, fits: WorkingSet, recent: list[int]
    ) -> list[Point]:
        """Bring a block to its certificate in every fold; return the solutions at `recent`."""
        model, settings, p = self._model, self._settings, self._p
        folds = self._folds
        shape = (len(folds), len(recent), fits.coef.shape[2])
        points = Point(np.zeros((*shape, p)), np.zeros((*shape, p)), np.zeros((*shape, 1)))
        tol = settings.tol * (1e-5 if settings.polish else 1)
        aim = np.full((*fits.coef.shape[:2], 1, 1), tol)
        local_penalty = _restricted(penalty, fits.features, p)
        stalls, rough_aim = 0, 0.0 if block.start else 1e-3
        while not self._monitor.cancelled.is_set():
            spent = int(self._n_iter[folds, block].max())
            null = model.problem.null_objective[folds]
            curvature = sets.gather(model.curvature[folds], fits.features)
            effort = Effort(
                np.maximum(aim, rough_aim if fits.features.shape[1] < p else 0),
                null,
                curvature,
                stalls,
                settings.max_iter - spent,
            )
            fits, error, residual = self._improve(block, folds, local_penalty, fits, effort)
            precise = effort.aim.max() <= tol
            stalled = bool((error > 1).any())

            evaluation = model.evaluate(folds, fits, free)
            support = sets.scatter(fits.coef.any(axis=(1, 2), keepdims=True), fits.features, p)
            index, complete = self._choose(
                folds, penalty, free, evaluation.pull, support[:, 0, 0] > 0
            )
            coef, drift = (sets.move(a, fits.features, index, p) for a in (fits.coef, fits.drift))
            fits = WorkingSet(
                index, coef, sets.gather(evaluation.pull, index), fits.intercept, drift
            )
            local_penalty = _restricted(penalty, index, p)
            # Features outside the set are under their thresholds, and add nothing to the gap.
            certificate = certify(
                local_penalty,
                coef,
                evaluation._replace(pull=fits.pull),
                sets.gather(model.curvature[folds], index),
                null,
                settings.tol,
                residual,
            )
            status = np.where(complete[:, None], certificate.status[..., 0, 0], Status.UNFINISHED)
            self._status[folds, block] = status
            self._gap[folds, block] = np.where(
                complete[:, None], certificate.gap[..., 0, 0], np.nan
            )

            unfinished = status == Status.UNFINISHED
            # A residual near the local one means that no missing feature is to blame.
            local = certificate.residual <= 2 * np.maximum(error, 1) * effort.aim
            if settings.polish or not precise:
                polished = certificate.residual <= np.maximum(2 * tol, 1e-13)
                unfinished |= ~polished[..., 0, 0] & (status == Status.CONVERGED) & (stalls < 3)
            if precise:
                aim = np.where(local & unfinished[..., None, None], aim / 30, aim)
            stalls += int((stalled and complete.all()) or (precise and local[unfinished].all()))
            rough_aim = min(rough_aim, 1e-3) if certificate.residual.max() > 3e-3 else 0.0
            exhausted = (
                self._n_iter[folds, block].max() >= settings.max_iter or stalls > _MAX_STALLS
            )
            going = unfinished.any(axis=1) & np.isfinite(error).all(axis=(1, 2, 3))
            going &= not exhausted

            if not going.all():
                done, finished = folds[~going], fits.select(~going)
                self._fits.append((done, block, finished))
                points.coef[done] = sets.scatter(finished.coef[:, recent], finished.features, p)
                points.pull[done] = evaluation.pull[:, recent][~going]
                points.intercept[done] = finished.intercept[:, recent]
                if not going.any():
                    break
                folds, fits, aim = folds[going], fits.select(going), aim[going]
                penalty = lanes.select(penalty, folds=going)
                local_penalty = lanes.select(local_penalty, folds=going)
        return [Point(*(field[:, i : i + 1] for field in points)) for i in range(len(recent))]

    def _improve(
        self, block: slice, folds: np.ndarray, penalty: Penalty, fits: WorkingSet, effort: Effort
    ) -> tuple[WorkingSet, np.ndarray, np.ndarray | None]:
        """One round on the working sets, in batches of folds that fit the cache."""
        batch = self._model.batch_size(folds, fits.features)
        results = []
        for first in range(0, len(folds), batch):
            part = slice(first, first + batch)
            share = effort._replace(
                aim=effort.aim[part], null=effort.null[part], curvature=effort.curvature[part]
            )
            outcome, intercept = self._model.improve(
                folds[part], lanes.select(penalty, folds=part), fits.select(part), share
            )
            self._n_iter[folds[part], block] += outcome.n_iter
            # The next round's steps are tuned to the worst lane's slowest direction.
            stalled = (outcome.error > 1).any(axis=1, keepdims=True)
            moves = np.where(stalled, outcome.last_move, outcome.coef - fits.coef[part])
            worst = (
                (outcome.error if stalled.any() else abs(moves).sum(axis=(2, 3)))
                .reshape(len(moves), -1)
                .argmax(axis=1)
            )
            drift = moves[np.arange(len(moves)), worst][:, None]
            residual = (outcome.residual / np.sqrt(share.curvature)).max(axis=(2, 3), keepdims=True)
            results.append((outcome.coef, intercept, drift, outcome.error, residual))
        coef, intercept, drift, error, residual = map(np.concatenate, zip(*results, strict=True))
        fits = fits._replace(coef=coef, intercept=intercept, drift=drift)
        return fits, error, residual if len(penalty.pieces) > 1 else None

    def _collect(self) -> Solution:
        columns, position = sets.pool(
            *(fits.features for *_, fits in self._fits), n_features=self._p
        )
        shape = (*self._gap.shape, self._model.problem.n_outputs)
        coef, intercept = np.zeros((*shape, len(columns))), np.zeros((*shape, 1))
        for folds, block, fits in self._fits:
            coef[folds[:, None], block, :, position[fits.features]] = fits.coef.transpose(
                0, 3, 1, 2
            )
            intercept[folds, block] = fits.intercept
        used = None if len(columns) == self._p else columns
        return Solution(coef, intercept, self._gap, self._status, self._n_iter, used)


def _restricted(penalty: Penalty, index: np.ndarray, n_features: int) -> Penalty:
    return penalty if index.shape[1] == n_features else penalty.take(index[:, None, None])
