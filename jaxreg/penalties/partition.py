"""Which features form a group, and sums over groups."""

import functools
import math
import zlib
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, namespace
from jaxreg.labels import as_labels, distinct_labels
from jaxreg.penalties.recent import remember_recent
from jaxreg.storage import Restorable
from jaxreg.tracing import is_traced


class Partition(Restorable):
    """A group for each feature. It is hashable, so that JAX can treat it as structure."""

    def __init__(self, labels: np.ndarray, names: Sequence[Any]) -> None:
        # From 0, in the order of `names`. JAX takes 32 bits as they are in either of its modes.
        self.labels = labels.astype(np.int32)
        self.names = names
        self.sizes = np.bincount(labels)
        self.default_weights = np.sqrt(self.sizes)
        self.default_weights.flags.writeable = False  # penalties share it
        self._hash = zlib.crc32(self.labels.tobytes())

    def _stored(self) -> dict[str, Any]:
        return {"labels": self.labels, "names": self.names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Partition.__init__(self, state["labels"], state["names"])

    @functools.cached_property
    def width(self) -> int | None:
        """The size of every group, if they are equally large and in column order."""
        regular = np.array_equal(self.labels, np.arange(len(self.labels)) // self.sizes[0])
        return int(self.sizes[0]) if regular and self.sizes[-1] == self.sizes[0] else None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Partition)
            and np.array_equal(self.labels, other.labels)
            and self.names == other.names
        )

    def __repr__(self) -> str:
        return f"<{len(self.sizes)} groups>"


@functools.lru_cache(maxsize=32)
def is_nested(inner: Partition, outer: Partition) -> bool:
    """Whether each group of `inner` lies within one group of `outer`."""
    home = np.empty(len(inner.sizes), int)
    home[inner.labels] = outer.labels
    return np.array_equal(home[inner.labels], outer.labels)


def from_labels(groups: Any) -> Partition:
    """Check one label per column. Groups are ordered by their sorted labels."""
    if is_traced(groups):
        raise TypeError("groups must be concrete labels, not traced ones: close over them")
    return _sorted_labels(list(groups) if isinstance(groups, list | tuple) else as_labels(groups))


@remember_recent
def _sorted_labels(given: Any) -> Partition:
    try:
        labels = as_labels(given)
    except ValueError:
        raise ValueError("groups must have one label per column, not lists of columns") from None
    if labels.ndim != 1 or not labels.size:
        raise ValueError(f"groups must have one label per column, but has shape {labels.shape}")
    names, index = distinct_labels(labels, "groups", "column")
    return Partition(index, names.tolist())


@functools.lru_cache(maxsize=8)
def singletons(n_features: int) -> Partition:
    return Partition(np.arange(n_features), range(n_features))


@functools.lru_cache(maxsize=8)
def from_names(pairs: tuple[tuple[str, Any], ...], columns: tuple[str, ...] | None) -> Partition:
    """Group by (column name, label) pairs. Each column left out is a group under its own name."""
    named = dict(pairs)
    if columns is None:
        raise ValueError("groups are given by column name, but X has no column names")
    if unknown := sorted(set(named) - set(columns)):
        raise ValueError(f"groups name columns that X does not have: {unknown}")
    listed = from_labels(list(named.values())).names
    alone = [column for column in columns if column not in named]
    if clashes := sorted(set(listed) & set(alone)):
        raise ValueError(f"groups has labels that are also the names of other columns: {clashes}")
    names = [*listed, *alone]
    position = {name: g for g, name in enumerate(names)}
    return Partition(np.array([position[named.get(column, column)] for column in columns]), names)


class Grouping:
    """Moves between one value per feature and one per group, along the last axis.

    `labels` is one vector, or on NumPy one row per fold in the shape (folds, 1, 1, features).
    """

    def __init__(self, labels: np.ndarray, n_groups: int, width: int | None = None) -> None:
        self._labels, self._n_groups, self._width = labels, n_groups, width
        self._flat: dict[tuple[int, ...], np.ndarray] = {}

    def total(self, values: Array) -> Array:
        """Sum over each group's features and over all outputs."""
        if values.shape[-2] > 1:
            values = values.sum(axis=-2, keepdims=True)
        shape = (*values.shape[:-1], self._n_groups)
        if namespace(values) is jnp:
            if self._width:
                return values.reshape(*shape, self._width).sum(axis=-1)
            return jnp.zeros(shape, values.dtype).at[..., self._labels].add(values)
        if self._width:
            sums = values.reshape(-1, self._width) @ np.ones(self._width, values.dtype)
        else:
            positions = self._positions(shape[:-1]).ravel()
            sums = np.bincount(positions, values.ravel(), math.prod(shape))
        return sums.reshape(shape).astype(values.dtype, copy=False)

    def mean(self, values: Array) -> Array:
        """The mean over each group of values that broadcast against the coefficients."""
        if np.ndim(values) == 0:
            return values
        if values.shape[-1] == 1:
            return values.mean(axis=-2, keepdims=True)
        xp = namespace(values)
        values = xp.broadcast_to(values, np.broadcast_shapes(values.shape, self._labels.shape))
        return self.total(values) / (self._sizes * values.shape[-2]).astype(values.dtype)

    def spread(self, values: Array) -> Array:
        """Give each feature its group's value."""
        if self._labels.ndim == 1:
            return namespace(values).take(values, self._labels, axis=-1)
        lanes = np.broadcast_shapes(values.shape[:-1], self._labels.shape[:-1])
        if lanes != values.shape[:-1]:
            values = np.broadcast_to(values, (*lanes, self._n_groups))
        return values.take(self._positions(lanes))

    @functools.cached_property
    def _sizes(self) -> np.ndarray:
        return np.maximum(self.total(np.ones(np.atleast_2d(self._labels).shape)), 1)

    def _positions(self, lanes: tuple[int, ...]) -> np.ndarray:
        """Where each feature's group is in a flattened array of shape (*lanes, groups)."""
        if lanes not in self._flat:
            starts = np.arange(math.prod(lanes)).reshape(*lanes, 1) * self._n_groups
            self._flat[lanes] = starts + self._labels
        return self._flat[lanes]
