"""A quadratic plus a penalty on one working set, passed from method to method until it is done."""

import math

import numpy as np

from jaxreg.backend import lane_sum
from jaxreg.penalties import Penalty
from jaxreg.solvers.base import Settings
from jaxreg.solvers.quadratic.base import Method, Outcome, QuadraticTerm, Start
from jaxreg.solvers.quadratic.hessians import Hessian
from jaxreg.solvers.quadratic.tolerance import Tolerance
from jaxreg.threads import checkpoint


class Subproblem:
    """Minimizes quadratics with one Hessian, each time from the last solution."""

    def __init__(
        self, hessian: Hessian, penalty: Penalty, start: Start, settings: Settings
    ) -> None:
        self.hessian, self.penalty, self._start, self._settings = hessian, penalty, start, settings
        self.coef = self._before = start.coef
        self._methods: dict[type, Method] = {}
        self._last: Outcome | None = None

    def solve(self, quadratic: QuadraticTerm, tolerance: Tolerance) -> Outcome:
        n_iter, self.n_unfinished = 0, math.prod(self.coef.shape[:2])
        self.is_newton_step = quadratic.centre is not None
        for kind in self._settings.inner_methods(self, tolerance):
            checkpoint()
            if kind not in self._methods:
                start = self._start
                if self._last is not None:
                    start = start._replace(coef=self.coef, neg_grad=quadratic.neg_grad(self.coef))
                self._methods[kind] = kind(self.hessian, self.penalty, start, tolerance)
                self._settings.ran.add(kind.__name__)
            left = tolerance._replace(max_iter=tolerance.max_iter - n_iter)
            if outcome := self._methods[kind].improve(quadratic, self.coef, self._last, left):
                self._last, self._before, self.coef = outcome, self.coef, outcome.coef
                n_iter += outcome.n_iter
                self.n_unfinished = int((outcome.error > 1).sum())
                if not self.n_unfinished or n_iter >= tolerance.max_iter:
                    break
        assert self._last is not None
        return self._last._replace(n_iter=n_iter)

    def last_move(self, stalls: int) -> np.ndarray:
        """The move that the next round's step sizes should suit, in each fold.

        It is that of the least finished lane or, once all are finished, the longest. Every third
        stalled round takes only the latest method's move, which points along the direction that
        converges most slowly.
        """
        if self._last is None:
            return self._start.last_move
        since = self._before if self.n_unfinished and stalls % 3 == 2 else self._start.coef
        moves = self.coef - since
        rank = self._last.error if self.n_unfinished else lane_sum(abs(moves))
        return moves[np.arange(len(moves)), rank[..., 0, 0].argmax(axis=1)][:, None]
