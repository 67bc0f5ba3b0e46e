"""Each fold's Gram matrix, with which tall least squares reads X only once.

Rows that count alike in every fold form a class; k folds have k classes. A fold's Gram is a sum of
its classes' Grams, so all folds together cost one product of X with itself, and nothing cancels.
"""

import dataclasses

import numpy as np

from jaxreg.backend import Array, namespace, ratio
from jaxreg.operators.matrix import Part
from jaxreg.problem.problem import Problem

_ROWS_PER_CLASS = 20  # with fewer, as among bootstrap samples, each fold's own rows are faster


def fold_grams(problem: Problem) -> Array:
    """The Grams of the design's columns, of shape (folds, features, features), where X is."""
    design, weights = problem.design, problem.raw_weights
    if namespace(weights) is not np:  # compiled code cannot sort rows into classes
        mean, gain = design.mean[:, 0], design.gain[:, 0]
        return (design.matrix.gram(problem.weights[:, 0, 0]) - mean.mT * mean) * gain.mT * gain
    parts, shares = _classes(weights)
    mixes = shares / weights.sum(axis=1, keepdims=True)
    return design.matrix.grams(parts, mixes, design.mean[:, 0], design.gain[:, 0])


def with_correlation(problem: Problem) -> Problem:
    """A least-squares problem that holds its negative gradient at zero."""
    residual = problem.weights * (problem.y - problem.null_intercept)
    return dataclasses.replace(problem, correlation=problem.design.transpose_dot(residual))


def with_grams(problem: Problem) -> Problem:
    return dataclasses.replace(problem, grams=fold_grams(problem))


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
