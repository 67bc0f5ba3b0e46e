"""An operator as the rest of jaxreg uses it: it answers NumPy in NumPy, and JAX in JAX."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from jaxreg import threads
from jaxreg.backend import Array, namespace
from jaxreg.devices import Placement, n_devices
from jaxreg.operators.base import Operator

_GRAM_ENTRIES = 2**24  # of the parts' Grams that are held at once
_THREADED_PRODUCTS = 10**8


class Part(NamedTuple):
    """Some rows of a matrix, and their weights."""

    rows: np.ndarray
    weights: np.ndarray


class Matrix(Operator):
    """The defaults need only products. Those that raise are used only for X in NumPy."""

    values: Array  # they decide the dtype, and where the work is done

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def placement(self) -> Placement:
        return Placement.of(self.values)

    @property
    def on_one_device(self) -> bool:
        return n_devices(self.values) == 1

    @property
    def in_numpy(self) -> bool:
        return namespace(self.values) is np

    @property
    def density(self) -> float:
        """The cost of a product, as a share of a dense matrix's."""
        return self.cost / (self.shape[0] * self.shape[1])

    def weights_of_values(self, weights: Array) -> Array:
        """The weight of each value's row."""
        return weights[:, None]

    def position(self, index: tuple[int, ...]) -> tuple[int, ...]:
        """The row and column of ``values[index]``."""
        return index

    # Centring.

    def shifted(self, sample: Array, by_column: bool) -> tuple[Self, Array]:
        """Subtract from columns far from zero their median over the rows `sample`; give it too."""
        return self, np.zeros(self.shape[1], self.dtype)

    def shifted_in(self, counted: Array) -> tuple[Self, Array] | None:
        """For traced values: a shift that needs to know all the rows that count, if any does."""
        return None

    # Columns and rows.

    def by_column(self) -> Self:
        """The same values, stored so that gathering columns is fast."""
        return self

    def take_columns(self, index: Array) -> Any:
        from jaxreg.operators.dense import DenseMatrix  # which is itself a Matrix

        xp = namespace(self.values, index)
        units = xp.asarray(index)[:, None] == xp.arange(self.shape[1])
        return DenseMatrix(self.dot(units.astype(self.dtype)).T)

    def to_dense(self) -> Array:
        return self.take_columns(np.arange(self.shape[1])).values

    def take_rows(self, rows: np.ndarray) -> Self:
        raise NotImplementedError

    def columns_per_fold(self, index: np.ndarray) -> Any:
        """Gather the columns ``index[f]`` for each fold f."""
        raise NotImplementedError

    def in_float32(self) -> "Matrix | None":
        """A copy whose products are faster and less precise, if that is worth keeping."""
        return None

    # Gram matrices.

    forms_grams: ClassVar[bool] = False

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """``X' diag(weights) X`` for nonnegative weights, of shape (rows,) or (folds, rows)."""
        raise NotImplementedError

    def grams(self, parts: Sequence[Part], mixes: np.ndarray, mean: Array, gain: Array) -> Array:
        """For each fold f, ``sum_c mixes[f, c] * gram(parts[c])``, centred and scaled.

        `mean` and `gain` have shape (folds, 1, features).
        """
        n, p = self.shape
        n_threads = threads.available() if self.cost * p > _THREADED_PRODUCTS else 1

        def of_part(part: Part) -> np.ndarray:
            return (self if len(part.rows) == n else self.take_rows(part.rows)).gram(part.weights)

        grams: Any = None
        batch = max(_GRAM_ENTRIES // p**2, n_threads)
        for first in range(0, len(parts), batch):
            own = np.stack(threads.run(of_part, parts[first : first + batch], n_threads))
            mixed = np.tensordot(mixes[:, first : first + batch], own, 1)
            grams = np.add(mixed, grams, out=mixed) if first else mixed
        for gram, centre, unit in zip(grams, mean, gain, strict=True):
            gram -= centre.T * centre
            gram *= unit
            gram *= unit.T
        return grams
