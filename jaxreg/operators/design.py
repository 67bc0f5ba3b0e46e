"""One copy of X, centred and scaled lazily for each fold."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np

from jaxreg.backend import Array, namespace, pytree, stop_gradient
from jaxreg.operators.dense import DenseMatrix
from jaxreg.operators.matrix import Matrix
from jaxreg.tracing import is_traced
from jaxreg.tracing.batches import largest_in_batch


@pytree
class Design:
    """The columns ``(matrix - mean) * gain`` of each fold, where ``matrix = X - shift``.

    Per-fold fields have shape (folds, 1, 1, features). A column that is constant in a fold has
    gain 0 there, so that rounding noise is never fitted.
    """

    matrix: Matrix
    shift: Array
    mean: Array
    gain: Array
    scale: Array  # a solver's coefficients are the reported ones times this
    variance: Array  # the mean square of each column as the solver sees it
    source: tuple[Matrix, Array] | None = None  # a traced dense X, and what `matrix` took from it

    @property
    def n_rows(self) -> int:
        return self.matrix.shape[0]

    @property
    def n_features(self) -> int:
        return self.matrix.shape[1]

    def dot(self, coef: Array, intercept: Array = 0.0) -> Array:
        raw = coef * self.gain
        product = self.matrix.dot(raw)
        product += intercept - (raw * self.mean).sum(axis=-1, keepdims=True)  # in place for NumPy
        return product

    def transpose_dot(self, vectors: Array, balanced: bool = False) -> Array:
        """`balanced` promises vectors that sum to zero wherever the design is centred."""
        product = self.matrix.transpose_dot(vectors)
        if not balanced:
            product = product - vectors.sum(axis=-1, keepdims=True) * self.mean
        product *= self.gain  # in place for NumPy: this array is the largest in a wide fit
        return product

    def at_mean_row(self, coef: Array) -> Array:
        """What centring takes from the product with `coef`."""
        row = (self.mean + self.shift) / self.scale
        if namespace(coef, row) is np:  # spares an array as large as all the fits
            return np.einsum("...j,...j->...", coef, row)[..., None]
        return (coef * row).sum(axis=-1, keepdims=True)

    def with_constant_columns(self, where: Array = True) -> Self:
        """Let columns that are constant in a fold count, as they do in other rows."""
        xp = namespace(self.gain, where)
        return dataclasses.replace(self, gain=xp.where(where, 1 / self.scale, self.gain))

    def select(self, folds: Any) -> Self:
        design = self._map_per_fold(self.matrix, lambda field: field[folds])
        return design if self.source is None else dataclasses.replace(design, source=self.source)

    def bare(self, keeps_scale: bool) -> Self:
        """X and a shift that is yet to be taken from it, so that XLA need not copy all of X."""
        matrix, shift = self.source or (self.matrix, None)
        return type(self)(matrix, shift, None, None, self.scale if keeps_scale else None, None)

    def settled(self) -> Self:
        """A `bare` design with its shift taken. Any other is left as it is."""
        if self.mean is not None or self.shift is None:
            return self
        return type(self)(DenseMatrix(self.matrix.values - self.shift), *[None] * 5)

    def with_scale(self, scale: Array) -> Self:
        change = self.scale / scale
        return dataclasses.replace(
            self, scale=scale, gain=self.gain * change, variance=self.variance * change**2
        )

    def take(self, columns: Array) -> Self:
        """Keep the same columns in every fold."""
        design = self._map_per_fold(self.matrix.take_columns(columns), lambda f: f[..., columns])
        return dataclasses.replace(design, shift=self.shift[columns])

    def take_per_fold(self, index: np.ndarray) -> Self:
        """Keep the columns ``index[f]`` in fold f."""
        if index.shape[1] == self.n_features:
            return self
        folds = np.arange(len(index))[:, None]
        matrix = self.matrix.columns_per_fold(index)
        return self._map_per_fold(matrix, lambda field: field[folds, 0, 0, index][:, None, None])

    def take_rows(self, rows: np.ndarray) -> Self:
        return dataclasses.replace(self, matrix=self.matrix.take_rows(rows), source=None)

    def columns(self) -> Array:
        """All columns as a dense array of shape (folds, 1, features, rows)."""
        return (self.matrix.to_dense().mT[..., None, :, :] - self.mean.mT) * self.gain.mT

    def gram(self, weights: np.ndarray, recentre: bool) -> np.ndarray:
        """Each fold's weighted Gram; with `recentre`, of the columns centred by those weights."""
        total = np.maximum(weights.sum(axis=-1), 1e-300)
        own, gain = self.matrix.transpose_dot(weights)[:, 0] / total, self.gain[:, 0]
        gram = self.matrix.gram(weights[:, 0, 0])
        gram -= (total * own).mT * own
        if not recentre:
            gram += (total * (own - self.mean[:, 0])).mT * (own - self.mean[:, 0])
        gram *= gain.mT * gain
        return gram

    def diagonal(self, weights: np.ndarray, recentre: bool) -> np.ndarray:
        """About the diagonal of the `gram`, for the weights of each lane."""
        total = weights.sum(axis=-1, keepdims=True, dtype=float)
        if self.matrix.density == 1:  # close enough for full columns, and spares a copy of them
            return total * self.variance
        squares = jax.tree.map(lambda a: a * a if a.dtype.kind == "f" else a, self.matrix)
        first, second = (
            each.transpose_dot(weights).astype(float) for each in (self.matrix, squares)
        )
        return (second - recentre * first**2 / (total + 1e-300)) * self.gain**2

    def _map_per_fold(self, matrix: Matrix, change: Any) -> Self:
        fields = (self.mean, self.gain, self.scale, self.variance)
        return type(self)(matrix, self.shift, *map(change, fields))


