"""Remembering work on an array that a family passes again for every lambda."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

R = TypeVar("R")

_KEPT = 3


def remember_recent(function: Callable[[Any], R]) -> Callable[[Any], R]:
    """Cache a function of one list or array by its contents, which the caller may change later."""
    recent: list[tuple[Any, R]] = []

    @functools.wraps(function)
    def remembering(given: Any) -> R:
        for seen, result in recent[:]:
            if _same(seen, given):
                return result
        result = function(given)
        recent[:] = [(given.copy(), result), *recent[: _KEPT - 1]]
        return result

    return remembering


def _same(seen: Any, given: Any) -> bool:
    if type(seen) is not type(given):
        return False
    try:
        if isinstance(seen, list):
            return seen == given
        return seen.dtype == given.dtype and np.array_equal(seen, given)
    except (TypeError, ValueError):  # `function` says what is wrong with such contents
        return False
