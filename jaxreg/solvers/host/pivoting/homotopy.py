"""Following the path a few lambdas at a time, with several folds in step.

A step pivots on the tableau of the last support, checks all features with one product, and uses
that product to choose the next step's features. It then sweeps the tableau to its own support.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxreg.solvers.host.linalg import widened
from jaxreg.solvers.host.models import LeastSquares
from jaxreg.solvers.host.pivoting import forecast
from jaxreg.solvers.host.pivoting.exchange import DAMPING, Net, pivot
from jaxreg.solvers.host.pivoting.forecast import Point
from jaxreg.solvers.host.pivoting.rates import HUGE, Rates, fine_grid
from jaxreg.solvers.host.pivoting.slots import slots_for
from jaxreg.solvers.host.pivoting.stretches import Stretch
from jaxreg.solvers.host.pivoting.tableau import Tableau
from jaxreg.solvers.host.threads import checkpoint

_ALL_FEATURES = 100  # up to here, the slots hold them all
_BEYOND = 0.2  # features expected this share of a step later get slots too
_LANES = 150  # in one step
_LONGEST = 25  # lambdas in one step
_PULL_ENTRIES = 2**22
_RIDGE_SPAN = 3  # the tableau's ridge must stay near that of every lambda in a step
_ROOM = 2**25  # entries that the tableaus and copied columns may take, or twice X if that is more
_SLOTS_PER_ITERATION = 20  # a new tableau costs about one iteration for this many slots
_MAX_PASSES = 12
_MAX_FAILURES = 6


class _Step(NamedTuple):
    coef: np.ndarray
    pull: np.ndarray  # on the slots
    end: Point
    end_pull: np.ndarray  # over all features, as `Slots.raw_pull` gives it
    next_stop: int
    n_iter: int


class _OutOfRoomError(Exception):
    pass


class Homotopy:
    def __init__(self, model: LeastSquares, rates: Rates, tol: float) -> None:
        self._problem, self._rates, self._tol = model.problem, rates, tol
        self._slots = slots = slots_for(model)
        self._folds = np.arange(model.problem.n_folds)[:, None]
        self._weights = np.minimum(rates.weights * slots.unit, HUGE)
        self._per_weight = slots.gain * (self._weights > 0) / np.maximum(self._weights, 1 / HUGE)
        self._rough = tol > 1e-8  # float32 is tried until it fails
        self._n_idle = 0.0  # iterations that a new tableau would have saved
        self.needs_fewer_folds = False

    def follow(self, start: np.ndarray | None) -> Iterator[Stretch]:
        """Stops early if the support outgrows the method, or if pivoting does not settle."""
        with contextlib.suppress(np.linalg.LinAlgError, _OutOfRoomError):
            yield from self._follow(start)

    def _follow(self, start: np.ndarray | None) -> Iterator[Stretch]:
        slots = self._slots
        coef, here, pull = self._origin(start)
        self._grid = grid = fine_grid(here.level, self._rates.levels)
        first, stop, n_failures = 0, self._plan(here, None, 0, coef, abs(here.pressure)), 0
        while first < len(grid.levels):
            chosen = np.append(first + grid.wanted[first : stop - 1].nonzero()[0], stop - 1)
            coef = self._rebase(widened(coef, slots.features.shape[1]), chosen)
            step = self._step(chosen, coef, slots.pick(pull) * slots.pick(slots.gain), here)
            if step is None:
                n_failures += 1
                if n_failures > _MAX_FAILURES or (stop == first + 1 and not self._rough):
                    return
                self._rough, self._n_idle, stop = False, np.inf, (first + stop + 1) // 2
                continue
            if (wanted := grid.wanted[chosen]).any():
                unit = slots.pick(slots.unit)
                fits = step.coef[:, wanted] * unit, step.pull[:, wanted] / unit
                yield Stretch(slots.features, *fits, step.n_iter)
            coef, here, pull = step.coef[:, -1:], step.end, step.end_pull
            first, stop = stop, step.next_stop

    def _origin(self, start: np.ndarray | None) -> tuple[np.ndarray, Point, np.ndarray]:
        """Fill the first slots, and find the level at which `start` holds the rest at zero."""
        slots, (n_folds, p) = self._slots, self._weights.shape
        support = np.False_ if start is None else start != 0
        needed = (self._weights == 0) | (p <= _ALL_FEATURES) | support
        m = max(needed.sum(axis=1).max(), 1)
        self._check_room(m)
        features = np.sort(np.argsort(~needed, axis=1, kind="stable")[:, :m], axis=1)
        self._tableau = Tableau(slots.fill(np.arange(m)[None], features), p, self._rough)
        coef = np.zeros((n_folds, 1, m)) if start is None else slots.pick(start / slots.unit)
        pull = slots.raw_pull(coef, np.ones(1))
        reached = pull[:, 0] * self._per_weight
        level = max(self._rates.levels[0], abs(reached * ~support).max())
        return coef, Point(level, reached / level), pull

    def _step(
        self, chosen: np.ndarray, coef: np.ndarray, pull: np.ndarray, here: Point
    ) -> _Step | None:
        """Pivot until the true pulls agree, taking in the features that the forecast missed."""
        slots, levels = self._slots, self._grid.levels[chosen, None]
        step, n_iter = None, 0
        for n_passes in range(_MAX_PASSES):
            checkpoint()
            result = pivot(self._tableau, self._net(chosen), coef, pull, fresh=step is None)
            if not result.settled or (result.drifted and n_passes > 2):
                return None
            if result.n_iter == 0:
                return step
            n_iter += result.n_iter
            self._n_idle += max(result.n_idle - 1, 0)
            pulls = slots.raw_pull(result.coef, 1 / levels)
            end = Point(levels[-1, 0], pulls[:, -1] * self._per_weight)
            peak = np.maximum(pulls.max(axis=1), -pulls.min(axis=1)) * self._per_weight
            next_stop = self._plan(end, here, chosen[-1] + 1, result.coef, peak)
            coef = widened(result.coef, slots.features.shape[1])
            pull = slots.pick(pulls) * (slots.pick(slots.gain) * levels)
            step = _Step(coef, pull, end, pulls[:, -1:] * end.level, next_stop, n_iter)
        return None

    def _plan(
        self, here: Point, before: Point | None, first: int, coef: np.ndarray, peak: np.ndarray
    ) -> int:
        """Say where the step from `first` should stop, and give its features slots.

        So do the features whose `peak` pressure is already over 1.
        """
        folds, features, levels = self._folds, self._slots.features, self._grid.levels
        m, p = features.shape[1], peak.shape[1]
        shares = forecast.entry_shares(here, before)
        inside = shares[folds, features]
        shares[folds, features] = inside * (coef[:, -1] == 0)
        stop, cutoff = first, HUGE
        if first < len(levels):
            last = 0.0 if before is None else here.level / before.level
            share = forecast.step_share(shares, m, max(0.9 * last**2, 0.4) if m < p else 0.0)
            stop = min(int((levels >= here.level * share).sum()), self._furthest(first))
            stop = max(stop, first + 1)
            cutoff = (levels[stop - 1] / here.level) ** (1 + _BEYOND)
        if m < p:
            shares[peak > 1] = 2 * HUGE
            shares[folds, features] = -1
            pressed = (peak[folds, features] > forecast.MARGIN) | (
                self._weights[folds, features] == 0
            )
            inside[pressed | coef.any(axis=1) | self._tableau.swept[:, 0]] = np.inf
            self._admit(forecast.likeliest(shares, cutoff), inside, cutoff)
        return stop

    def _furthest(self, first: int) -> int:
        lams, (n_folds, p) = self._grid.lams, self._weights.shape
        count = max(min(_LONGEST, _LANES // n_folds, _PULL_ENTRIES // (n_folds * p)), 4)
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
        entries, room = m * (m + self._slots.n_copied), max(_ROOM, 2 * matrix.n_stored)
        if m > max(2 * matrix.shape[0], 400) or entries > room:  # a thin factor is then cheaper
            raise _OutOfRoomError
        if entries * len(self._folds) > room:
            self.needs_fewer_folds = True
            raise _OutOfRoomError

    def _rebase(self, coef: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Sweep on the support, in a new tableau once that costs less than carrying on."""
        support, middle = coef[:, 0] != 0, chosen[len(chosen) // 2, None]
        count = int(support.sum(axis=1).min())
        worn = self._n_idle > 1 + support.shape[1] / _SLOTS_PER_ITERATION
        if worn or (count > _ALL_FEATURES and not self._tableau.swept.any()):
            order = np.argsort(~support, kind="stable")
            coef, self._n_idle = coef[self._folds, 0, order][:, None], 0
            del self._tableau
            gram = self._slots.reordered(order)
            self._tableau = Tableau(gram, self._weights.shape[1], self._rough)
            self._tableau.sweep_leading(count, np.maximum(self._ridge(middle), DAMPING))
        self._tableau.sweep(coef != 0, np.maximum(self._ridge(middle), DAMPING))
        return coef

    def _ridge(self, chosen: np.ndarray) -> np.ndarray:
        slots, ridge = self._slots, self._rates.ridge[:, self._grid.lams[chosen]]
        return (ridge if ridge.shape[-1] == 1 else slots.pick(ridge)) * slots.pick(slots.unit) ** 2

    def _net(self, chosen: np.ndarray) -> Net:
        thresholds = self._grid.levels[chosen, None] * self._slots.pick(self._weights)
        return Net(thresholds, self._ridge(chosen), self._problem.null_objective[:, 0], self._tol)
