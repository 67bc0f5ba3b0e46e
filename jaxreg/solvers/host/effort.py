"""How accurately each round on a working set is solved, and when to stop trying."""

from typing import NamedTuple

import numpy as np

from jaxreg.backend import lane_max, lane_sum
from jaxreg.problem.certificate import GAPLESS_STRICTNESS, Status
from jaxreg.solvers.solution import Settings

_EPS = float(np.finfo(float).eps)
_MAX_IDLE_ROUNDS = 8
_ROUGH_AIM = 1e-3  # enough while a cold start is still finding its features
_MOST_ROUNDING = 1e-5  # of a residual; the objective feels only its square
_POLISH = 1e-5  # times the tolerance


def target(settings: Settings) -> float:
    """The relative gap and residual to aim for."""
    return settings.tol * (_POLISH if settings.polish else 1)


def polished(residual: np.ndarray, settings: Settings) -> np.ndarray:
    return residual <= max(2 * target(settings), 1e-13)


class Effort(NamedTuple):
    """What one round on a working set should achieve, and what it may spend."""

    aim: np.ndarray  # the relative gap and residual to reach, in each lane
    null: np.ndarray  # the objective that they are relative to
    curvature: np.ndarray  # the units of the residual
    stalls: int  # earlier rounds that ran out of iterations on these lanes
    max_iter: int
    graded: bool = False  # whether the prox couples columns of very different scales

    def beyond_rounding(self, residual: np.ndarray) -> np.ndarray:
        """A prox rounds all that it couples alike, and a huge column's gradient magnifies that."""
        if not self.graded:
            return residual
        size = np.sqrt(self.curvature)
        share = np.minimum(64 * _EPS * size / size.min(axis=-1, keepdims=True), _MOST_ROUNDING)
        return np.maximum(residual - share * size * np.sqrt(2 * self.null), 0)

    def error(self, coef: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """A cheap stand-in for the certificate: at most 1 where the aim, or rounding, is met."""
        size, reach, coef = np.sqrt(self.curvature), np.sqrt(2 * self.null), abs(coef)
        residual = self.beyond_rounding(residual)
        gap = 0.0 if self.graded else lane_max(residual) * lane_sum(coef) * (1.5 / self.null)
        scaled = lane_max(residual / size) / reach
        rounding = 2 * _EPS * (1 + lane_sum(size * coef) / reach)
        return np.minimum(np.maximum(gap, scaled) / self.aim, scaled / rounding)

    def select(self, folds: slice | np.ndarray) -> "Effort":
        aim, null, curvature = self.aim[folds], self.null[folds], self.curvature[folds]
        return self._replace(aim=aim, null=null, curvature=curvature)


class Campaign:
    """Sets each round's `Effort` on one block from how the earlier rounds went."""

    def __init__(self, settings: Settings, lanes: tuple[int, ...], gapless: bool, rough: bool):
        self._settings, self._max_iter, self._rough = settings, settings.max_iter, rough
        strictest = settings.tol * GAPLESS_STRICTNESS / 2 if gapless else np.inf
        self._aim = np.full((*lanes, 1, 1), min(target(settings), strictest))
        self._idle, self._best = 0, np.inf
        self.stalls, self.n_iter = 0, np.zeros(lanes[0], int)

    def effort(self, null: np.ndarray, curvature: np.ndarray, graded: bool) -> Effort:
        aim = np.maximum(self._aim, _ROUGH_AIM) if self._rough else self._aim
        return Effort(
            aim, null, curvature, self.stalls, self._max_iter - int(self.n_iter.max()), graded
        )

    def review(
        self, status: np.ndarray, residual: np.ndarray, error: np.ndarray, grew: np.ndarray
    ) -> np.ndarray:
        """Learn from a round, and say which folds need another.

        `error` is the round's own estimate; `grew` says where features were missing from the set.
        """
        unpolished = ~polished(residual, self._settings) & (self._idle < 2)
        unfinished = (status == Status.UNFINISHED) | ((status == Status.CONVERGED) & unpolished)
        worst = residual[unfinished].max(initial=0)
        self.stalls += int((error > 1).any())
        if self._rough:
            self._rough = bool(grew.any()) and worst > 3 * _ROUGH_AIM
        else:
            self._idle = 0 if worst < self._best / 2 else self._idle + (not grew.any())
            self._best = min(self._best, worst)
            met_in_vain = unfinished & (error <= 1) & ~grew[:, None, None, None]
            self._aim = np.where(met_in_vain, self._aim / 30, self._aim)
        going = unfinished.any(axis=(1, 2, 3)) & np.isfinite(error).all(axis=(1, 2, 3))
        return going & bool(self.n_iter.max() < self._max_iter and self._idle < _MAX_IDLE_ROUNDS)

    def keep(self, folds: np.ndarray) -> None:
        self._aim, self.n_iter = self._aim[folds], self.n_iter[folds]
