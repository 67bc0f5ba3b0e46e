"""scikit-learn's cross-validation on all cores: choosing its settings, then timing it."""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks import judge
from benchmarks.accelerator.parallel import Outcome, run_tasks
from benchmarks.accelerator.report import Row, describe_step
from benchmarks.accelerator.sklearn_paths import PathSolver, Setting, settings
from benchmarks.accelerator.workloads import ALL_ROWS, Source, Workload
from benchmarks.judge.losses import LOSSES
from benchmarks.ladder import PEER_ACCURACY
from benchmarks.problem import N_CORES, N_FOLDS, Solution

_PILOT_SHRINK = 4
_PILOT_CAP = 4.0
_PILOT_MARGIN = 5  # about how much a gap grows from the pilot to the whole problem


class _Task(NamedTuple):
    point: int  # which l1_ratio
    setting: Setting
    fold: int
    part: int

    @property
    def lanes(self) -> slice:
        """Parts interleave, so that each is as hard as any other."""
        return slice(self.part, None, self.setting.n_parts)


class _Fitted(NamedTuple):
    path: Solution
    held_out_loss: np.ndarray | float


class _Fitter:
    def __init__(self, work: Workload) -> None:
        self._work, self._lams, self._solver = work, work.lams, PathSolver(work)

    def __call__(self, task: _Task) -> _Fitted:
        work, lams = self._work, self._lams[task.point, task.lanes]
        path = self._solver.solve(task.setting, task.fold, work.ratios[task.point], lams)
        if task.fold == ALL_ROWS:
            return _Fitted(path, 0.0)
        rows = work.held_out(task.fold)
        loss = LOSSES[work.loss](work.y[rows])
        etas = judge.predict(work.X[rows], path)
        return _Fitted(path, np.array([2 * loss.value(eta) for eta in etas]))


def measure(source: Source, cap: float) -> Iterator[Row]:
    """`cap` limits the paths. The time also counts the Gram matrices made before them."""
    work = source.load()
    chosen = _choose_settings(work)
    row = Row(note=_describe(chosen))
    mean = np.zeros_like(work.lams)
    yield row

    start = time.perf_counter()
    fit = _Fitter(work)
    preparation = time.perf_counter() - start
    # With one ratio the refit need not wait for the folds. Fold by fold, the first tasks cover
    # every ratio, which makes them a fair sample.
    folds = [ALL_ROWS] * (len(chosen) == 1) + list(range(N_FOLDS))
    tasks = [task for fold in folds for each in enumerate(chosen) for task in _parts(*each, fold)]
    outcomes, seconds = run_tasks(fit, tasks, cap)
    for task, fitted in _finished(outcomes).items():
        mean[task.point, task.lanes] += fitted.held_out_loss / N_FOLDS
    point, lane = map(int, np.unravel_index(mean.argmin(), mean.shape))

    if len(_finished(outcomes)) == len(tasks):
        if work.name == "tuning":
            steps = work.lams[1, 0] - work.lams[0, 0], work.ratios[2] - work.ratios[0]
            row.note += "; " + describe_step(mean[0, 0], (mean[1:, 0] - mean[0, 0]) / steps)
        else:
            row.choice = point, lane
        if row.choice and ALL_ROWS not in folds:
            tasks += (refit := _parts(point, chosen[point], ALL_ROWS))
            refitted, refit_seconds = run_tasks(fit, refit, cap - seconds)
            outcomes, seconds = outcomes | refitted, seconds + refit_seconds

    finished = _finished(outcomes)
    if len(finished) == len(tasks):
        row.seconds = preparation + seconds
    else:
        row.exceeded = preparation + seconds
        row.note += f"; {len(finished)}/{len(tasks)} tasks"
        if estimate := _estimate(tasks, outcomes):
            row.estimate = preparation + max(estimate, seconds)
            row.estimate_is_floor = len({task.point for task in finished}) < len(chosen)
    yield row

    # One fold for each ratio, that of all rows if it finished.
    judged = {task.point: task.fold for task in sorted(finished)}
    gaps = [_gap(work, t, each) for t, each in finished.items() if judged[t.point] == t.fold]
    row.gap = max(gaps, default=None)
    yield row


def _choose_settings(work: Workload) -> list[Setting]:
    """For each ratio, the fastest setting that is accurate on a corner of the data."""
    pilot = work.corner(*(size // _PILOT_SHRINK for size in work.X.shape))
    options = [settings(work.loss, ratio) for ratio in work.ratios]
    trials = [_parts(i, setting, ALL_ROWS) for i, each in enumerate(options) for setting in each]
    tasks = sorted((task for trial in trials for task in trial), key=_loosest_first)
    fit = _Fitter(pilot)
    outcomes, _ = run_tasks(lambda task: _gap(pilot, task, fit(task)), tasks, _PILOT_CAP)
    gaps = _finished(outcomes)

    # For each ratio and solver, the time at its loosest accurate tolerance.
    times: dict[int, dict[str, tuple[float, Setting]]] = defaultdict(dict)
    for trial in trials:
        point, setting, *_ = trial[0]
        limit = PEER_ACCURACY / (1 if setting == options[point][-1] else _PILOT_MARGIN)
        if all(gaps.get(task, np.inf) <= limit for task in trial):
            seconds = sum(outcomes[task].seconds for task in trial)
            times[point].setdefault(setting.solver, (seconds, setting))
    return [min(times[i].values(), default=(0, each[-1]))[1] for i, each in enumerate(options)]


def _estimate(tasks: list[_Task], outcomes: dict[_Task, Outcome]) -> float | None:
    """The wall time if each task took the mean of its ratio's finished ones and no core idled.

    A ratio with none finished counts the time that its tasks had run, which understates it.
    """
    typical = {}
    for point in {task.point for task in tasks}:
        own = [outcome for task, outcome in outcomes.items() if task.point == point]
        done = [outcome.seconds for outcome in own if outcome.result is not None]
        typical[point] = np.mean(done) if done else max((each.seconds for each in own), default=0)
    total = sum(typical[task.point] for task in tasks)
    return float(total / min(N_CORES, len(tasks))) if _finished(outcomes) else None


def _parts(point: int, setting: Setting, fold: int) -> list[_Task]:
    return [_Task(point, setting, fold, part) for part in range(setting.n_parts)]


def _loosest_first(task: _Task) -> float:
    return -(task.setting.tol or np.inf)


def _finished(outcomes: dict[_Task, Outcome]) -> dict:
    return {task: each.result for task, each in outcomes.items() if each.result is not None}


def _gap(work: Workload, task: _Task, fitted: _Fitted) -> float:
    return work.gap(task.point, fitted.path, task.fold)


def _describe(chosen: list[Setting]) -> str:
    solvers = "+".join(sorted({setting.solver for setting in chosen}))
    tols = sorted({setting.tol for setting in chosen} - {0.0})
    return " ".join([solvers, *(f"{tol:.0e}" for tol in tols)])
