"""Timing JAX calls, and printing rows as they come."""

import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

import jax


def seconds(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start, result


def first_and_warm(function: Callable[..., Any], *arguments: Any) -> tuple[float, float, Any]:
    """The first call's seconds, the median of up to nine more within a second, and the result."""
    first, result = seconds(function, *arguments)
    warm: list[float] = []
    while len(warm) < 9 and sum(warm) < 1:
        warm.append(seconds(function, *arguments)[0])
    return first, statistics.median(warm), result


def print_table(title: str, rows: Iterable[dict[str, Any]]) -> None:
    print(f"\n## {title}\n")
    try:
        for i, row in enumerate(rows):
            if i == 0:
                print("|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
            print("|", " | ".join(map(str, row.values())), "|", flush=True)
    except ModuleNotFoundError as error:
        print(f"Skipped: {error.name} is not installed.")
