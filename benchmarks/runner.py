"""Times contenders on one case, in as few runs as a fair answer needs."""

import math
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks import judge
from benchmarks.contenders import Contender
from benchmarks.ladder import PEER_ACCURACY
from benchmarks.problem import N_CORES, N_FOLDS, Job, Problem
from benchmarks.process import Failed, Missing, Process, Run, Setting, TooSlow
from benchmarks.results import Measurement, Results

# A peer this many times slower than an accurate one has lost, and is cut short. A path gets more
# room because it also decides whether the peer's CV is started.
HOPELESS_FACTOR, HOPELESS_CV_FACTOR = 2.5, 1.25
CV_CAP_FACTOR = 2
# A run this short is always allowed to finish.
CHEAP_SECONDS = 1.0
# Runs are repeated until they add up to this, within the limits below.
REPEAT_SECONDS = 0.3
MIN_REPEATS, MAX_REPEATS = 3, 500
# jaxreg's time is the point of the exercise, so it is given longer than the cap.
SUBJECT_CAP_FACTOR = 10
# Added to the limit of a first call that compiles, and left out of the bound reported.
COMPILATION_SECONDS = 25.0
# A fold has 90% of the rows, which makes its path at most about 30% cheaper.
FOLD_COST = 0.7


@dataclass
class Runner:
    contender: Contender
    command: list[str]
    case: str
    problem: Problem
    folder: Path  # holds the saved problem
    cap: float
    results: Results  # the times to beat

    @property
    def needs_path_before_cv(self) -> bool:
        return self.contender.role != "subject" and self.problem.penalty != "ridge"

    def cv_after(self, path: Measurement) -> Measurement:
        """CV at the path's setting, unless the path shows that it is not worth starting."""
        if path.status in ("missing", "failed"):
            return replace(path, job="cv")
        if path.status == "timed" and self.contender.role == "peer" and not path.is_accurate:
            return self._record("cv", "failed", error=path.error, note="no accurate path")
        at_least = path.seconds * max(1, (1 + FOLD_COST * N_FOLDS) / N_CORES)
        if path.is_bound or at_least > self._limit("cv"):
            return self._record("cv", "skipped", seconds=at_least, tol=path.tol)
        return self.measure("cv", path.tol)

    def measure(self, job: Job, tol: float | None = None, is_reported: bool = True) -> Measurement:
        """Times the job at `tol`, or else at the tolerance that the contender's ladder finds."""
        self._setting = Setting(job, tol, parallel=job == "cv" and self.contender.role != "subject")
        try:
            with Process(self.command, self.folder) as process:
                if self.contender.ladder and tol is None:
                    run, verdict = self._climb_ladder(process)
                else:
                    run, verdict = self._run_and_judge(process)
                measurement = self._time_warm(process, run, verdict)
            if is_reported and not run.was_first_call and self._is_leader(measurement):
                with Process(self.command, self.folder) as process:
                    run = self._run(process, run.setting)
        except Missing as reason:
            return self._record(job, "missing", note=str(reason))
        except Failed as output:
            print(output, file=sys.stderr)
            return self._record(job, "failed", note=str(output).splitlines()[-1])
        except TooSlow:
            return self._record(job, "killed", seconds=self._limit(job), tol=self._setting.tol)
        if not run.was_first_call:
            return measurement
        return replace(
            measurement, first_call_seconds=run.seconds, peak_megabytes=run.peak_megabytes
        )

    def _climb_ladder(self, process: Process) -> tuple[Run, judge.Verdict]:
        """The run at the loosest accurate tolerance, or else at the tightest one."""
        ladder = self.contender.ladder
        if self.problem.l1_ratio < 1:
            ladder = ladder.for_ridge_term()
        tried: dict[int, tuple[Run, judge.Verdict]] = {}
        rung = 0
        while rung is not None:
            self._setting = self._setting._replace(tol=ladder.tol(rung))
            tried[rung] = self._run_and_judge(process)
            rung = ladder.next_rung({r: verdict.error for r, (_, verdict) in tried.items()})
        accurate = [r for r, (_, verdict) in tried.items() if verdict.error <= PEER_ACCURACY]
        return tried[min(accurate, default=max(tried))]

    def _run_and_judge(self, process: Process) -> tuple[Run, judge.Verdict]:
        run = self._run(process, self._setting)
        return run, judge.assess(self.problem, run.solution)

    def _run(self, process: Process, setting: Setting) -> Run:
        limit = self._limit(setting.job)
        if process.is_fresh and self.contender.compiles:
            limit += COMPILATION_SECONDS
        return process.run(setting, limit)

    def _time_warm(self, process: Process, run: Run, verdict: judge.Verdict) -> Measurement:
        # A first call counts as warm only if it is long and had nothing to compile.
        is_cold = run.was_first_call and (self.contender.compiles or run.seconds < CHEAP_SECONDS)
        setting = run.setting
        times = self._repeat(process, setting, [] if is_cold else [run.seconds])
        forks_may_not_pay = setting.parallel and statistics.median(times) < CHEAP_SECONDS
        if forks_may_not_pay or (setting.job == "path" and self.contender.threaded_path):
            other = setting._replace(parallel=not setting.parallel)
            other_times = self._repeat(process, other, [])
            if statistics.median(other_times) < statistics.median(times):
                setting, times = other, other_times
        return self._record(
            setting.job,
            "timed",
            seconds=statistics.median(times),
            n_runs=len(times),
            tol=setting.tol,
            parallel=setting.parallel,
            version=process.version,
            **verdict._asdict(),
        )

    def _repeat(self, process: Process, setting: Setting, times: list[float]) -> list[float]:
        """Adds timings of a call that has already finished once, so needs no limit."""
        while not _is_enough(times):
            times = [*times, process.time(setting, math.inf)]
        return times

    def _limit(self, job: Job) -> float:
        cap = self.cap * (CV_CAP_FACTOR if job == "cv" else 1)
        if self.contender.role == "subject":
            return SUBJECT_CAP_FACTOR * cap
        if self.contender.role == "reference":
            return cap
        hopeless = HOPELESS_CV_FACTOR if job == "cv" else HOPELESS_FACTOR
        return min(cap, max(CHEAP_SECONDS, hopeless * self._time_to_beat(job)))

    def _time_to_beat(self, job: Job) -> float:
        rivals = [m for m in self.results.of(self.case, job) if m.contender != self.contender.name]
        times = [m.seconds for m in rivals if m.role == "peer" and m.is_accurate]
        return min(times, default=math.inf)

    def _is_leader(self, measurement: Measurement) -> bool:
        return measurement.is_accurate and measurement.seconds < self._time_to_beat(measurement.job)

    def _record(self, job: Job, status: str, **fields: Any) -> Measurement:
        return Measurement(self.case, job, self.contender.name, status, **fields)


def measure_case(runners: list[Runner], jobs: list[Job]) -> Iterator[Measurement]:
    """Every contender on every job. Add each result to the runners' `results` as it comes."""
    paths = []
    for runner in runners:
        if "cv" in jobs and runner.needs_path_before_cv:
            path = runner.measure("path", is_reported="path" in jobs)
            paths.append((runner, path))
            yield path
        else:
            yield from map(runner.measure, jobs)
    # The likely winner goes first, so that its time spares the others theirs.
    for runner, path in sorted(paths, key=lambda pair: pair[1].seconds or math.inf):
        yield runner.cv_after(path)


def _is_enough(times: list[float]) -> bool:
    """Long runs are steady enough to time once; short ones are repeated."""
    if sum(times) >= CHEAP_SECONDS:
        return True
    return len(times) >= MAX_REPEATS or (len(times) >= MIN_REPEATS and sum(times) >= REPEAT_SECONDS)
