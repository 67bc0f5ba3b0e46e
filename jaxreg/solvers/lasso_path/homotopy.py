"""A homotopy (Osborne, Presnell and Turlach, 2000) in long steps, with several folds together.

The thresholds fall as ``level * weights``. Instead of stopping at every change of support, a step
goes a few lambdas down and pivots there on the tableau of the last support. It then checks all
features with one product, uses that product to choose the next step's features, and sweeps the
tableau to its own support.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxreg.linalg.stacks import widened
from jaxreg.problem import Problem
from jaxreg.solvers.lasso_path import forecast
from jaxreg.solvers.lasso_path.forecast import Ratios
from jaxreg.solvers.lasso_path.levels import Rates, fine_grid
from jaxreg.solvers.lasso_path.slots import GramSlots, RowSlots
from jaxreg.solvers.quadratic.pivoting import DAMPING, HUGE, LIGHT_DAMPING, Net, pivot
from jaxreg.solvers.quadratic.tableau import Tableau, table_dtype
from jaxreg.threads import checkpoint

_ALL_FEATURES = 100  # up to here, the slots hold them all
_BEYOND = 0.2  # features expected this share of a step later get slots too
_LANES = 150  # in one step
_LONGEST = 25  # lambdas in one step
_GRADIENT_ENTRIES = 2**22
_RIDGE_SPAN = 3  # the tableau's ridge must stay near that of every lambda in a step
_ROOM = 2**25  # entries that the tableaus and copied columns may take, or twice X if that is more
_SLOTS_PER_ITERATION = 22  # a new tableau costs about one iteration for this many slots
_ITERATIONS_PER_PASS = 5  # and checking all features again, about this many
_PASSING_TOL = 1e-4  # at the levels between lambdas
_NEVER = 1e30  # a share that only features past their thresholds exceed
_MAX_PASSES = 12
_MAX_FAILURES = 6  # in a row


class Segment(NamedTuple):
    """Fits at consecutive lambdas, where no feature left out violates the KKT conditions."""

    features: np.ndarray  # (folds, m), in any order
    coef: np.ndarray  # (folds, lambdas, m)
    neg_grad: np.ndarray  # computed afresh from `coef`
    n_iter: int


class _Step(NamedTuple):
    coef: np.ndarray
    neg_grad: np.ndarray  # on the slots
    end: Ratios
    residual: np.ndarray
    next_stop: int
    n_iter: int


class _OutOfRoomError(Exception):
    pass


class Homotopy:
    def __init__(self, problem: Problem, curvature: np.ndarray, rates: Rates, tol: float) -> None:
        self._problem, self._rates, self._tol = problem, rates, tol
        self._folds = np.arange(problem.n_folds)[:, None]
        unit = curvature[:, 0, 0] ** -0.5
        self._weights = np.minimum(rates.weights * unit, HUGE)
        per_weight = (self._weights > 0) / np.maximum(self._weights, 1e-200)
        self._slots = (RowSlots if problem.grams is None else GramSlots)(problem, unit, per_weight)
        self._single = tol > 1e-8  # float32 is tried until it fails
        self._damping = LIGHT_DAMPING
        # The iterations that a new tableau would have saved, through its ridge and its rounding.
        self._n_idle = self._n_drifting = 0.0
        self.needs_fewer_folds = False

    def follow(self, start: np.ndarray | None) -> Iterator[Segment]:
        """Stops early if the support outgrows the method, or if pivoting does not settle."""
        with contextlib.suppress(_OutOfRoomError):
            yield from self._follow(start)

    def _follow(self, start: np.ndarray | None) -> Iterator[Segment]:
        slots = self._slots
        coef, here, residual = self._origin(start)
        self._grid = grid = fine_grid(here.level, self._rates.levels)
        first, stop, n_failures = 0, self._plan(here, None, 0, coef, abs(here.kkt_ratio)), 0
        step: _Step | None = None
        while first < len(grid.levels):
            chosen = np.append(first + grid.wanted[first : stop - 1].nonzero()[0], stop - 1)
            coef, ridge = widened(coef, slots.features.shape[1]), self._table_ridge(chosen)
            if renewed := self._needs_new_table(coef, ridge):
                coef, ridge = self._start_afresh(coef), self._table_ridge(chosen)
            neg_grad = (
                slots.neg_grad(residual) if renewed or step is None else step.neg_grad[:, -1:]
            )
            try:
                self._tableau.sweep(coef != 0, ridge)
                step = self._step(chosen, coef, neg_grad, here)
            except np.linalg.LinAlgError:  # rounding hid the damping of dependent columns
                step = None
            if step is None:
                n_failures += 1
                # A shorter step, a new tableau and more damping may each mend it.
                tried_all = stop == first + 1 and renewed and self._damping == DAMPING
                if n_failures > _MAX_FAILURES or tried_all:
                    return
                self._single, self._damping = False, DAMPING
                self._n_idle, stop = np.inf, (first + stop + 1) // 2
                continue
            if (wanted := grid.wanted[chosen]).any():
                unit = slots.pick(slots.unit)
                fits = step.coef[:, wanted] * unit, step.neg_grad[:, wanted] / unit
                yield Segment(slots.features, *fits, step.n_iter)
            coef, here, residual = step.coef[:, -1:], step.end, step.residual[:, -1:]
            first, stop, n_failures = stop, step.next_stop, 0

    def _origin(self, start: np.ndarray | None) -> tuple[np.ndarray, Ratios, np.ndarray]:
        """Fill the first slots, and find the level at which `start` holds the rest at zero."""
        slots, (n_folds, p) = self._slots, self._weights.shape
        self._single &= start is None  # finding out that float32 fails is cheap only while small
        support = np.False_ if start is None else start != 0
        needed = (self._weights == 0) | (p <= _ALL_FEATURES) | support
        m = max(needed.sum(axis=1).max(), 1)
        self._check_room(m)
        features = np.sort(np.argsort(~needed, axis=1, kind="stable")[:, :m], axis=1)
        self._tableau = Tableau(slots.fill(np.arange(m)[None], features), p, self._single)
        coef = np.zeros((n_folds, 1, m)) if start is None else slots.pick(start / slots.unit)
        residual, first = slots.residual(coef), self._rates.levels[0]
        kkt_ratio, _ = slots.kkt_ratios(residual, first, self._folds[:, 0])
        excess = max(abs(kkt_ratio * ~support).max(), 1)
        return (
            coef,
            Ratios(float(first * excess), (kkt_ratio / excess).astype(np.float32)),
            residual,
        )

    def _step(
        self, chosen: np.ndarray, coef: np.ndarray, neg_grad: np.ndarray, here: Ratios
    ) -> _Step | None:
        """Pivot until the true gradients agree, taking in the features that the forecast missed."""
        slots, levels = self._slots, self._grid.levels[chosen, None]
        step, n_iter = None, 0
        last, peak = np.empty(self._weights.shape, np.float32), np.empty(self._weights.shape)
        for n_passes in range(_MAX_PASSES):
            checkpoint()
            result = pivot(self._tableau, self._net(chosen), coef, neg_grad, fresh=step is None)
            if not result.settled or (result.drifted and n_passes > 2):
                return None
            if result.n_iter == 0:
                return step
            n_iter += result.n_iter
            self._n_drifting += _ITERATIONS_PER_PASS * result.drifted
            self._n_idle += max(result.n_idle - 1, 0)
            residual = slots.residual(result.coef)
            moved = (result.coef != coef).any(axis=(1, 2))
            moved |= step is None or not moved.any()
            last[moved], peak[moved] = slots.kkt_ratios(residual, levels, moved)
            end = Ratios(float(levels[-1, 0]), last)
            next_stop = self._plan(end, here, chosen[-1] + 1, result.coef, peak)
            coef, neg_grad = widened(result.coef, slots.features.shape[1]), slots.neg_grad(residual)
            step = _Step(coef, neg_grad, end, residual, next_stop, n_iter)
            if not self._grid.wanted[chosen].any():  # only a start for the next step
                return step
        return None

    def _plan(
        self, here: Ratios, before: Ratios | None, first: int, coef: np.ndarray, peak: np.ndarray
    ) -> int:
        """Say where the step from `first` should stop, and give its features slots.

        So do the features whose `peak` KKT ratio is already over 1.
        """
        folds, features, levels = self._folds, self._slots.features, self._grid.levels
        m, p = features.shape[1], peak.shape[1]
        shares = forecast.entry_shares(here, before)
        inside = shares[folds, features]
        shares[folds, features] = inside * (coef[:, -1] == 0)
        stop, cutoff = first, _NEVER
        if first < len(levels):
            last = 0.0 if before is None else here.level / before.level
            share = forecast.step_share(shares, m, max(0.9 * last**2, 0.4) if m < p else 0.0)
            stop = min(int((levels >= here.level * share).sum()), self._furthest(first))
            stop = max(stop, first + 1)
            cutoff = float(levels[stop - 1] / here.level) ** (1 + _BEYOND)
        if m < p:
            shares[peak > 1] = np.inf
            shares[folds, features] = -1
            violating = peak[folds, features] > forecast.MARGIN
            free = self._weights[folds, features] == 0
            inside[violating | free | coef.any(axis=1) | self._tableau.swept[:, 0]] = np.inf
            self._admit(forecast.likeliest(shares, cutoff), inside, cutoff)
        return stop

    def _furthest(self, first: int) -> int:
        lams, (n_folds, p) = self._grid.lams, self._weights.shape
        count = max(min(_LONGEST, _LANES // n_folds, _GRADIENT_ENTRIES // (n_folds * p)), 4)
        ridge = self._rates.ridge[:, lams[first] : lams[first] + count].max(axis=(0, 2))
        return int(lams.searchsorted(lams[first] + (ridge * _RIDGE_SPAN >= ridge[0]).sum()))

    def _admit(self, new: np.ndarray, inside: np.ndarray, cutoff: float) -> None:
        """Put `new` features in slots whose share `inside` is under `cutoff`, or in new ones."""
        count, m = new.shape[1], inside.shape[1]
        if count:
            freed = min(int((inside < cutoff).sum(axis=1).min()), count)
            self._check_room(m + count - freed)
            slots = np.empty_like(new)
            slots[:, :freed] = np.argsort(inside)[:, :freed]
            slots[:, freed:] = np.arange(m, m + count - freed)
            self._tableau.replace(slots, self._slots.fill(slots, new))

    def _check_room(self, m: int) -> None:
        matrix = self._problem.design.matrix
        entries, room = m * (m + self._slots.n_copied), max(_ROOM, 2 * matrix.cost)
        if m > max(3 * matrix.shape[0], 400) or entries > room:  # a thin factor is then cheaper
            raise _OutOfRoomError
        if entries * len(self._folds) > room:
            self.needs_fewer_folds = True
            raise _OutOfRoomError

    def _needs_new_table(self, coef: np.ndarray, ridge: np.ndarray) -> bool:
        """Whether a new tableau would cost less than carrying on with this one."""
        m = coef.shape[-1]
        if m > _ALL_FEATURES and coef.any() and not self._tableau.swept.any():
            return True
        lag = min(self._tableau.lag(ridge), 0.99)
        coming = max(-7 / math.log(lag) - 3, 0) if lag > 0 else 0  # iterations to gain three digits
        return self._n_idle + self._n_drifting + coming > 2 + m / _SLOTS_PER_ITERATION

    def _start_afresh(self, coef: np.ndarray) -> np.ndarray:
        """Make a new tableau with the support in its first slots; give `coef` in that order."""
        order = np.argsort(coef[:, 0] == 0, kind="stable")
        if self._n_drifting > self._n_idle:
            self._damping = self._damping if self._single else DAMPING
            self._single = False
        self._n_idle = self._n_drifting = 0
        del self._tableau
        gram = self._slots.reordered(order, table_dtype(order.shape[1], self._single))
        self._tableau = Tableau(gram, self._weights.shape[1], self._single)
        return coef[self._folds, 0, order][:, None]

    def _table_ridge(self, chosen: np.ndarray) -> np.ndarray:
        return np.maximum(self._ridge(chosen[len(chosen) // 2, None]), self._damping)

    def _ridge(self, chosen: np.ndarray) -> np.ndarray:
        slots, ridge = self._slots, self._rates.ridge[:, self._grid.lams[chosen]]
        return (ridge if ridge.shape[-1] == 1 else slots.pick(ridge)) * slots.pick(slots.unit) ** 2

    def _net(self, chosen: np.ndarray) -> Net:
        thresholds = self._grid.levels[chosen, None] * self._slots.pick(self._weights)
        tol = self._tol if self._grid.wanted[chosen].any() else _PASSING_TOL
        null = self._problem.null_objective[:, 0]
        return Net(thresholds, self._ridge(chosen), null, tol, self._damping)
