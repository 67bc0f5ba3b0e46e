"""One decomposition of the design, from which ridge follows at every lambda."""

from typing import NamedTuple

import numpy as np
import scipy

from jaxreg.linalg.svd import graded_svd
from jaxreg.problem import Problem

_EPS = np.finfo(float).eps
_GRAM_ERROR = 1e-9  # the relative error in a shrinkage factor that the fast route may make
_BLOCK_ENTRIES = 2**23


class Spectrum(NamedTuple):
    """The left singular vectors of the penalized columns, and their squared singular values."""

    vectors: np.ndarray  # (rows, rank)
    values: np.ndarray


class Whitened:
    """A ridge problem rewritten as ``|target - A b|^2 + lam |b|^2``, over rows of positive weight.

    The intercept and the unpenalized columns are projected out of both `A` and `target`.
    """

    def __init__(self, problem: Problem, rates: np.ndarray) -> None:
        weights = problem.weights[0, 0, 0]
        self.rows = np.flatnonzero(weights > 0)
        self.root_weights = np.sqrt(weights[self.rows])
        design = problem.design
        self._design = design if len(self.rows) == len(weights) else design.take_rows(self.rows)
        usable = (design.gain[0, 0, 0] > 0) & np.isfinite(rates)
        self._penalized = np.flatnonzero(usable & (rates > 0))
        self._free = np.flatnonzero(usable & (rates == 0))
        self._unit = 1 / np.sqrt(np.where(rates > 0, rates, 1))

        self._free_svd = graded_svd(self._raw_columns(self._free))
        self.n_free_features = len(self._free_svd[1])
        intercept = self.root_weights[:, None][:, : int(problem.fit_intercept)]
        self.free_basis = np.hstack([intercept, self._free_svd[0]])
        centred = (problem.y - problem.null_intercept[0, 0])[:, self.rows]
        self.target = self._projected((centred * self.root_weights).T)

    def spectrum(self, weakest: float) -> Spectrum:
        """Accurate for every lambda from `weakest` up."""
        n_free, p = self.free_basis.shape[1], len(self._penalized)
        if p >= len(self.rows) - n_free > 0:
            found = _eigen(self._kernel(), n_free, weakest)
        else:
            found = _through_gram(self._columns(self._penalized), weakest) if p else None
        if found is None:
            left, singular, _ = self._svd()
            return Spectrum(left, singular**2)
        return found

    def solution_map(self, lam: float) -> tuple[np.ndarray, Spectrum]:
        """The matrix that takes the weighted response to the coefficients, in the units of X."""
        left, singular, right = self._svd()
        penalized = (right * (singular / (singular**2 + lam))) @ left.T
        free_left, free_singular, free_right = self._free_svd
        inverse = (free_right / free_singular) @ free_left.T
        matrix = np.zeros((self._design.n_features, len(self.rows)))
        matrix[self._penalized] = penalized
        matrix[self._free] = inverse - inverse @ self._raw_columns(self._penalized) @ penalized
        units = self._unit / self._design.scale[0, 0, 0]
        return matrix * units[:, None], Spectrum(left, singular**2)

    def _svd(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        raw = self._raw_columns(self._penalized)
        return graded_svd(self._projected(raw), np.linalg.norm(raw, axis=0))

    def _kernel(self) -> np.ndarray:
        """``A A'``, built from blocks of columns so that a sparse X is never dense as a whole."""
        n, p = len(self.rows), len(self._penalized)
        kernel = np.zeros((n, n))
        for index in np.array_split(self._penalized, -(-n * p // max(_BLOCK_ENTRIES, 2 * n * n))):
            block = self._columns(index)
            kernel += block @ block.T
        return kernel

    def _columns(self, index: np.ndarray) -> np.ndarray:
        raw = self._raw_columns(index)
        if not len(self._free):
            return raw  # the design is centred already
        columns = self._projected(raw)
        # What is left of a column that the free ones explain is rounding, and must not be fitted.
        return columns * (abs(columns).max(axis=0) > 1e3 * _EPS * abs(raw).max(axis=0))

    def _raw_columns(self, index: np.ndarray) -> np.ndarray:
        design = self._design if len(index) == self._design.n_features else self._design.take(index)
        columns = design.matrix.to_dense() - design.mean[0, 0]
        for factor in (design.gain[0, 0] * self._unit[index], self.root_weights[:, None]):
            if (factor != 1).any():
                columns *= factor
        return columns

    def _projected(self, columns: np.ndarray) -> np.ndarray:
        return columns - self.free_basis @ (self.free_basis.T @ columns)


def _eigen(gram: np.ndarray, n_null: int, weakest: float) -> Spectrum | None:
    """Much faster than an SVD, but it knows each value only to eps times the largest."""
    values, vectors = np.linalg.eigh(gram)
    if _EPS * values[-1] >= _GRAM_ERROR * (values[n_null] + weakest):
        return None
    first = max(n_null, int(np.searchsorted(values, 8 * _EPS * values[-1], side="right")))
    return Spectrum(vectors[:, first:], values[first:])


def _through_gram(columns: np.ndarray, weakest: float) -> Spectrum | None:
    gram = columns.T @ columns
    if found := _eigen(gram, 0, weakest):
        return Spectrum(columns @ (found.vectors / np.sqrt(found.values)), found.values)
    # If only the columns' units spoil the eigenvalues, a Cholesky factor is still accurate.
    sizes = np.sqrt(gram.diagonal())
    if sizes.min() < 1e-150:
        return None
    balanced = gram / sizes / sizes[:, None]
    values = np.linalg.eigvalsh(balanced)
    if _EPS * values[-1] >= _GRAM_ERROR * values[0]:
        return None
    factor = np.linalg.cholesky(balanced).T * sizes
    left, singular, _ = graded_svd(factor)
    return Spectrum(columns @ scipy.linalg.solve_triangular(factor, left), singular**2)
