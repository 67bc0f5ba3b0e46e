"""Proximal Newton inside the working-set method, as in glmnet (Friedman et al., 2010).

A Hessian is costly, so the lambdas of a block share one in each fold. The lanes that it fails to
finish go on in runs of three lambdas, and at last each with a Hessian of its own.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from jaxreg.penalties import Penalty
from jaxreg.penalties.sum import coordinatewise_part
from jaxreg.problem import Problem
from jaxreg.solvers.base import Settings, Solver
from jaxreg.solvers.prox_newton.iteration import OwnHessians, SharedHessian
from jaxreg.solvers.prox_newton.stored_model import wanted_entries
from jaxreg.solvers.quadratic.hessians import MatrixFree
from jaxreg.solvers.quadratic.tolerance import Tolerance
from jaxreg.solvers.solution import Solution
from jaxreg.solvers.working_set.features import Fits
from jaxreg.solvers.working_set.model import TRIAL_PRODUCTS, Improvement, Model
from jaxreg.solvers.working_set.solver import follow_path

_SECOND_WIDTH = 5
_ROW_ENTRIES = 2**19  # predictors to work on at once
_HESSIAN_ENTRIES = 2**19  # more would fall out of the cache
_COLUMN_ENTRIES = 2**22  # of X, gathered or weighted at once


class ProxNewton(Solver):
    """For any loss but the squared one, under any penalty.

    Examples:
        >>> X, y = [[0], [1], [2], [3]], [0, 1, 0, 1]
        >>> jaxreg.fit(X, y, jaxreg.lasso(0.01), loss="logistic").solver
        ('ProxNewton', 'Pivoting')
    """

    in_blocks = True

    def supports(self, problem: Problem, penalty: Penalty) -> bool:
        return not problem.loss.structure.quadratic

    def solve(
        self, problem: Problem, penalty: Penalty, init: Solution | None, settings: Settings
    ) -> Solution:
        return follow_path(_GeneralLoss(problem, settings), penalty, init)


class _Runs(NamedTuple):
    """Runs of lambdas that share a Hessian, each within one fold. Newton sees runs as folds."""

    folds: np.ndarray  # (runs, 1)
    lams: np.ndarray  # (runs, width)

    def pick(self, values: np.ndarray) -> np.ndarray:
        """Axes of length 1 stay so."""
        axes = zip(self, values.shape, strict=False)
        return values[tuple(index if size > 1 else np.zeros((1, 1), int) for index, size in axes)]


class _GeneralLoss(Model):
    def begin_round(self, folds: np.ndarray, penalty: Penalty, features: np.ndarray) -> int:
        (n, p), k, m = self.problem.design.matrix.shape, self.problem.n_outputs, features.shape[1]
        if m == p:  # nothing is gathered, and products serve all folds at once
            return max(_ROW_ENTRIES // (10 * k * max(n, p)), 1)
        # With several outputs, folds would have to model each other's entries.
        return 1 if k > 1 and k * m > 100 else self._batch(m, 10)

    def _batch(self, m: int, width: int) -> int:
        """How many stored Hessians to work with at once."""
        matrix, k = self.problem.design.matrix, self.problem.n_outputs
        (n, p), size = matrix.shape, k * m
        if self.problem.loss.structure.couples_rows:  # each column then costs as much as a lane
            width = max(width, m)
        limits = (
            _ROW_ENTRIES / (width * k * n),
            _COLUMN_ENTRIES / max(size * matrix.cost / p, 1),
            _HESSIAN_ENTRIES / (size * min(size, 2 * k * n)),
        )
        return max(int(min(limits)), 1)

    def improve(
        self, folds: np.ndarray, penalty: Penalty, start: Fits, tolerance: Tolerance
    ) -> Improvement:
        loss = self.problem.loss.structure
        if tolerance.stalls and loss.relative_outputs and not penalty.structure.convex:
            # Moving all classes alike changes only the penalty. Steps along a concave one are tiny,
            # so take them on its convex majorizer.
            brief = tolerance._replace(aim=np.maximum(tolerance.aim, 1e-7), stalls=0)
            for _ in range(2 * tolerance.stalls):
                moved = self.improve(folds, penalty.majorizer(start.coef), start, brief)
                start = start._replace(coef=moved.coef, intercept=moved.intercept)
        tolerance = _for_the_gap(self.problem, penalty, start.coef, tolerance)
        problem, (_, n_lams, k, m) = self._on(folds, start.features), start.coef.shape
        entries = wanted_entries(penalty, start.coef, start.neg_grad, tolerance)
        size = k * m if entries is None else len(entries)
        *trials, form = self.settings.hessian_forms(self.problem, penalty, size)
        if form is MatrixFree:
            return OwnHessians(problem, penalty, start, tolerance, self.settings).run()

        unknown = np.full_like(tolerance.aim, np.inf)
        result = Improvement(
            start.coef, start.intercept, unknown, 0 * start.coef, start.last_move, 0
        )
        if trials:
            limited = tolerance._replace(max_iter=min(tolerance.max_iter, TRIAL_PRODUCTS))
            result = OwnHessians(problem, penalty, start, limited, self.settings).run()
            if not (result.error > 1).any():
                return result

        def iteration(runs: _Runs) -> SharedHessian:
            own = runs.folds[:, 0]
            everyone = np.array_equal(own, np.arange(len(folds)))
            fits = (result.coef[runs], start.neg_grad[runs], result.intercept[runs])
            left = tolerance.max_iter - result.n_iter
            theirs = problem if everyone else self._on(folds[own], start.features[own])
            return SharedHessian(
                form,
                theirs.at(runs.lams),
                jax.tree.map(runs.pick, penalty),
                Fits(start.features[own], *fits, result.last_move[own]),
                tolerance.select(own)._replace(aim=tolerance.aim[runs], max_iter=left),
                self.settings,
            )

        # Where Huber's quadratic zone holds few rows, each lambda needs a Hessian of its own.
        sharp = loss.residual_only and problem.null_curvature.min() < 0.3
        widths = {1} if sharp or tolerance.stalls else {n_lams, min(_SECOND_WIDTH, n_lams), 1}
        result = Improvement._make([*(field.copy() for field in result[:-1]), result.n_iter])
        for width in sorted(widths, reverse=True):
            going, spent = (result.error[..., 0, 0] > 1) & (result.n_iter < tolerance.max_iter), 0
            for runs in _runs(going, width, self._batch(m, width)):
                part = iteration(runs).run()
                for field, values in zip(result[:4], part, strict=False):
                    field[runs] = values
                result.last_move[runs.folds[:, 0]], spent = part.last_move, max(spent, part.n_iter)
            result = result._replace(n_iter=result.n_iter + spent)
        return result

    def _on(self, folds: np.ndarray, index: np.ndarray) -> Problem:
        problem = self.problem.select(folds)
        design = problem.design
        if len(folds) == 1 and index.shape[1] < design.n_features:
            design = design.take(index[0])
        return dataclasses.replace(problem, design=design.take_per_fold(index))


def _runs(going: np.ndarray, width: int, batch: int) -> Iterator[_Runs]:
    """Batches of runs that cover the lanes `going`. A short run repeats its last lane."""
    width = min(width, going.sum(axis=1).max())
    runs = [
        (fold, lams[np.minimum(np.arange(width), len(lams) - 1)])
        for fold in np.flatnonzero(going.any(axis=1))
        for lams in np.array_split(np.flatnonzero(going[fold]), -(-going[fold].sum() // width))
    ]
    for first in range(0, len(runs), batch):
        folds, lams = zip(*runs[first : first + batch], strict=True)
        yield _Runs(np.array(folds)[:, None], np.array(lams))


def _for_the_gap(
    problem: Problem, penalty: Penalty, coef: np.ndarray, tolerance: Tolerance
) -> Tolerance:
    """Aim lower where shrinking the dual point costs a share of the loss, not of the penalty."""
    scales = penalty.structure.convex and not np.any(coordinatewise_part(penalty).l2)
    if not (problem.loss.structure.first_order_gap and scales):
        return tolerance
    share = np.nan_to_num(penalty.value(coef) / tolerance.null)
    return tolerance._replace(aim=tolerance.aim * np.where(share > 0, np.clip(share, 1e-4, 1), 1))
