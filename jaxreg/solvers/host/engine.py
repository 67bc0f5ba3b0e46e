"""The CPU plan: choose a method for the problem, and share its folds among threads."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from jaxreg import threads
from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Problem, Status, certify
from jaxreg.problem.recession import falls_forever
from jaxreg.problem.separation import runs_away
from jaxreg.solvers.host.collinear import recheck
from jaxreg.solvers.host.grams import FoldGrams
from jaxreg.solvers.host.models import LeastSquares, Model
from jaxreg.solvers.host.newton.proximal_newton import GeneralLoss
from jaxreg.solvers.host.path import Progress, follow_path, unheard
from jaxreg.solvers.host.ridge import decomposable_rates, solve_ridge
from jaxreg.solvers.host.working_set import WorkingSet, everything
from jaxreg.solvers.solution import Request, Settings, Solution

R = TypeVar("R")


_GROUP_ENTRIES = 2**23  # gradient entries that one group of folds checks at once
_CACHED_ENTRIES = 2**16
_GRAM_ENTRIES = 2**25  # of whole Grams kept for all folds
_THREADED_PRODUCTS = 10**8
_THREADED_ENTRIES = 100_000  # below this size of X, threads only fight over the interpreter


class HostEngine:
    """Solves one float64 NumPy problem for any number of penalties, keeping what they share."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._model: Model | None = None
        self._grams: FoldGrams | None = None  # where the folds' whole Grams are too many to keep

    def _prepared(self, n_lams: int) -> Model:
        problem, matrix = self._problem, self._problem.design.matrix
        n, p = matrix.shape
        model = self._model or (LeastSquares if problem.loss.quadratic else GeneralLoss)(problem)
        # A whole Gram costs about as much as checking p / 6 lanes against the rows.
        pays = p <= min(n, 200 + 6 * n_lams * problem.n_folds) and p * p <= 4 * matrix.n_stored
        if isinstance(model, LeastSquares) and model.full_grams is None and pays:
            if problem.n_folds * p * p <= max(_GRAM_ENTRIES, p * p):
                n_threads = threads.available() if matrix.n_stored * p > _THREADED_PRODUCTS else 1
                model = model.with_full_grams(FoldGrams(problem).of_all_columns(n_threads))
            elif self._grams is None:
                self._grams = FoldGrams(problem)
                self._grams.shared.include(np.arange(p))
        if getattr(model, "full_grams", None) is None and self._grams is None:
            design = model.problem.design
            by_column = dataclasses.replace(design, matrix=design.matrix.by_column())
            model.problem = problem.with_design(by_column)
        self._model = model
        return model

    def _select(self, model: Model, folds: np.ndarray) -> Model:
        part = model if len(folds) == model.problem.n_folds else model.select(folds)
        if self._grams is None or not isinstance(part, LeastSquares):
            return part
        p = self._problem.design.n_features
        return part.with_full_grams(self._grams(folds, everything(len(folds), p)))

    def solve(
        self,
        request: Request,
        settings: Settings,
        digest: Callable[[np.ndarray, Solution], R],
        progress: Progress | None = None,
    ) -> list[R]:
        """Solve groups of consecutive folds, and pass each group's solution through `digest`.

        Digesting a group as soon as it is solved keeps only a few groups' coefficients in memory.
        """
        penalty, lams, start = request.penalty, request.lams, request.start
        model = self._prepared(len(lams))
        matrix = model.problem.design.matrix
        folds = np.arange(model.problem.n_folds)[request.folds]
        n_threads = _useful_threads(model, penalty) if len(folds) > 1 else 1
        dense_lanes = len(lams) if penalty.ridge_rates() is not None else min(len(lams), 12)
        entries = len(folds) * dense_lanes * max(matrix.shape) * model.problem.n_outputs
        entries = max(entries, len(folds) * matrix.shape[1] ** 2 // 2 * (self._grams is not None))
        n_groups = n_threads * -(-entries // (n_threads * _GROUP_ENTRIES))
        groups = np.array_split(np.arange(len(folds)), min(n_groups, len(folds)))

        def work(group: np.ndarray) -> R:
            chosen = folds[group]
            begin = None if start is None else start.select(folds=group)
            with np.errstate(all="ignore"):  # the certificate catches what overflow does
                solution = _solve(
                    self._select(model, chosen),
                    lanes.select(penalty, chosen),
                    lams,
                    settings,
                    begin,
                    progress or unheard,
                )
                return digest(chosen, solution)

        return threads.run(work, groups, n_threads)


def _useful_threads(model: Model, penalty: Penalty) -> int:
    """Each thread repeats the overhead of calls, and only one at a time can pay it."""
    matrix = model.problem.design.matrix
    n, p = matrix.shape
    size = matrix.n_stored * min(n / 500, 1)
    if getattr(model, "full_grams", None) is not None:
        size = matrix.n_stored / 10 + 8 * p * p
    size *= model.problem.n_outputs / (1 if penalty.convex else 5)  # its supports are small
    if size <= _THREADED_ENTRIES:
        return 1
    most = 2 + int((size / _THREADED_ENTRIES) ** 0.5 / 2)
    return (
        min(threads.available(), most) if isinstance(model, LeastSquares) else threads.available()
    )


def _solve(
    model: Model,
    penalty: Penalty,
    lams: np.ndarray,
    settings: Settings,
    start: Solution | None,
    progress: Progress,
) -> Solution:
    problem = model.problem
    if isinstance(model, LeastSquares):
        rates = decomposable_rates(model, penalty, len(lams))
        if rates is not None:
            return _solve_directly(model, penalty, rates, lams, settings, progress)
    solution = follow_path(model, penalty, lams, settings, start, progress)
    if problem.loss.unbounded_fit:
        lost = runs_away(problem, penalty, *solution[:2], solution.columns)
        solution.status[lost] = Status.UNBOUNDED
    elif not problem.loss.has_gap:  # a user's loss says nothing of how it may level off
        coef, intercept = solution.over_all_features(problem.design.n_features)[:2]
        lost = falls_forever(problem, penalty, coef, problem.predict(coef, intercept))
        solution.status[lost[..., 0, 0]] = Status.UNBOUNDED
    recheck(problem, penalty, solution, settings.tol)
    return solution


def _solve_directly(
    model: LeastSquares,
    penalty: Penalty,
    rates: np.ndarray,
    lams: np.ndarray,
    settings: Settings,
    progress: Progress,
) -> Solution:
    problem = model.problem
    folds = np.arange(problem.n_folds)
    coef = np.stack([solve_ridge(model, fold, rates[fold]) for fold in folds.tolist()])
    intercept = np.repeat(problem.null_intercept, len(lams), axis=1)
    fits = WorkingSet(everything(len(folds), coef.shape[-1]), coef, coef, intercept, coef)
    gap, status = np.empty(coef.shape[:2]), np.empty(coef.shape[:2], np.int32)
    for part in np.array_split(folds, min(-(-coef.size // _CACHED_ENTRIES), len(folds))):
        own = slice(part[0], part[-1] + 1)
        evaluation = model.evaluate(part, fits.select(own), np.zeros(0, int))
        scales = model.curvature[own], problem.null_objective[own]
        found = certify(lanes.select(penalty, own), coef[own], evaluation, *scales, settings.tol)
        gap[own], status[own] = found.gap[..., 0, 0], found.status[..., 0, 0]
    solution = Solution(coef, intercept, gap, status, np.zeros_like(status))
    for lane in np.flatnonzero(status.any(axis=0)):  # iterate on where rounding left it short
        one = slice(lane, lane + 1)
        refined = follow_path(
            model,
            lanes.select(penalty, lams=one),
            lams[one],
            settings._replace(polish=True),
            solution.select(lams=one),
            unheard,
        ).over_all_features(coef.shape[-1])
        recheck(problem, lanes.select(penalty, lams=one), refined, settings.tol)
        for field, better in zip(solution[:-1], refined[:-1], strict=True):
            field[:, one] = better
    progress(status.size)
    return solution
