"""A quadratic plus a penalty on one working set, by whichever method is cheapest."""

import math
from typing import NamedTuple

import numpy as np

from jaxreg import threads
from jaxreg.backend import lane_sum
from jaxreg.penalties import Penalty
from jaxreg.solvers.host import multipliers
from jaxreg.solvers.host.active_set import active_set
from jaxreg.solvers.host.douglas_rachford import DouglasRachford
from jaxreg.solvers.host.effort import Effort
from jaxreg.solvers.host.graded import through_scales
from jaxreg.solvers.host.hessians import Gram, Hessian, MatrixFree
from jaxreg.solvers.host.metric import evened, splitting_metric
from jaxreg.solvers.host.working_set import WorkingSet
from jaxreg.solvers.proximal_gradient import Composite, proximal_gradient, where

_MAX_CYCLES = 8  # before the working set and the step sizes are reconsidered
_CYCLES_PER_SCALE = 3
_MAX_GRADED_STEPS = 3000


class Outcome(NamedTuple):
    coef: np.ndarray
    subgradient: np.ndarray  # of the penalty
    disagreement: np.ndarray | float  # between the pieces of a split penalty, as a gradient
    residual: np.ndarray  # of the optimality condition, per coefficient
    error: np.ndarray  # per lane, from `Effort.error`
    drift: np.ndarray  # the move that the next round's step sizes should suit
    n_iter: int


