"""Times jaxreg beside its peers at equal accuracy, and prints Markdown tables."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.contenders import CONTENDERS
from benchmarks.problem import Job
from benchmarks.process import Interpreters
from benchmarks.report import describe_time, report
from benchmarks.results import Results
from benchmarks.runner import Runner, measure_case
from benchmarks.suites import SUITES, Case, Task


def main() -> None:
    options = _parse_options()
    suites = _select(options.suite or list(SUITES), options.problems)
    jobs_by_case: dict[Case, list[Job]] = {}
    for tasks in suites.values():
        for case, job in tasks:
            jobs_by_case.setdefault(case, []).append(job)

    results = Results(options.baseline)
    for case, jobs in jobs_by_case.items():
        _run_case(case, jobs, options, results)
    if options.output:
        results.save(options.output)
    print(report(suites, results, details=not options.summary))


def _run_case(case: Case, jobs: list[Job], options: argparse.Namespace, results: Results) -> None:
    contenders = [c for c in CONTENDERS if c.name in options.contenders and c.supports(case)]
    if not contenders:
        return
    try:
        problem = case.build(options.data)
    except FileNotFoundError as error:
        print(f"{case.name}: not run: {error}", file=sys.stderr)
        return
    interpreters = Interpreters(options.rscript, dict(options.python))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        problem.save(folder / "problem")
        runners = [
            Runner(c, interpreters.command(c), case.name, problem, folder, options.cap, results)
            for c in contenders
        ]
        for m in measure_case(runners, jobs):
            print(f"{m.case} {m.job} {m.contender}: {describe_time(m)}", file=sys.stderr)
            results.add(m)
            if options.output:  # an interrupted run keeps what it has measured
                results.save(options.output)


def _select(suites: list[str], problems: list[str] | None) -> dict[str, list[Task]]:
    selected = {
        suite: [(c, job) for c, job in SUITES[suite] if not problems or _names(c) & set(problems)]
        for suite in suites
    }
    return {suite: tasks for suite, tasks in selected.items() if tasks}


def _names(case: Case) -> set[str]:
    return {case.name, case.dataset, case.penalty}


def _library_and_python(text: str) -> tuple[str, str]:
    library, _, python = text.partition("=")
    libraries = sorted({c.library for c in CONTENDERS if c.script.endswith(".py")})
    if library not in libraries or not python:
        raise argparse.ArgumentTypeError(f"expected NAME=PATH, with NAME one of {libraries}")
    return library, _executable(python)


def _executable(text: str) -> str:
    """Workers start in the repository's root, so a relative path is anchored here first."""
    return str(Path(text).absolute()) if "/" in text else text


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    several = {"nargs": "+", "action": "extend"}
    contenders = [contender.name for contender in CONTENDERS]
    problems = sorted({n for tasks in SUITES.values() for case, _ in tasks for n in _names(case)})
    add("--suite", **several, choices=list(SUITES), help="default: all")
    add(
        "--problems",
        **several,
        choices=problems,
        metavar="NAME",
        help="a data set (wheat), a penalty (lasso) or both (wheat/lasso); default: all",
    )
    add(
        "--contenders",
        nargs="*",
        choices=contenders,
        default=contenders,
        metavar="NAME",
        help=f"any of {', '.join(contenders)}; default: all; with no name, only print --baseline",
    )
    add("--data", type=Path, metavar="FOLDER", help="the real data sets")
    add(
        "--cap",
        type=float,
        default=20.0,
        metavar="SECONDS",
        help="a peer's time limit for one path; CV gets twice as long (default: 20)",
    )
    add("--rscript", type=_executable, default="Rscript", metavar="PATH", help="runs glmnet")
    add(
        "--python",
        **several,
        type=_library_and_python,
        default=[],
        metavar="NAME=PATH",
        help="another interpreter for one library, such as adelie=env/bin/python",
    )
    add("--output", type=Path, metavar="FILE", help="save all results, the baseline's too, as JSON")
    add(
        "--baseline",
        **several,
        type=Path,
        default=[],
        metavar="FILE",
        help="earlier results, which stand in for whatever is not timed now",
    )
    add("--summary", action="store_true", help="print the summaries only")
    return parser.parse_args()


if __name__ == "__main__":
    main()
