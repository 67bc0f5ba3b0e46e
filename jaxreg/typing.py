"""The types of public parameters and results."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol, TypeAlias

import jax
import numpy as np
import numpy.typing


class Table(Protocol):
    """A data frame, or a sparse matrix of SciPy's or JAX's."""

    @property
    def shape(self) -> tuple[int, ...]: ...


class Splitter(Protocol):
    """One of scikit-learn's, such as `GroupKFold`."""

    def split(self, X: Any, y: Any, groups: Any, /) -> Iterable[tuple[Any, Any]]: ...


NDArray: TypeAlias = np.ndarray | jax.Array
"""A result. Which of the two it is depends on the precision of the call."""

Scalar: TypeAlias = float | np.number | NDArray
"""One number, which may be traced."""

ArrayLike: TypeAlias = numpy.typing.ArrayLike | jax.Array | Table
"""An array, a list, a series, a data frame or a sparse matrix."""

PerFeature: TypeAlias = ArrayLike | Mapping[str, Scalar]
"""One value for each column, in order or by name."""

Groups: TypeAlias = ArrayLike | Mapping[Any, Any]
"""One label for each column, in order or by name, or the columns of each label."""

Folds: TypeAlias = int | ArrayLike | Iterable[tuple[ArrayLike, ArrayLike]] | Splitter
"""A number of folds, one label for each row, (train, test) pairs, or a splitter."""

ScoreLike: TypeAlias = str | Callable[..., Scalar]
"""A score's name, a function of y and the prediction, or a scikit-learn scorer."""

PyTree: TypeAlias = Any
"""Arrays in nested tuples, lists and dicts, for which Python has no type."""
Device: TypeAlias = jax.Device | jax.sharding.Sharding | str  # type: ignore[valid-type]
"""One of JAX's devices, a sharding, or a name such as "gpu" or "gpu:1"."""
