"""Simulated regressions whose error on new data is known exactly, and a timer."""

from typing import NamedTuple

import numpy as np

from benchmarks.timing import seconds


class Simulation(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    coef: np.ndarray
    correlation: float

    def error(self, fit):
        """The expected squared error on a new row."""
        miss, index = np.asarray(fit.coef) - self.coef, np.arange(len(self.coef))
        covariance = self.correlation ** abs(index - index[:, None])
        return 1 + miss @ covariance @ miss + float(fit.intercept) ** 2


def simulate(n, coef, correlation, rng):
    """Columns with covariance correlation^|i - j|, and unit noise."""
    X = rng.standard_normal((n, len(coef)))
    for j in range(1, len(coef)):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return Simulation(X, X @ coef + rng.standard_normal(n), coef, correlation)


def signals(p, positions, rng, size=1.0):
    coef = np.zeros(p)
    coef[positions] = size * rng.choice([-1, 1], len(positions))
    return coef


def best_times(functions, argument, repeats=7):
    """Each function's fastest call. Taking turns exposes all to the same background load."""
    return np.min(
        [[seconds(f, argument)[0] for f in functions] for _ in range(repeats + 1)], axis=0
    )
