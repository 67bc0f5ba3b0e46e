"""What is measured, and how it is printed."""

from dataclasses import dataclass, field
from typing import Any

from benchmarks.ladder import PEER_ACCURACY

DTYPES = ("float64", "float32")
_COLUMNS = ("seconds", "vs jaxreg", "first", "transfer", "converged", "gap", "chose", "TFLOP/s")
_LEGEND = (
    "seconds: jaxreg's warm median, or a peer's one run. vs jaxreg: over the job's first row. "
    "first: the first call, which compiles what earlier jobs did not. transfer: X and y from "
    "NumPy, not in the other times. gap: the worst on the judged paths. chose: positions of "
    "l1_ratio and lambda. TFLOP/s: at 4np an iteration, with its share of the matrix product's."
)


@dataclass
class Check:
    name: str
    passed: bool
    detail: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, [self.name, "ok" if self.passed else "FAILED", self.detail]))


@dataclass
class Row:
    job: str = ""
    contender: str = ""
    dtype: str = "float64"
    seconds: float | None = None
    first_call: float | None = None
    transfer: float | None = None
    exceeded: float | None = None  # how long it had run when it was stopped
    estimate: float | None = None
    estimate_is_floor: bool = False
    converged: bool | None = None
    gap: float | None = None
    choice: tuple[int, int] | None = None
    flops: float | None = None
    note: str = ""
    error: str = ""


def describe_step(value: Any, gradient: Any = ()) -> str:
    return ", ".join([f"score {value:.5g}", *(f"slope {slope:.3g}" for slope in gradient)])


@dataclass
class Report:
    machine: dict[str, Any]
    shapes: dict[str, tuple[int, int]]
    checks: list[Check] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return any(not check.passed for check in self.checks) or any(r.error for r in self.rows)

    def hardware(self) -> str:
        machine = self.machine
        versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
        rates = (f"{flops / 1e12:.3g} in {name}" for name, flops in machine["matmul_flops"].items())
        return (
            f"{machine['device']}; {machine['cores']} cores of {machine['processor']}; {versions}. "
            f"Matrix product, TFLOP/s: {', '.join(rates)}."
        )

    def line(self, row: Row) -> str:
        cells = zip(_COLUMNS, self._cells(row), strict=True)
        parts = [f"{column} {cell}" for column, cell in cells if cell and column != "vs jaxreg"]
        remark = f"FAILED: {row.error}" if row.error else ""
        return f"{row.job}, {row.contender}: {', '.join(filter(None, [*parts, remark]))}"

    def markdown(self) -> str:
        table = [("job", "contender", *_COLUMNS, "note"), ("-",) * (len(_COLUMNS) + 3)]
        for job, (n, p) in self.shapes.items():
            for i, row in enumerate(row for row in self.rows if row.job == job):
                title = "" if i else f"{job} {n} x {p}"
                table.append((title, row.contender, *self._cells(row), _remarks(row)))
        passed = sum(check.passed for check in self.checks)
        lines = "\n".join(f"|{'|'.join(cells)}|" for cells in table)
        summary = f"{passed} of {len(self.checks)} checks passed. {self.hardware()}"
        return "\n\n".join([lines, _LEGEND, summary])

    def _cells(self, row: Row) -> tuple[str, ...]:
        reference = next(each for each in self.rows if each.job == row.job)
        chose = "{}:{}".format(*row.choice) if row.choice else ""
        if row.choice and reference.choice and row is not reference:
            chose += " same" if row.choice == reference.choice else " differs"
        rate = _number(row.flops and row.flops / 1e12)
        if row.flops and (peak := self.machine["matmul_flops"].get(row.dtype)):
            rate += f" ({row.flops / peak:.0%})"
        return (
            _time(row),
            _time(row, reference.seconds) if reference.seconds else "",
            _number(row.first_call),
            _number(row.transfer),
            {True: "yes", False: "NO", None: ""}[row.converged],
            "" if row.gap is None else f"{row.gap:.1e}",
            chose,
            rate,
        )


def _time(row: Row, unit: float = 1.0) -> str:
    if row.seconds:
        return _number(row.seconds / unit)
    if row.first_call:
        return f"{_number(row.first_call / unit)} (first)"
    if not row.exceeded:
        return ""
    bound = f"> {_number(row.exceeded / unit)}"
    if not row.estimate:
        return bound
    return f"{bound} (est. {'> ' * row.estimate_is_floor}{_number(row.estimate / unit)})"


def _remarks(row: Row) -> str:
    loose = row.dtype == "float64" and row.gap is not None and not row.gap <= PEER_ACCURACY
    return "; ".join(
        filter(
            None,
            [row.note, "too loose, which flatters its time" * loose, "FAILED" * bool(row.error)],
        )
    )


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
