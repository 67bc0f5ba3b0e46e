"""Data that several test files share."""

import itertools
import os

import numpy as np

# Orthonormal columns: the least-squares coefficients are (3, -1.5, 0.25), so any penalty's
# solution is its prox at that point.
H = np.array(list(itertools.product([1.0, -1.0], repeat=3)))
Y = np.array([7.25, 5.75, 9.25, 9.75, 0.25, 0.75, 4.25, 2.75])
W = np.array([3.0, 0, 1, 2, 1, 0, 4, 1])


def correlated(n, p, correlation=0.7, n_signals=5, seed=0):
    """Columns with covariance correlation^|i - j|, a few coefficients of 1, and unit noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    coef = np.zeros(p)
    coef[rng.choice(p, min(n_signals, p), replace=False)] = 1
    return X, X @ coef + rng.standard_normal(n)


def seeds(count):
    """Seeds for a property test. JAXREG_TEST_FACTOR=100 runs a hundred times as many."""
    return range(count * int(os.environ.get("JAXREG_TEST_FACTOR", "1")))
