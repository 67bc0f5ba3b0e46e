"""Making sure that rows and columns that carry names are not matched wrongly by position."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

Names = tuple[str, ...] | None

_TIME_WORDS = ("time", "duration", "day", "week", "month", "year")
_EVENT_WORDS = ("event", "status", "death", "dead", "died", "observed")


def column_names(table: Any) -> Names:
    if type(table) is np.ndarray or not nw.dependencies.is_into_dataframe(table):
        return None
    return tuple(map(str, nw.from_native(table, eager_only=True).columns))


def check_row_order(**arguments: Any) -> None:
    """Refuse pandas objects whose indexes hold the same labels in different orders."""
    indexed = [
        (name, value.index)
        for name, value in arguments.items()
        if hasattr(getattr(value, "index", None), "nlevels")  # a list's `index` is a method
    ]
    for i, (name, index) in enumerate(indexed):
        for first, other in indexed[:i]:
            if _is_shuffled(index, other):
                raise ValueError(
                    f"the indexes of {name} and {first} hold the same labels in different orders. "
                    f"Pass {name}.loc[{first}.index] to match rows by label, or {name}.to_numpy() "
                    "to match them by position."
                )


def _is_shuffled(index: Any, other: Any) -> bool:
    if (len(index), index.nlevels) != (len(other), other.nlevels) or index.equals(other):
        return False
    return bool(index.isin(other).all() and other.isin(index).all() and (index != other).any())


def response_order(y: Any, fitted: Names) -> slice | list[int]:
    """Which columns of `y` are the responses that were `fitted`: by name if they share any."""
    names = column_names(y)
    if not names or not fitted or names == fitted or set(names).isdisjoint(fitted):
        return slice(None)
    if sorted(names) != sorted(fitted):
        raise ValueError(f"y has the columns {list(names)}, but {list(fitted)} were fitted")
    return [names.index(name) for name in fitted]


def survival_order(y: Any) -> slice:
    """The columns of a survival response as time and event, if their names say that they differ."""

    def is_event(name: str) -> int:
        name = name.lower()
        if any(word in name for word in _TIME_WORDS):  # also "event_time" and "days_to_death"
            return -1
        return int(any(word in name for word in _EVENT_WORDS))

    names = column_names(y) or ()
    swapped = len(names) == 2 and is_event(names[0]) > is_event(names[1])
    return slice(None, None, -1 if swapped else 1)
