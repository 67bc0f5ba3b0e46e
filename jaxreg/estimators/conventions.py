"""Where scikit-learn's users expect something other than the functions give."""

from collections.abc import Callable
from typing import Any, TypeVar

import narwhals.stable.v2 as nw
import numpy as np
from sklearn import exceptions

from jaxreg.fitting import notices
from jaxreg.fitting.conventions import Conventions, following

T = TypeVar("T")


class ConvergenceWarning(notices.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Either library's filter catches it."""


_GENERAL = Conventions(numpy_results=True, warnings=(ConvergenceWarning,))
_DROP_IN = _GENERAL._replace(grid_keywords=("alphas", "eps"))


def call(drop_in: bool, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    with following(_DROP_IN if drop_in else _GENERAL):
        return function(*args, **kwargs)


def as_scikit_learn_reads(*given: Any) -> list[Any]:
    """Rows matched by position whatever their index, and categoricals of numbers as numbers."""
    index = next((each.index for each in given if _is_pandas(each)), None)

    def read(value: Any) -> Any:
        if not _is_pandas(value):
            return value
        if value.index is not index and len(value) == len(index):  # type: ignore[arg-type]
            value = value.set_axis(index)
        if value.ndim == 1:
            return value.astype(float) if _holds_coded_numbers(value.dtype) else value
        coded = {name: float for name, kind in value.dtypes.items() if _holds_coded_numbers(kind)}
        return value.astype(coded) if coded else value

    return list(map(read, given))


def _is_pandas(value: Any) -> bool:
    return nw.dependencies.is_pandas_dataframe(value) or nw.dependencies.is_pandas_series(value)


def _holds_coded_numbers(dtype: Any) -> bool:
    categorical = not isinstance(dtype, np.dtype) and dtype.name == "category"
    return categorical and dtype.categories.dtype.kind in "biuf"
