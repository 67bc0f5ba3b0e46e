"""The data's side of a homotopy: each fold's features, in slots that are filled as it goes.

Columns are scaled to unit length here, so that nothing above depends on their units.
"""

import abc

import numpy as np

from jaxreg.linalg.stacks import widened
from jaxreg.problem import Problem
from jaxreg.threads import checkpoint

_MOST_DOUBT = 0.05  # the error in a KKT ratio beyond which float32 would let too many through
_EXACT_PASSES = 10  # over X, before a float32 copy for screening is likely to pay


class Slots(abc.ABC):
    """Per-slot arrays have shape (folds, lambdas or 1, slots).

    `per_weight` turns the gradient of a unit column into a KKT ratio at level 1.
    """

    n_copied = 0  # rows that each slot keeps a copy of

    def __init__(self, problem: Problem, unit: np.ndarray, per_weight: np.ndarray) -> None:
        self._problem, self._folds = problem, np.arange(len(unit))[:, None]
        self.unit, self._per_weight = unit, per_weight
        self.features = np.zeros((len(unit), 0), int)

    def pick(self, values: np.ndarray) -> np.ndarray:
        """Gather values of shape (folds, features) or (folds, lambdas, features) on the slots."""
        if values.ndim == 2:
            return values.take(self._folds * values.shape[1] + self.features)[:, None]
        _, n_lams, p = values.shape
        lanes = self._folds * n_lams + np.arange(n_lams)
        return values.take(lanes[..., None] * p + self.features[:, None])

    def fill(self, slots: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Put `features` in `slots`, which may add some; return their rows of the Gram."""
        size = max(self.features.shape[1], slots.max() + 1)
        self.features = widened(self.features, size).copy()
        self.features[self._folds, slots] = features
        return self._gram_rows(slots)

    def reordered(self, order: np.ndarray, dtype: type) -> np.ndarray:
        """Move slot ``order[f, i]`` to i; return the whole Gram, which may be in `dtype`."""
        self.features = self.features[self._folds, order]
        return self._gram_rows(np.arange(order.shape[1])[None])

    @abc.abstractmethod
    def residual(self, coef: np.ndarray) -> np.ndarray:
        """What `neg_grad` and `kkt_ratios` need to know of the fits `coef`."""

    @abc.abstractmethod
    def neg_grad(self, residual: np.ndarray) -> np.ndarray:
        """The negative loss gradient on the slots."""

    @abc.abstractmethod
    def kkt_ratios(
        self, residual: np.ndarray, levels: np.ndarray, folds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """In `folds`, each feature's KKT ratio at the last level, and a bound over all."""

    @abc.abstractmethod
    def _gram_rows(self, slots: np.ndarray) -> np.ndarray: ...


class GramSlots(Slots):
    """For a problem that holds each fold's whole Gram."""

    def residual(self, coef: np.ndarray) -> np.ndarray:
        wide = np.zeros((*coef.shape[:2], self.unit.shape[1]))
        wide[self._folds, :, self.features] = (coef * self.pick(self.unit)).mT
        neg_grad = self._problem.correlation[:, 0] - wide @ self._problem.grams
        return neg_grad * self.unit[:, None]

    def neg_grad(self, residual: np.ndarray) -> np.ndarray:
        return self.pick(residual)

    def kkt_ratios(
        self, residual: np.ndarray, levels: np.ndarray, folds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return _last_and_peak(residual[folds] / levels, self._per_weight[folds])

    def _gram_rows(self, slots: np.ndarray) -> np.ndarray:
        unit = self.pick(self.unit)
        rows = self.pick(self._problem.grams[self._folds, self.features[self._folds, slots]])
        rows *= unit
        rows *= unit[self._folds, 0, slots, None]
        return rows


class RowSlots(Slots):
    """Keeps each fold's own copy of its columns, centred and weighted."""

    def __init__(self, problem: Problem, unit: np.ndarray, per_weight: np.ndarray) -> None:
        super().__init__(problem, unit, per_weight)
        self._matrix, self._mean = problem.design.matrix, problem.design.mean[:, 0, 0]
        self._gain = problem.design.gain[:, 0, 0] * unit
        self._root_weights = np.sqrt(problem.weights[:, 0])
        self._target = self._root_weights * (problem.y - problem.null_intercept[:, 0])
        self.n_copied, self._n_passes = problem.design.n_rows, 0
        self._storage = self._columns = np.zeros((len(unit), 0, self.n_copied))
        # float32's worst error in a KKT ratio, for a residual of length 1. The last term of
        # `lengths` covers underflow.
        lengths = np.sqrt(1 + (self._mean * self._gain) ** 2) + 1e-25 * self._gain
        self._doubt = (self.n_copied + 2) * 2.0**-23 * (lengths * per_weight).max()
        self._per_weight = per_weight * self._gain

    def residual(self, coef: np.ndarray) -> np.ndarray:
        return self._target - coef @ self._columns

    def neg_grad(self, residual: np.ndarray) -> np.ndarray:
        return residual @ self._columns.mT

    def kkt_ratios(
        self, residual: np.ndarray, levels: np.ndarray, folds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        residual = residual[folds] / levels
        length = np.sqrt(np.vecdot(residual, residual).max()) + 1e-300
        vectors = (residual * (self._root_weights[folds] / length)).reshape(-1, self.n_copied)
        shape, doubt = (*residual.shape[:2], -1), self._doubt * length
        self._n_passes += 1 + len(vectors) // 8
        worth_it = doubt < _MOST_DOUBT and self._n_passes > _EXACT_PASSES
        if worth_it and (single := self._matrix.in_float32()) is not None:
            product = single.transpose_dot(vectors.astype(np.float32)).reshape(shape)
            last, peak = _last_and_peak(product, self._per_weight[folds] * length)
            if peak.max() < np.inf:
                return last, peak + doubt
        exact = self._matrix.transpose_dot(vectors)
        return _last_and_peak(exact.reshape(shape), self._per_weight[folds] * length)

    def reordered(self, order: np.ndarray, dtype: type) -> np.ndarray:
        self.features = self.features[self._folds, order]
        grams: np.ndarray = np.empty((*order.shape, order.shape[1]), dtype)
        for columns, own, gram in zip(self._columns, order, grams, strict=True):
            checkpoint()
            columns[:] = columns[own]
            cast: np.ndarray = columns.astype(dtype, copy=False)
            np.matmul(cast, cast.T, out=gram)
        return grams

    def _gram_rows(self, slots: np.ndarray) -> np.ndarray:
        folds, m = self._folds, self.features.shape[1]
        features = self.features[folds, slots]
        new = self._matrix.take_columns(features.ravel()).to_dense().T.reshape(*features.shape, -1)
        new -= self._mean[folds, features, None]
        new *= self._gain[folds, features, None]
        new *= self._root_weights
        if m > self._storage.shape[1]:  # room that is never written costs no memory
            self._storage = np.empty((len(folds), min(3 * m, self.unit.shape[1]), self.n_copied))
            self._storage[:, : self._columns.shape[1]] = self._columns
        self._columns = self._storage[:, :m]
        self._columns[folds, slots] = new
        return new @ self._columns.mT


def _last_and_peak(neg_grads: np.ndarray, per_weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Overwrites `neg_grads`."""
    return neg_grads[:, -1] * per_weight, np.abs(neg_grads, out=neg_grads).max(axis=1) * per_weight
