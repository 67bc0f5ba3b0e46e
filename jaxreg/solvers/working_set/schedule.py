"""How accurately each round on a working set is solved, and when to stop trying."""

import numpy as np

from jaxreg.problem import Status
from jaxreg.problem.certificate import GAPLESS_STRICTNESS
from jaxreg.solvers.base import Settings
from jaxreg.solvers.quadratic.tolerance import Tolerance

_MAX_IDLE_ROUNDS = 8
_LOOSE_AIM = 1e-3  # enough while a cold start is still finding its features


class Schedule:
    """Sets each round's `Tolerance` on one block from how the earlier rounds went."""

    def __init__(self, settings: Settings, lanes: tuple[int, ...], gapless: bool, loose: bool):
        self._settings, self._max_iter, self._loose = settings, settings.max_iter, loose
        strictest = settings.tol * GAPLESS_STRICTNESS / 2 if gapless else np.inf
        self._aim = np.full((*lanes, 1, 1), min(settings.aim, strictest))
        self._idle, self._best = 0, np.inf
        self.stalls, self.n_iter = 0, np.zeros(lanes[0], int)

    def tolerance(self, null: np.ndarray, curvature: np.ndarray, multiscale: bool) -> Tolerance:
        aim = np.maximum(self._aim, _LOOSE_AIM) if self._loose else self._aim
        return Tolerance(
            aim, null, curvature, self.stalls, self._max_iter - int(self.n_iter.max()), multiscale
        )

    def review(
        self, status: np.ndarray, residual: np.ndarray, error: np.ndarray, grew: np.ndarray
    ) -> np.ndarray:
        """Learn from a round, and say which folds need another.

        `error` is the round's own estimate; `grew` says where features were missing from the set.
        """
        unpolished = ~self._settings.is_polished(residual) & (self._idle < 2)
        unfinished = (status == Status.UNFINISHED) | ((status == Status.CONVERGED) & unpolished)
        worst = residual[unfinished].max(initial=0)
        self.stalls += int((error > 1).any())
        if self._loose:
            self._loose = bool(grew.any()) and worst > 3 * _LOOSE_AIM
        else:
            self._idle = 0 if worst < self._best / 2 else self._idle + (not grew.any())
            self._best = min(self._best, worst)
            # The cheap error was met and the certificate was not, so the aim must be stricter.
            met_in_vain = unfinished & (error <= 1) & ~grew[:, None, None, None]
            self._aim = np.where(met_in_vain, self._aim / 30, self._aim)
        going = unfinished.any(axis=(1, 2, 3)) & np.isfinite(error).all(axis=(1, 2, 3))
        return going & bool(self.n_iter.max() < self._max_iter and self._idle < _MAX_IDLE_ROUNDS)

    def keep(self, folds: np.ndarray) -> None:
        self._aim, self.n_iter = self._aim[folds], self.n_iter[folds]
