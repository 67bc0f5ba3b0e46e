"""The few features that each fold optimizes over, and how they are chosen."""

from typing import NamedTuple

import numpy as np

# Features pressed to within this share of their threshold join the set before they must.
_MARGIN = 0.96
# Pressure above this means that nothing holds the coefficient at zero.
UNRESTRAINED = 1e100
_SMALLEST = 40
# With no more features than this, choosing among them costs more than it saves.
SMALL_PROBLEM = 64


class WorkingSet(NamedTuple):
    """Fits for a block of lambdas, zero outside ``features[f]`` in each fold f."""

    features: np.ndarray  # (folds, m), sorted
    coef: np.ndarray  # (folds, lambdas, outputs, m)
    pull: np.ndarray  # the negative loss gradient at `coef`, or a prediction of it
    intercept: np.ndarray
    drift: np.ndarray  # (folds, 1, outputs, m): how `coef` has been moving

    def select(self, folds: np.ndarray | slice) -> "WorkingSet":
        return WorkingSet(*(field[folds] for field in self))


def choose(pressure: np.ndarray, support: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pick equally many features for each fold: its support, and the most pressed of the rest.

    Both arguments have shape (folds, features). Also returns, for each fold, whether the set holds
    every feature that is pressed past its threshold.
    """
    n_folds, p = pressure.shape
    required = support | (pressure > UNRESTRAINED)
    pressure = np.where(required, np.inf, pressure)
    limit = int(1.6 * required.sum(axis=1).max()) + _SMALLEST
    m = min(int((pressure > _MARGIN).sum(axis=1).max()) + 2, limit)
    if m > 0.85 * p:
        return everything(n_folds, p), np.ones(n_folds, bool)
    index = np.argpartition(pressure, p - m, axis=1)[:, p - m :]
    return np.sort(index, axis=1), (pressure > 1).sum(axis=1) <= m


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


def pool(*indexes: np.ndarray, n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """The features in any of `indexes`, and the position of each feature among them."""
    used = np.zeros(n_features, bool)
    for index in indexes:
        used[index] = True
    columns = np.flatnonzero(used)
    position = np.empty(n_features, int)
    position[columns] = np.arange(len(columns))
    return columns, position


def move(values: np.ndarray, old: np.ndarray, new: np.ndarray, n_features: int) -> np.ndarray:
    """Carry values from the features `old` to the features `new`."""
    if old.shape[1] == new.shape[1] == n_features:
        return values
    columns, position = pool(old, new, n_features=n_features)
    return gather(scatter(values, position[old], len(columns)), position[new])
