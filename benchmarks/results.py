"""Measurements, and their JSON file."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from benchmarks.contenders import CONTENDERS
from benchmarks.ladder import PEER_ACCURACY
from benchmarks.problem import Job

SUBJECT_ACCURACY = 1e-6
_ROLES = {contender.name: contender.role for contender in CONTENDERS}


@dataclass(frozen=True)
class Measurement:
    case: str
    job: Job
    contender: str
    # "killed" ran for `seconds` without finishing; "skipped" would take at least `seconds`.
    status: Literal["timed", "killed", "skipped", "missing", "failed"]
    seconds: float | None = None
    n_runs: int = 0
    first_call_seconds: float | None = None
    peak_megabytes: float | None = None
    error: float | None = None
    objective: float | None = None
    tol: float | None = None
    parallel: bool = False
    version: str | None = None
    note: str = ""

    @property
    def role(self) -> str:
        return _ROLES[self.contender]

    @property
    def is_bound(self) -> bool:
        return self.status in ("killed", "skipped")

    @property
    def is_accurate(self) -> bool:
        target = SUBJECT_ACCURACY if self.role == "subject" else PEER_ACCURACY
        return self.status == "timed" and self.error <= target


class Results:
    """The latest measurement of each contender on each case and job."""

    def __init__(self, files: Iterable[Path] = ()) -> None:
        self._latest: dict[tuple[str, Job, str], Measurement] = {}
        for file in files:
            for fields in json.loads(file.read_text()):
                self.add(Measurement(**fields))

    def add(self, measurement: Measurement) -> None:
        self._latest[measurement.case, measurement.job, measurement.contender] = measurement

    def of(self, case: str, job: Job) -> list[Measurement]:
        keys = ((case, job, contender.name) for contender in CONTENDERS)
        return [self._latest[key] for key in keys if key in self._latest]

    def save(self, file: Path) -> None:
        file.write_text(json.dumps([asdict(m) for m in self._latest.values()], indent=1))
