"""Markdown tables: every measurement, then jaxreg's ratios."""

import statistics
from collections.abc import Iterable
from typing import NamedTuple

from benchmarks.results import Measurement, Results
from benchmarks.suites import Task

_BLANK = "-"
_LEGEND = """\
Times are in seconds. `> t` was killed after t; `> t (est.)` was not started, and t is the least \
that its path time implies. Ratios are the other's time over jaxreg's: above 1, jaxreg is faster. \
A ratio against a bound is a bound."""


class Ratio(NamedTuple):
    value: float
    is_bound: bool

    def __str__(self) -> str:
        text = f"{'> ' if self.is_bound else ''}{self.value:.2f}x"
        return f"**{text}**" if self.value < 1 else text


def report(suites: dict[str, list[Task]], results: Results, details: bool = True) -> str:
    by_suite = {
        suite: {f"{case.name} ({job})": results.of(case.name, job) for case, job in tasks}
        for suite, tasks in suites.items()
    }
    sections = [_LEGEND, _versions(m for s in by_suite.values() for ms in s.values() for m in ms)]
    if details:
        sections += [f"## {suite}\n\n{_details(rows)}" for suite, rows in by_suite.items()]
    sections += [f"## Summary: {suite}\n\n{_summary(rows)}" for suite, rows in by_suite.items()]
    return "\n\n".join(sections)


def describe_time(measurement: Measurement | None) -> str:
    if measurement is None:
        return _BLANK
    if measurement.seconds is None:
        return measurement.status
    form = {"timed": "{}", "killed": "> {}", "skipped": "> {} (est.)"}[measurement.status]
    return form.format(_number(measurement.seconds, ".3g"))


def _versions(measurements: Iterable[Measurement]) -> str:
    versions = {f"{m.contender} {m.version}" for m in measurements if m.version}
    return f"Versions: {', '.join(sorted(versions)) or 'none timed'}."


def _details(problems: dict[str, list[Measurement]]) -> str:
    header = ["problem", "contender", "warm", "runs", "first call", "peak MB", "error", "setting"]
    rows = [
        [
            problem,
            m.contender,
            describe_time(m),
            str(m.n_runs or _BLANK),
            _number(m.first_call_seconds, ".3g"),
            _number(m.peak_megabytes, ".0f"),
            _accuracy(m),
            _setting(m),
        ]
        for problem, measurements in problems.items()
        for m in measurements
    ]
    return _table(header, rows)


def _accuracy(m: Measurement) -> str:
    text = _number(m.error, ".1e")
    if m.status == "timed" and not m.is_accurate:
        text += " (inaccurate)"
    return text if m.objective is None else f"{text}, objective {m.objective:.6f}"


def _setting(m: Measurement) -> str:
    if m.note:
        return m.note.replace("|", "/")
    tol = "default" if m.tol is None else f"tol {m.tol:.0e}"
    return f"{tol}, parallel" if m.parallel else tol


def _summary(problems: dict[str, list[Measurement]]) -> str:
    header = ["problem", "jaxreg", "fastest accurate peer", "ratio", "glmnet default", "ratio"]
    rows, peer_ratios, reference_ratios = [], [], []
    for problem, measurements in problems.items():
        by_role = {m.role: m for m in measurements}
        subject, reference = by_role.get("subject"), by_role.get("reference")
        peer = _fastest_peer(measurements)
        peer_ratios.append(_ratio(peer, subject))
        reference_ratios.append(_ratio(reference, subject))
        is_inaccurate = subject and subject.status == "timed" and not subject.is_accurate
        rows.append(
            [
                problem,
                describe_time(subject) + (f", error {_accuracy(subject)}" if is_inaccurate else ""),
                _describe_peer(peer, subject, measurements),
                str(peer_ratios[-1] or _BLANK),
                describe_time(reference),
                str(reference_ratios[-1] or _BLANK),
            ]
        )
    means = _geometric_mean(peer_ratios), _geometric_mean(reference_ratios)
    return _table(header, [*rows, ["geometric mean", "", "", means[0], "", means[1]]])


def _fastest_peer(measurements: list[Measurement]) -> Measurement | None:
    """A bound competes too: a peer that was cut short might have finished just after it."""
    peers = [m for m in measurements if m.role == "peer" and (m.is_accurate or m.is_bound)]
    return min(peers, key=lambda m: m.seconds, default=None)


def _describe_peer(
    peer: Measurement | None, subject: Measurement | None, measurements: list[Measurement]
) -> str:
    text = f"{peer.contender} {describe_time(peer)}" if peer else "none"
    if peer and subject and peer.objective and subject.objective:
        text += f"; jaxreg's objective is {subject.objective / peer.objective - 1:+.2%}"
    missing = [m.contender for m in measurements if m.role == "peer" and m.status == "missing"]
    return f"{text}; missing: {', '.join(missing)}" if missing else text


def _ratio(other: Measurement | None, subject: Measurement | None) -> Ratio | None:
    if other is None or other.seconds is None or subject is None or subject.status != "timed":
        return None
    return Ratio(other.seconds / subject.seconds, other.is_bound)


def _geometric_mean(ratios: list[Ratio | None]) -> str:
    known = [ratio for ratio in ratios if ratio]
    if not known:
        return _BLANK
    mean = Ratio(statistics.geometric_mean(r.value for r in known), any(r.is_bound for r in known))
    return f"{mean} ({len(known)} of {len(ratios)})"


def _number(value: float | None, form: str) -> str:
    return _BLANK if value is None else format(value, form)


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