class Subproblem:
    """Minimizes ``b' H b / 2 - linear . b + penalty(b)``, each time from the last solution."""

    def __init__(self, hessian: Hessian, penalty: Penalty, start: WorkingSet, effort: Effort):
        self._hessian, self._penalty, self._start = hessian, penalty, start
        # Where a loss is nearly flat, a long step would let a nonconvex prox jump out of the model.
        least = effort.curvature * (1e-6 if penalty.convex else 1)
        self._diagonal = np.maximum(hessian.diagonal(), least)
        self._coef = start.coef
        self._splitting: DouglasRachford | None = None
        self._has_newton = (
            isinstance(hessian, Gram) and penalty.coupling == "entry" and not penalty.jumps
        )

    def solve(self, linear: np.ndarray, effort: Effort) -> Outcome:
        """Split while that is the cheaper way on; finish the slow lanes with Newton steps."""
        if isinstance(self._hessian, MatrixFree):
            return self._descend(linear, effort)
        if multipliers.pays(self._penalty, self._coef[0, 0].size, effort.stalls):
            return self._by_multipliers(linear, effort)
        if effort.graded:
            return self._split_across_scales(linear, effort)
        n_lanes, n_iter = math.prod(self._coef.shape[:2]), 0
        if not (
            self._splitting is None and self._newton_is_cheaper(n_lanes, 4 + 9 * effort.stalls**2)
        ):
            outcome, hand_over = self._split(linear, effort)
            if not hand_over:
                return outcome
            n_iter = outcome.n_iter
        assert isinstance(self._hessian, Gram)
        budget = min(effort.max_iter - n_iter, 30 * (1 + effort.stalls))
        self._coef, subgradient, residual, error, steps = active_set(
            self._hessian, linear, self._penalty, self._coef, self._diagonal, effort.error, budget
        )
        if self._splitting is not None:
            self._splitting.restart(self._coef, subgradient)
        drift = _largest(self._coef - self._start.coef, error)
        return Outcome(self._coef, subgradient, 0.0, residual, error, drift, n_iter + steps)

    def _by_multipliers(self, linear: np.ndarray, effort: Effort) -> Outcome:
        self._coef, subgradient, disagreement, n_iter = multipliers.finish(
            self._hessian.product, linear, self._penalty, self._coef, self._diagonal, effort
        )
        residual = abs(linear - self._hessian.product(self._coef) - subgradient) + disagreement
        error = effort.error(self._coef, residual)
        drift = self._start.drift
        return Outcome(self._coef, subgradient, disagreement, residual, error, drift, n_iter)

    def _descend(self, linear: np.ndarray, effort: Effort) -> Outcome:
        """Without a matrix to factorize, fall back on the general solvers."""

        def gradient(coef: np.ndarray) -> np.ndarray:
            return self._hessian.product(coef) - linear

        def finished(coef: np.ndarray, residual: np.ndarray) -> np.ndarray:
            threads.checkpoint()
            return effort.error(coef, np.minimum(abs(residual), 1e100)) <= 1

        pieces = self._penalty.pieces
        proximals = tuple(
            lambda v, step, piece=piece: piece.proximal_map(step)(v) for piece in pieces
        )
        objective = Composite(
            gradient, proximals, evened(self._penalty, self._diagonal), 1.0, affine=True
        )
        coef, residual, n_iter = proximal_gradient(
            objective, self._coef, finished, effort.max_iter, True
        )
        self._coef, error = coef, effort.error(coef, abs(residual))
        subgradient = residual - gradient(coef)
        return Outcome(
            coef, subgradient, 0.0, abs(residual), error, self._start.drift, int(n_iter.max())
        )

    def _split(self, linear: np.ndarray, effort: Effort) -> tuple[Outcome, bool]:
        splitting = self._splitting = self._splitting or self._factorize(effort)
        budget = min(effort.max_iter, _MAX_CYCLES * splitting.cycle_length)
        n_iter, steps, previous, hand_over = 0, 0, np.inf, False
        while True:
            threads.checkpoint()
            before = self._coef
            self._coef, subgradient, disagreement = splitting.current()
            pull = linear - self._hessian.product(self._coef)
            residual = abs(pull - subgradient) + disagreement
            error = effort.error(self._coef, residual)
            worst = error.max()
            if not worst > 1 or n_iter >= effort.max_iter:
                break
            if n_iter:  # the cycles that remain at this rate, but never a long bet
                remaining = math.log(worst) / math.log(max(previous / worst, 1.01))
                remaining = (
                    min(math.ceil(remaining) * steps, 20 + n_iter) / 10 + 9 * effort.stalls**2
                )
                hand_over = self._newton_is_cheaper(int((error > 1).sum()), remaining)
            if hand_over or n_iter >= budget:
                break
            steps = min(splitting.cycle_length, budget - n_iter)
            splitting.cycle(pull, steps)
            n_iter, previous = n_iter + steps, worst
        coef = splitting.feasible(self._coef)
        slowest = worst > 1 and effort.stalls % 3 == 2  # at times, suit the slowest mode alone
        drift = _largest(coef - (before if slowest else self._start.coef), error)
        return Outcome(coef, subgradient, disagreement, residual, error, drift, n_iter), hand_over

    def _split_across_scales(self, linear: np.ndarray, effort: Effort) -> Outcome:
        """Each lane keeps its best point, since the next scale's steps may round it away."""
        hessian, n_iter, best = self._hessian, 0, None
        assert not isinstance(hessian, MatrixFree)
        pull = linear - hessian.product(self._coef)
        for splitting in through_scales(hessian, self._penalty, self._diagonal, self._coef, pull):
            threads.checkpoint()
            for cycle in range(_CYCLES_PER_SCALE + 1):
                coef, subgradient, disagreement = splitting.current()
                pull = linear - hessian.product(coef)
                residual = abs(pull - subgradient) + disagreement
                error = np.nan_to_num(effort.error(coef, residual), nan=np.inf)
                found = (splitting.feasible(coef), subgradient, disagreement, residual, error)
                best = found if best is None else where(error < best[-1], found, best)
                if best[-1].max() <= 1 or n_iter >= min(effort.max_iter, _MAX_GRADED_STEPS):
                    self._coef = best[0]
                    return Outcome._make([*best, self._start.drift, n_iter])
                if cycle < _CYCLES_PER_SCALE:
                    splitting.cycle(pull, splitting.cycle_length)
                    n_iter += splitting.cycle_length
        raise AssertionError("the scales never end")

    def _newton_is_cheaper(self, n_lanes: int, n_cycles: float) -> bool:
        """Compare rough costs, in microseconds, with a cycle as ten iterations.

        They decide speed only, never the answer.
        """
        if not self._has_newton:
            return False
        *_, k, m = self._coef.shape
        support = min(np.count_nonzero(self._coef, axis=-1).max() + 5, m) if self._coef.any() else m
        per_lane = 25 + min(support**2 / 8, 2500 + support**2 / 40) + support**3 / 50_000
        newton = 1500 + n_lanes * k * per_lane
        cycle = 250 + self._coef.size / m * (3 + m / 10 + m * m / (3000 if m < 1200 else 1800))
        return bool(newton < n_cycles * cycle)

    def _factorize(self, effort: Effort) -> DouglasRachford:
        hessian, penalty, start = self._hessian, self._penalty, self._start
        assert not isinstance(hessian, MatrixFree)
        metric = splitting_metric(hessian, self._diagonal, penalty, start, effort.stalls)
        try:
            splitting = DouglasRachford(hessian, penalty, metric, effort.stalls)
        except np.linalg.LinAlgError:  # rounding made a singular Hessian indefinite
            splitting = DouglasRachford(hessian, penalty, metric + 1e-6 * self._diagonal, 1)
        if len(penalty.pieces) > 1:
            splitting.restart(start.coef, start.pull)
        else:  # one proximal step makes a point and a subgradient that belong together
            step = 1 / evened(
                self._penalty, np.maximum(self._diagonal, metric * (effort.stalls > 0))
            )
            point = start.coef + step * start.pull
            coef = penalty.proximal_map(step)(point)
            splitting.restart(coef, (point - coef) / step)
        return splitting


def _largest(moves: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Each fold's move in its least finished lane or, once all are finished, its longest."""
    rank = error if (error > 1).any() else lane_sum(abs(moves))
    return moves[np.arange(len(moves)), rank[..., 0, 0].argmax(axis=1)][:, None]
