"""32-bit and 64-bit callers, at the same time, in several threads."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import correlated

import jaxreg as jr

X, y = correlated(60, 20)
GROUPS = np.arange(20) // 4
EXPECTED = jr.fit(X, y, jr.group_lasso(0.1, GROUPS)).coef


def eager():
    return jr.fit(X, y, jr.group_lasso(0.1, GROUPS)).coef


def compiled():
    return jr.fit(X, y, jr.group_lasso(0.1, GROUPS), solver="fista").coef


@jax.jit
def traced(y):
    return jr.fit(X, y, jr.group_lasso(0.1, GROUPS)).coef


def loss(b, X, y):
    return (y - X @ b).var() / 2


def minimized():
    return jr.minimize(loss, np.zeros(20), jr.group_lasso(0.1, GROUPS), (X, y)).x


@pytest.mark.slow
def test_each_caller_keeps_its_own_precision():
    def run(task):
        call, wide = task
        with jax.enable_x64(wide):
            coef = traced(y) if call is traced else call()
            return coef.dtype, np.asarray(coef), jax.numpy.ones(1).dtype

    tasks = list(itertools.product([eager, traced, compiled, minimized], [False, True])) * 2
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(run, tasks))
    for (call, wide), (dtype, coef, own) in zip(tasks, results, strict=True):
        narrow = call is traced and not wide
        assert dtype == (np.float32 if narrow else np.float64)
        assert_allclose(coef, EXPECTED, atol=1e-5 if narrow else 1e-8)
        assert own == (np.float64 if wide else np.float32)
