"""Checks jaxreg's answers on the default JAX device, then times it there beside its peers.

Exits with status 1 if a check or a job fails, or the time runs out before one has run.
"""

import argparse
import json
import shutil
import signal
import sys
import tempfile
import time
from dataclasses import asdict
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accelerator.report import DTYPES, Check, Report, Row
from benchmarks.accelerator.worker import Reply, Worker
from benchmarks.accelerator.workloads import JOBS, WIDE, Source

# In seconds. Peers stop themselves at their caps; a grace covers their untimed work.
_JAXREG_CAP = 60.0
_AIM = 300.0  # for the whole run
_PEER_CAPS, _SMALL_PEER_CAP = (15.0, 25.0), 4.0
_CAPS_IN_A_RUN, _PEERS_UNTIMED = 7.6, 50.0  # six peers reach a whole cap, and four a FISTA's
_FISTA_SHARE_OF_CAP = 0.4
_GRACE, _START_UP = 30.0, 4.0
_DATA_BYTES = 9 * 10**9


class _Run:
    """One contender at a time, each within its cap and all within the deadline."""

    def __init__(self, options: argparse.Namespace, device: Worker, folder: Path) -> None:
        self._options, self._device, self._start = options, device, time.monotonic()
        reply = self._call(device, _JAXREG_CAP, "device.describe")
        if reply.error:
            sys.exit(f"The device cannot be used: {reply.error}")
        machine = reply.values[-1]
        small = options.size == "small" if options.size else machine["platform"] == "cpu"
        self._given_cap = options.cap or (_SMALL_PEER_CAP if small else None)
        self.sources = [Source(job, folder, small) for job in JOBS if job in options.only]
        self.report = Report(machine, {source.name: source.shape for source in self.sources})
        self._say(self.report.hardware())

    @cached_property
    def _cap(self) -> float:
        """Fixed when the first peer starts: shorter if jaxreg has used much of the time."""
        left = self._start + _AIM - _PEERS_UNTIMED - time.monotonic()
        return self._given_cap or float(np.clip(left / _CAPS_IN_A_RUN, *_PEER_CAPS))

    def check_answers(self) -> None:
        for group in ("answers", "gradient"):
            checks, error, killed_after = self._call(self._device, _JAXREG_CAP, f"checks.{group}")
            if error or killed_after is not None:
                checks.append(Check(group, False, error or "at its cap"))
            self.report.checks += checks
            self._say(f"checks: {', '.join(map(str, checks))}")

    def time_jaxreg(self, source: Source) -> None:
        try:
            source.generate()
        except OSError as error:
            self._record(Row(source.name, "data", error=str(error)))
            self.sources = [each for each in self.sources if each != source]
            return
        for dtype in DTYPES:
            calls = {"": ("subject.on_device", source, dtype)}
            if source.name == "tuning":
                step = ("subject.tuning_step", source, dtype)
                calls = {" gradient": (*step, True), " value": (*step, False)}
            for suffix, call in calls.items():
                row = self._measure(f"jaxreg {dtype}{suffix}", self._device, _JAXREG_CAP, *call)
                if row.exceeded:
                    row.error = "stopped at its cap"
                self._record(row)

    def time_sklearn(self, source: Source) -> None:
        if not find_spec("sklearn"):
            return self._record(Row(source.name, "scikit-learn", note="missing"))
        with Worker(cpu_only=True) as host:
            call = ("sklearn_cv.measure", source, self._cap)
            self._record(self._measure("scikit-learn", host, self._cap + _GRACE, *call))

    def time_fista(self, source: Source) -> None:
        if source.name != "tuning":
            cap = _FISTA_SHARE_OF_CAP * self._cap
            call = ("fista.measure", source, cap)
            self._record(self._measure("plain FISTA", self._device, cap + _GRACE, *call))

    def time_cpu_engine(self, source: Source) -> None:
        if source.name in WIDE:
            with Worker(cpu_only=True) as host:
                call = ("subject.on_host", source)
                self._record(self._measure("jaxreg CPU", host, self._cap + _START_UP, *call))

    def _measure(
        self, contender: str, worker: Worker, cap: float, generator: str, source: Source, *args: Any
    ) -> Row:
        """A contender yields a row just before its clock starts, and again as it learns more."""
        rows, error, killed_after = self._call(worker, cap, generator, source, *args)
        row = rows[-1] if rows else Row()
        row.job, row.contender, row.error = source.name, contender, error or row.error
        if len(rows) == 1:
            row.exceeded = killed_after
        return row

    def _call(self, worker: Worker, cap: float, *call: Any) -> Reply:
        left = self._start + self._options.deadline - time.monotonic()
        return worker.call(*call, cap=min(cap, left))

    def _record(self, row: Row) -> None:
        self.report.rows.append(row)
        self._say(self.report.line(row))

    def _say(self, news: str) -> None:
        print(f"[{time.monotonic() - self._start:.0f} s] {news}", flush=True)
        if self._options.output:  # every time, so that an interrupted run leaves its results
            self._options.output.write_text(json.dumps(asdict(self.report), indent=1))


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.accelerator", description=__doc__)
    add, parts = parser.add_argument, ("checks", *JOBS)
    add("--only", nargs="+", choices=parts, default=parts, metavar="JOB", help=", ".join(parts))
    add("--no-peers", action="store_true", help="time only jaxreg on the device")
    add("--output", type=Path, metavar="FILE", help="save the results as JSON")
    add("--size", choices=("full", "small"), help="default: small on a CPU, else full")
    add("--cap", type=float, help="a peer's seconds; by default, by the time that is left")
    add("--deadline", type=float, default=450, help="the whole run's seconds (%(default)s)")
    return parser.parse_args()


def _data_folder() -> tempfile.TemporaryDirectory:
    """In memory if there is room, so that no writing to disk disturbs the timings."""
    memory = Path("/dev/shm")
    has_room = memory.is_dir() and shutil.disk_usage(memory).free > _DATA_BYTES
    return tempfile.TemporaryDirectory(dir=memory if has_room else None)


def main() -> int:
    options = _parse()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Terminated."))  # so that workers end too
    with _data_folder() as folder, Worker(cpu_only=False) as device:
        run = _Run(options, device, Path(folder))
        if "checks" in options.only:
            run.check_answers()
        # In order of importance, in case the deadline cuts the run short.
        peers = [] if options.no_peers else [run.time_sklearn, run.time_fista, run.time_cpu_engine]
        for time_contender in (run.time_jaxreg, *peers):
            for source in run.sources:
                time_contender(source)
    print(f"\n{run.report.markdown()}", flush=True)
    return int(run.report.failed)


if __name__ == "__main__":
    sys.exit(main())
