"""Data that several test files share."""

import itertools
import os

import numpy as np

import jaxreg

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


# Five independent columns, of which the first two matter, with a response and survival times.
_rng = np.random.default_rng(0)
G = _rng.standard_normal((300, 5))
T = G[:, 0] - G[:, 1] + 0.3 * _rng.standard_normal(300)
S = np.c_[_rng.exponential(np.exp(-G[:, 0])), np.ones(300)]


def with_timestamp(X, spread=1e7):
    """The last column as seconds since 1970."""
    return np.c_[X[:, :-1], 1.7e9 + spread * X[:, -1]]


def fixed(loss):
    """The loss of that name, with the Huber delta that the oracles use."""
    return jaxreg.losses.huber(1.345) if loss == "huber" else loss
