"""The data's side of a homotopy: each fold's features, in slots that are filled as it goes.

Columns are scaled to unit length here, so that nothing above depends on their units.
"""

import numpy as np

from jaxreg.solvers.host.linalg import times, widened
from jaxreg.solvers.host.models import LeastSquares


class Slots:
    """Per-slot arrays have shape (folds, lambdas or 1, slots)."""

    gain: np.ndarray  # (folds, features): what turns `raw_pull` into the pull on unit columns
    n_copied = 0  # rows that each slot keeps a copy of

    def __init__(self, model: LeastSquares) -> None:
        self._model, self._folds = model, np.arange(model.problem.n_folds)[:, None]
        self.unit = 1 / np.sqrt(model.curvature[:, 0, 0])
        self.features = np.zeros((len(self._folds), 0), int)

    def pick(self, values: np.ndarray) -> np.ndarray:
        """Gather values of shape (folds, features) or (folds, lambdas, features) on the slots."""
        if values.ndim == 2:
            return values[self._folds, self.features][:, None]
        _, n_lams, p = values.shape
        lanes = self._folds * n_lams + np.arange(n_lams)
        return values.take(lanes[..., None] * p + self.features[:, None])

    def fill(self, slots: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Put `features` in `slots`, which may add some; return their rows of the Gram."""
        size = max(self.features.shape[1], slots.max() + 1)
        self.features = widened(self.features, size).copy()
        self.features[self._folds, slots] = features
        return self._gram_rows(slots)

    def reordered(self, order: np.ndarray) -> np.ndarray:
        """Move slot ``order[f, i]`` to i; return the whole Gram."""
        self.features = self.features[self._folds, order]
        return self._gram_rows(np.arange(order.shape[1])[None])

    def raw_pull(self, coef: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """The negative gradient in all features, times each lambda's `factor` and over `gain`."""
        raise NotImplementedError

    def _gram_rows(self, slots: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class GramSlots(Slots):
    """For a model that holds each fold's whole Gram."""

    def __init__(self, model: LeastSquares, grams: np.ndarray) -> None:
        super().__init__(model)
        self._grams, self.gain = grams, self.unit

    def raw_pull(self, coef: np.ndarray, factor: np.ndarray) -> np.ndarray:
        wide = np.zeros((*coef.shape[:2], self.unit.shape[1]))
        wide[self._folds, :, self.features] = (coef * self.pick(self.unit)).mT
        return (self._model.null_pull[:, 0] - times(wide, self._grams)) * factor

    def _gram_rows(self, slots: np.ndarray) -> np.ndarray:
        unit = self.pick(self.unit)
        rows = self.pick(self._grams[self._folds, self.features[self._folds, slots]])
        rows *= unit
        rows *= unit[self._folds, 0, slots, None]
        return rows


class RowSlots(Slots):
    """Keeps each fold's own copy of its columns, centred and weighted."""

    def __init__(self, model: LeastSquares) -> None:
        super().__init__(model)
        problem = model.problem
        self._matrix, self._mean = problem.design.matrix, problem.design.mean[:, 0, 0]
        self.gain = problem.design.gain[:, 0, 0] * self.unit
        self._root_weights = np.sqrt(problem.weights[:, 0])
        self._target = self._root_weights * (problem.y - problem.null_intercept[:, 0])
        self.n_copied = problem.design.n_rows
        self._storage = self._columns = np.zeros((len(self._folds), 0, self.n_copied))

    def raw_pull(self, coef: np.ndarray, factor: np.ndarray) -> np.ndarray:
        residual = self._target - times(coef, self._columns)
        residual *= self._root_weights * factor
        return self._matrix.transpose_dot(residual)

    def reordered(self, order: np.ndarray) -> np.ndarray:
        self.features = self.features[self._folds, order]
        for columns, own in zip(self._columns, order, strict=True):
            moved = np.flatnonzero(own != np.arange(len(own)))
            columns[moved] = columns[own[moved]]
        return self._columns @ self._columns.mT

    def _gram_rows(self, slots: np.ndarray) -> np.ndarray:
        folds, m = self._folds, self.features.shape[1]
        features = self.features[folds, slots]
        new = self._matrix.take_columns(features.ravel()).to_dense().T.reshape(*features.shape, -1)
        new -= self._mean[folds, features, None]
        new *= self.gain[folds, features, None]
        new *= self._root_weights
        if m > self._storage.shape[1]:
            self._storage = np.empty((len(folds), min(3 * m, self.unit.shape[1]), self.n_copied))
            self._storage[:, : self._columns.shape[1]] = self._columns
        self._columns = self._storage[:, :m]
        self._columns[folds, slots] = new
        return new @ self._columns.mT


def slots_for(model: LeastSquares) -> Slots:
    return RowSlots(model) if model.full_grams is None else GramSlots(model, model.full_grams)