def typical_rows(weights: Array, shared: Array = None) -> Array:
    """Nine rows, spread out, whose median is a centre that outliers spare.

    Where some rows count in every fold of `weights`, they are among those. The elements of a `vmap`
    count as folds if they all have the same array `shared`.
    """
    xp, counted = namespace(weights), stop_gradient(weights) > 0
    marks = xp.stack([~counted.all(axis=0), counted.any(axis=0)])
    if shared is not None:
        marks = largest_in_batch(marks, stop_gradient(shared).ravel()[:1])
    counts = xp.cumsum(xp.where((~marks[0]).sum() >= 9, ~marks[0], marks[1]))
    return (counts <= xp.arange(1, 18, 2)[:, None] * counts[-1] // 18).sum(axis=1)


def make_design(
    matrix: Matrix, weights: Array, sample: Array, *, centre: bool, standardize: bool
) -> Design:
    """Build the design for folds with `weights` of shape (folds, rows), each summing to 1."""
    n, p = matrix.shape
    shifted, shift = matrix, namespace(weights).zeros(p, weights.dtype)
    if sample is not None:
        shifted, shift = matrix.shifted(sample, by_column=p > n)
    mean, square = shifted.moments(weights)
    xp = namespace(mean)
    variance = square - mean * mean
    varies = stop_gradient(variance > 64 * xp.finfo(mean.dtype).eps * square)
    variance = variance * varies  # unlike `where`, this keeps a NaN in X visible
    scale = xp.sqrt(xp.where(varies, variance, 1)) if standardize else xp.ones_like(mean)
    if not centre:
        variance = variance + (mean + shift) ** 2
        varies = variance > 0
        shifted, shift, mean = matrix, xp.zeros_like(shift), xp.zeros_like(mean)
    gain = varies / scale
    per_fold = (mean, gain, scale, variance * gain * gain)
    lazy = shifted is not matrix and isinstance(matrix, DenseMatrix) and is_traced(matrix.values)
    source = (matrix, shift) if lazy else None
    mean, gain, scale, variance = (field[:, None, None] for field in per_fold)
    return Design(shifted, shift, mean, gain, scale, variance, source)
