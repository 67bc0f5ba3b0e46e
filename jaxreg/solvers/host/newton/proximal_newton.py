"""Losses other than the squared one: proximal Newton over the same quadratic subproblem.

Hessian products are tried first where they look cheaper. Otherwise a fold's lambdas share one
stored Hessian, and the lanes that it fails to finish go on in narrower and narrower teams.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from jaxreg.penalties import Penalty
from jaxreg.problem import Problem
from jaxreg.solvers.host.effort import Effort
from jaxreg.solvers.host.hessians import MatrixFree
from jaxreg.solvers.host.models import Improvement, Model
from jaxreg.solvers.host.newton.descents import OwnHessians, SharedHessian
from jaxreg.solvers.host.newton.quadratic_model import stored_form, wanted_entries
from jaxreg.solvers.host.products.budget import ProductBudget
from jaxreg.solvers.host.working_set import WorkingSet

_SECOND_WIDTH = 3
_ROW_ENTRIES = 2**19  # predictors to work on at once
_HESSIAN_ENTRIES = 2**19  # more would fall out of the cache
_COLUMN_ENTRIES = 2**22  # of X, gathered or weighted at once


class _Teams(NamedTuple):
    """Lanes that share a Hessian, each team within one fold. A descent sees teams as folds."""

    folds: np.ndarray  # (teams, 1)
    lams: np.ndarray  # (teams, width)

    def pick(self, values: np.ndarray) -> np.ndarray:
        """Axes of length 1 stay so."""
        axes = zip(self, values.shape, strict=False)
        return values[tuple(index if size > 1 else np.zeros((1, 1), int) for index, size in axes)]


class GeneralLoss(Model):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._budget = ProductBudget()

    def begin_round(self, index: np.ndarray) -> int:
        (n, p), k, m = self.problem.design.matrix.shape, self.problem.n_outputs, index.shape[1]
        if m == p:  # nothing is gathered, and products serve all folds at once
            return max(_ROW_ENTRIES // (10 * k * max(n, p)), 1)
        # With several outputs, folds would have to model each other's entries.
        return 1 if k > 1 and k * m > 100 else self._batch(m, 10)

    def _batch(self, m: int, width: int) -> int:
        """How many stored Hessians to work with at once."""
        matrix, k = self.problem.design.matrix, self.problem.n_outputs
        (n, p), size = matrix.shape, k * m
        if self.problem.loss.couples_rows:  # its Hessian passes over each column like a lane
            width = max(width, m)
        limits = (
            _ROW_ENTRIES / (width * k * n),
            _COLUMN_ENTRIES / max(size * matrix.n_stored / p, 1),
            _HESSIAN_ENTRIES / (size * min(size, 2 * k * n)),
        )
        return max(int(min(limits)), 1)

    def improve(
        self, folds: np.ndarray, penalty: Penalty, start: WorkingSet, effort: Effort
    ) -> Improvement:
        if effort.stalls and self.problem.loss.relative_outputs and not penalty.convex:
            # Moving all classes alike slides down the penalty alone, too slowly without a tangent.
            brief = effort._replace(aim=np.maximum(effort.aim, 1e-7), stalls=0)
            for _ in range(2 * effort.stalls):
                moved = self.improve(folds, penalty.tangent(start.coef), start, brief)
                start = start._replace(coef=moved.coef, intercept=moved.intercept)
        effort = _for_the_gap(self.problem, penalty, start.coef, effort)
        problem, (_, n_lams, k, m) = self._on(folds, start.features), start.coef.shape
        entries = wanted_entries(penalty, start.coef, start.pull, effort)
        size = k * m if entries is None else len(entries)
        matrix = self.problem.design.matrix
        form = stored_form(problem, size, matrix)
        if form is MatrixFree:
            return OwnHessians(problem, penalty, start, effort).run()

        unknown = np.full_like(effort.aim, np.inf)
        result = Improvement(start.coef, start.intercept, unknown, 0 * start.coef, start.drift, 0)
        if products := self._budget.allowance(
            matrix, problem.design.matrix, penalty, start.coef, size
        ):
            limited = effort._replace(max_iter=min(effort.max_iter, products))
            result = OwnHessians(problem, penalty, start, limited).run()
            self._budget.record(result.n_iter, result.error)
            if not (result.error > 1).any():
                return result

        def descend(teams: _Teams) -> SharedHessian:
            own = teams.folds[:, 0]
            everyone = np.array_equal(own, np.arange(len(folds)))
            fits = (result.coef[teams], start.pull[teams], result.intercept[teams])
            left = effort.max_iter - result.n_iter
            return SharedHessian(
                problem if everyone else self._on(folds[own], start.features[own]),
                jax.tree.map(teams.pick, penalty),
                WorkingSet(start.features[own], *fits, result.drift[own]),
                effort.select(own)._replace(aim=effort.aim[teams], max_iter=left),
                form,
            )

        # Where Huber's quadratic zone holds few rows, each lambda needs a Hessian of its own.
        sharp = problem.loss.residual_only and problem.null_curvature.min() < 0.3
        widths = {1} if sharp or effort.stalls else {n_lams, min(_SECOND_WIDTH, n_lams), 1}
        result = Improvement._make([*(field.copy() for field in result[:-1]), result.n_iter])
        self._budget.hessians = 0
        for width in sorted(widths, reverse=True):
            going, spent = (result.error[..., 0, 0] > 1) & (result.n_iter < effort.max_iter), 0
            for teams in _teams(going, width, self._batch(m, width)):
                descent = descend(teams)
                part = descent.run()
                for field, values in zip(result[:4], part, strict=False):
                    field[teams] = values
                result.drift[teams.folds[:, 0]], spent = part.drift, max(spent, part.n_iter)
                self._budget.hessians += descent.n_hessians * len(teams.folds) / len(folds)
            result = result._replace(n_iter=result.n_iter + spent)
        return result

    def _on(self, folds: np.ndarray, index: np.ndarray) -> Problem:
        problem = self.problem.select(folds)
        design = problem.design
        if len(folds) == 1 and index.shape[1] < design.n_features:
            design = design.take(index[0])
        return dataclasses.replace(problem, design=design.take_per_fold(index))


def _teams(going: np.ndarray, width: int, batch: int) -> Iterator[_Teams]:
    """Batches of teams that cover the lanes `going`. A short team repeats its last lane."""
    width = min(width, going.sum(axis=1).max())
    teams = [
        (fold, lams[np.minimum(np.arange(width), len(lams) - 1)])
        for fold in np.flatnonzero(going.any(axis=1))
        for lams in np.array_split(np.flatnonzero(going[fold]), -(-going[fold].sum() // width))
    ]
    for first in range(0, len(teams), batch):
        folds, lams = zip(*teams[first : first + batch], strict=True)
        yield _Teams(np.array(folds)[:, None], np.array(lams))


def _for_the_gap(problem: Problem, penalty: Penalty, coef: np.ndarray, effort: Effort) -> Effort:
    """Aim lower where shrinking the dual point costs a share of the loss, not of the penalty."""
    scales = penalty.convex and all(term.kind != "ridge" for term in penalty.terms)
    if not (problem.loss.first_order_gap and scales):
        return effort
    share = np.nan_to_num(penalty.value(coef) / effort.null)
    return effort._replace(aim=effort.aim * np.where(share > 0, np.clip(share, 1e-4, 1), 1))
