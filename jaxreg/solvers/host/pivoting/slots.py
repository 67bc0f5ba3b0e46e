"""The data's side of a homotopy: each fold's features, in slots that are filled as it goes.

Columns are scaled to unit length here, so that nothing above depends on their units.
"""

import numpy as np

from jaxreg.designs.panels import times_transposed
from jaxreg.solvers.host.linalg import widened
from jaxreg.solvers.host.models import LeastSquares
from jaxreg.solvers.host.rough_matrix import relative_error
from jaxreg.threads import checkpoint

_MOST_DOUBT = 0.05  # the error in a pressure beyond which float32 would let too many through


class Slots:
    """Per-slot arrays have shape (folds, lambdas or 1, slots).

    `per_weight` turns the pull on a unit column into a pressure at level 1.
    """

    n_copied = 0  # rows that each slot keeps a copy of

    def __init__(self, model: LeastSquares, unit: np.ndarray, per_weight: np.ndarray) -> None:
        self._model, self._folds = model, np.arange(len(unit))[:, None]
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

    def misfit(self, coef: np.ndarray) -> np.ndarray:
        """What `pull` and `pressures` need to know of the fits `coef`."""
        raise NotImplementedError

    def pull(self, misfit: np.ndarray) -> np.ndarray:
        """The negative loss gradient on the slots."""
        raise NotImplementedError

    def pressures(
        self, misfit: np.ndarray, levels: np.ndarray, folds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """In `folds`, each feature's rough pressure at the last level, and a bound at all."""
        raise NotImplementedError

    def _gram_rows(self, slots: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class GramSlots(Slots):
    """For a model that holds each fold's whole Gram."""

    def misfit(self, coef: np.ndarray) -> np.ndarray:
        wide = np.zeros((*coef.shape[:2], self.unit.shape[1]))
        wide[self._folds, :, self.features] = (coef * self.pick(self.unit)).mT
        pull = self._model.null_pull[:, 0] - times_transposed(wide, self._grams)
        return pull * self.unit[:, None]

    def pull(self, misfit: np.ndarray) -> np.ndarray:
        return self.pick(misfit)

    def pressures(
        self, misfit: np.ndarray, levels: np.ndarray, folds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return _last_and_peak(misfit[folds] / levels, self._per_weight[folds])

    @property
    def _grams(self) -> np.ndarray:
        assert self._model.full_grams is not None
        return self._model.full_grams

    def _gram_rows(self, slots: np.ndarray) -> np.ndarray:
        unit = self.pick(self.unit)
        rows = self.pick(self._grams[self._folds, self.features[self._folds, slots]])
        rows *= unit
        rows *= unit[self._folds, 0, slots, None]
        return rows


class RowSlots(Slots):
    """Keeps each fold's own copy of its columns, centred and weighted."""

    def __init__(self, model: LeastSquares, unit: np.ndarray, per_weight: np.ndarray) -> None:
        super().__init__(model, unit, per_weight)
        problem = model.problem
        self._matrix, self._mean = problem.design.matrix, problem.design.mean[:, 0, 0]
        self._gain = problem.design.gain[:, 0, 0] * unit
        self._root_weights = np.sqrt(problem.weights[:, 0])
        self._target = self._root_weights * (problem.y - problem.null_intercept[:, 0])
        self.n_copied = problem.design.n_rows
        self._storage = self._columns = np.zeros((len(unit), 0, self.n_copied))
        # The error in a pressure for a residual of length 1. The last term covers underflow.
        lengths = np.sqrt(1 + (self._mean * self._gain) ** 2) + 1e-25 * self._gain
        self._doubt = relative_error(self.n_copied) * (lengths * per_weight).max()
        self._per_weight = per_weight * self._gain

    def misfit(self, coef: np.ndarray) -> np.ndarray:
        return self._target - coef @ self._columns

    def pull(self, misfit: np.ndarray) -> np.ndarray:
        return times_transposed(misfit, self._columns)

    def pressures(
        self, misfit: np.ndarray, levels: np.ndarray, folds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        misfit = misfit[folds] / levels
        length = np.sqrt(np.vecdot(misfit, misfit).max()) + 1e-300
        vectors = (misfit * (self._root_weights[folds] / length)).reshape(-1, self.n_copied)
        shape, doubt = (*misfit.shape[:2], -1), self._doubt * length
        if doubt < _MOST_DOUBT:
            rough = self._model.rough_matrix.transpose_dot(self._matrix, vectors)
            if rough is not None:
                last, peak = _last_and_peak(rough.reshape(shape), self._per_weight[folds] * length)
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
        return times_transposed(new, self._columns)


def _last_and_peak(pulls: np.ndarray, per_weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Overwrites `pulls`."""
    return pulls[:, -1] * per_weight, np.abs(pulls, out=pulls).max(axis=1) * per_weight
