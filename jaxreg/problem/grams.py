"""Each fold's Gram matrix, with which tall least squares reads X only once.

Rows that count alike in every fold form a class; k folds have k classes. A fold's Gram is a sum of
its classes' Grams, so all folds together cost one product of X with itself, and nothing cancels.
"""

import dataclasses

import numpy as np

from jaxreg.backend import Array, ratio
from jaxreg.operators.matrix import Part
from jaxreg.problem.problem import Problem

_ROWS_PER_CLASS = 20  # with fewer, as among bootstrap samples, each fold's own rows are faster


def fold_grams(problem: Problem) -> Array:
    """The Grams of the design's columns, of shape (folds, features, features), where X is."""
    design, weights = problem.design, problem.raw_weights
    parts, shares = _classes(weights)
    mixes = shares / weights.sum(axis=1, keepdims=True)
    return design.matrix.grams(parts, mixes, design.mean[:, 0], design.gain[:, 0])


def with_correlation(problem: Problem) -> Problem:
    """A least-squares problem that holds its negative gradient at zero."""
    residual = problem.weights * (problem.y - problem.null_intercept)
    return dataclasses.replace(problem, correlation=problem.design.transpose_dot(residual))


def with_grams(problem: Problem) -> Problem:
    return dataclasses.replace(problem, grams=fold_grams(problem))


class SharedGram:
    """For working sets: the Gram of all rows is kept, and a fold takes away its held-out rows."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._columns = problem, np.zeros(0, int)

    def include(self, features: np.ndarray) -> bool:
        """Prepare for each fold's `features`, or say that they have too little in common."""
        matrix, wanted = self._problem.design.matrix, np.unique(features)
        if not np.isin(wanted, self._columns).all():
            if 2 * len(wanted) ** 2 > len(features) * features.shape[1] ** 2:
                return False
            p = matrix.shape[1]
            nearly_all = p * p < min(
                4 * len(wanted) ** 2, 2 * matrix.cost
            )  # then form it only once
            self._columns = np.arange(p) if nearly_all else wanted
            self._weights = self._problem.raw_weights.max(axis=0)
            matrix = matrix if len(self._columns) == p else matrix.take_columns(wanted)
            self._gram = matrix.gram(self._weights)
        return True

    def of_fold(self, fold: int, features: np.ndarray) -> np.ndarray:
        problem, own = self._problem.select([fold]), self._columns.searchsorted(features)
        design, weights = problem.design.take(features), problem.raw_weights[0]
        held_out, total = self._weights - weights, weights.sum()
        parts = [Part(np.flatnonzero(held_out), held_out[held_out > 0])]
        moments, whole = (
            (design.mean[:, 0], design.gain[:, 0]),
            self._gram[own].take(own, 1) / total,
        )
        gram = design.matrix.grams(parts, np.full((1, 1), -1 / total), *moments, base=whole)[0]
        if np.allclose(gram.diagonal(), design.variance.ravel(), rtol=1e-12, atol=0):
            return gram
        return fold_grams(problem.with_design(design))[0]  # a held-out outlier made it cancel


def _classes(weights: np.ndarray) -> tuple[list[Part], np.ndarray]:
    """Parts of the rows, and the share of each part's weights that each fold gives it."""
    n_folds, n = weights.shape
    if n_folds > 1:
        heaviest = weights.max(axis=0)
        shares = ratio(weights, heaviest)
        # Sums with unrelated multipliers are equal only for rows that count alike.
        signatures = (shares * np.sin(np.arange(1, n_folds + 1) ** 2)[:, None]).sum(axis=0)
        order = np.argsort(signatures, stable=True)
        edges = np.flatnonzero(np.diff(signatures[order])) + 1
        if len(edges) <= max(2 * n_folds, n // _ROWS_PER_CLASS):
            classes = [rows for rows in np.split(order, edges) if heaviest[rows[0]] > 0]
            examples = [rows[0] for rows in classes]
            return [Part(rows, heaviest[rows]) for rows in classes], shares[:, examples]
    return [Part(np.flatnonzero(row), row[row > 0]) for row in weights], np.eye(n_folds)
