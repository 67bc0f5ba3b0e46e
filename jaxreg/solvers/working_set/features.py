"""The few features that each fold optimizes over, and how they are chosen."""

from typing import NamedTuple

import numpy as np

from jaxreg.solvers.quadratic.base import Start
from jaxreg.solvers.solution import pool

# Features whose KKT ratio is above this join the set before they must.
_MARGIN = 0.96
# A KKT ratio above this means that nothing holds the coefficient at zero.
UNRESTRAINED = 1e100
_GROWTH = 2
_SMALLEST = 60
# With no more features than this, choosing among them costs more than it saves.
SMALL_PROBLEM = 64


class Fits(NamedTuple):
    """Fits for a block of lambdas, zero outside ``features[f]`` in each fold f."""

    features: np.ndarray  # (folds, m), sorted
    coef: np.ndarray  # (folds, lambdas, outputs, m)
    neg_grad: np.ndarray  # the negative loss gradient at `coef`, or a prediction of it
    intercept: np.ndarray
    last_move: np.ndarray  # (folds, 1, outputs, m): how `coef` has been moving

    @property
    def start(self) -> Start:
        return Start(self.coef, self.neg_grad, self.last_move)

    def select(self, folds: np.ndarray | slice) -> "Fits":
        return Fits(*(field[folds] for field in self))

    def moved_to(self, features: np.ndarray, neg_grad: np.ndarray) -> "Fits":
        """The same fits on other features. `neg_grad` is over all features."""
        p = neg_grad.shape[-1]
        if self.features.shape[1] == features.shape[1] == p:
            return self._replace(neg_grad=neg_grad)
        columns, position = pool(self.features, features, n_features=p)
        both = np.concatenate([self.coef, self.last_move], axis=1)
        both = gather(scatter(both, position[self.features], len(columns)), position[features])
        return Fits(
            features, both[:, :-1], gather(neg_grad, features), self.intercept, both[:, -1:]
        )


class Choice(NamedTuple):
    features: np.ndarray
    complete: np.ndarray  # per fold, whether they include every violator of the KKT conditions
    violators: np.ndarray | None  # (folds, features)

    @classmethod
    def of_everything(cls, n_folds: int, n_features: int) -> "Choice":
        return cls(everything(n_folds, n_features), np.ones(n_folds, bool), None)

    def violators_outside(self, features: np.ndarray) -> np.ndarray:
        """For each fold, whether some violator is missing from `features`."""
        if self.violators is None:
            return np.zeros(len(features), bool)
        inside = np.take_along_axis(self.violators, features, axis=1)
        return inside.sum(axis=1) < self.violators.sum(axis=1)


def choose(kkt_ratio: np.ndarray, support: np.ndarray) -> Choice:
    """Pick equally many features for each fold: its support, and the rest by their KKT ratios.

    Both arguments have shape (folds, features), and `kkt_ratio` is overwritten.
    """
    n_folds, p = kkt_ratio.shape
    kkt_ratio[support] = np.inf
    limit = int(_GROWTH * (kkt_ratio > UNRESTRAINED).sum(axis=1).max()) + _SMALLEST
    m = min(int((kkt_ratio > _MARGIN).sum(axis=1).max()) + 2, limit)
    violators = kkt_ratio > 1
    if m > 0.85 * p:
        return Choice.of_everything(n_folds, p)._replace(violators=violators)
    candidates = np.flatnonzero(kkt_ratio.max(axis=0) > _MARGIN - 0.1)
    if len(candidates) < m:
        candidates = np.arange(p)
    features = candidates[np.argpartition(kkt_ratio[:, candidates], -m, axis=1)[:, -m:]]
    return Choice(np.sort(features, axis=1), violators.sum(axis=1) <= m, violators)


def support(fits: Fits, n_features: int) -> np.ndarray:
    """The features that any lambda uses, as a mask of shape (folds, features)."""
    mask = np.zeros((len(fits.coef), n_features), bool)
    mask[np.arange(len(mask))[:, None], fits.features] = fits.coef.any(axis=(1, 2))
    return mask


def everything(n_folds: int, n_features: int) -> np.ndarray:
    return np.broadcast_to(np.arange(n_features), (n_folds, n_features))


def gather(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Pick ``index[f]`` along the last axis of `values` in each fold f."""
    if index.shape[1] == values.shape[-1]:
        return values
    picked = values[np.arange(len(index))[:, None], ..., index]
    return np.ascontiguousarray(picked.transpose(0, 2, 3, 1))


def scatter(values: np.ndarray, index: np.ndarray, size: int) -> np.ndarray:
    """The inverse of `gather`, with zeros elsewhere."""
    if index.shape[1] == size:
        return values
    result = np.zeros((*values.shape[:-1], size))
    result[np.arange(len(index))[:, None], ..., index] = values.transpose(0, 3, 1, 2)
    return result
