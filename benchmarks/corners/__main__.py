"""The command line and the three tables."""

import argparse
import functools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import jax
from tqdm import tqdm

from benchmarks import corners
from benchmarks.corners import cases, measures
from benchmarks.corners.calls import Case
from benchmarks.corners.measures import Findings, Limits, isolated

Select = Callable[[list[Case]], Iterable[Case]]


def ranking(select: Select, limits: Limits) -> list[Findings]:
    ours = functools.cache(lambda case: isolated(measures.our_times, case, limits))
    rows = []
    for case in select(cases.ranked()):
        own, peer = ours(case), "scikit-learn"
        other = isolated(measures.scikit_learn_times, case, limits)
        if not other.get("exists"):
            plain = cases.plain_lasso(case)
            other, peer = ours(plain), f"lasso {plain.entry}"
        stopped = "warm" not in own and "note" not in own
        warm = own.get("warm", limits.cap if stopped else 0.0)
        rows.append(
            {
                "case": case.name,
                "first call": own.get("first", ""),
                "warm": warm,
                "beside": peer,
                "its time": other.get("warm", f"> {limits.cap:g}"),
                "ratio": warm / other.get("warm", limits.cap),
                "note": "stopped at the cap" if stopped else own.get("note", ""),
            }
        )
    return sorted(rows, key=lambda row: -row["ratio"])


def scaling(select: Select, limits: Limits) -> Iterator[Findings]:
    tenfold = {base.name: (base, larger) for base, larger in cases.scaled()}
    for case in select([base for base, _ in tenfold.values()]):
        base = isolated(measures.time_and_memory, case, limits)
        row = {"case": case.name, "seconds": base.get("warm", ""), "MB": base.get("megabytes", "")}
        for axis, larger in tenfold[case.name][1].items():
            found = isolated(measures.time_and_memory, replace(larger, seed=case.seed), limits)
            shared = [key for key in ("warm", "megabytes") if key in base and key in found]
            factors = ", ".join(f"{found[key] / base[key]:.1f}x" for key in shared)
            row[f"10x {axis}: time, memory"] = factors if "warm" in shared else "stopped"
        yield row


def loops(select: Select, limits: Limits) -> Iterator[Findings]:
    for case in select(cases.looped()):
        yield {"case": case.name} | isolated(measures.loop, case, limits)


def print_table(rows: list[Findings]) -> None:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    cells = [[row.get(key, "") for key in columns] for row in rows]
    for line in (columns, ["---"] * len(columns), *cells):
        print("|", " | ".join(f"{x:.3g}" if isinstance(x, float) else str(x) for x in line), "|")


def main() -> None:
    suites = {suite.__name__: suite for suite in (ranking, scaling, loops)}
    parser = argparse.ArgumentParser(description=corners.__doc__)
    parser.add_argument("--suite", nargs="+", choices=list(suites), default=list(suites))
    parser.add_argument("--only", nargs="+", default=[], metavar="WORD")
    parser.add_argument("--cap", type=float, default=3.0, help="seconds for one call")
    parser.add_argument("--seed", type=int, default=0, help="for other data of the same shapes")
    parser.add_argument("--cpu-time", action="store_true", help="steadier on a busy machine")
    options = parser.parse_args()
    limits = Limits(options.cap, time.process_time if options.cpu_time else time.perf_counter)

    def select(candidates: list[Case]) -> Iterable[Case]:
        kept = [case for case in candidates if set(options.only) <= set(case.name.split())]
        return tqdm([replace(case, seed=options.seed) for case in kept], leave=False, disable=None)

    for name in options.suite:
        if rows := list(suites[name](select, limits)):
            print(f"\n## {name} (jax {jax.__version__}, seconds)\n")
            print_table(rows)


if __name__ == "__main__":
    main()
