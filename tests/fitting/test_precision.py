"""Precision, compilation and threads."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import correlated

import jaxreg as jr

X, y = correlated(60, 20)


@pytest.mark.parametrize("solver", ["auto", "fista"])
def test_float64_survives_a_32_bit_caller(solver):
    fit = jr.fit(X, y, jr.lasso(0.1), solver=solver)
    for array in (fit.coef, fit.predict(X)):
        assert type(array) is np.ndarray and array.dtype == np.float64
    assert fit.gap < 1e-9
    assert jnp.ones(1).dtype == np.float32


def test_a_64_bit_caller_gets_jax_arrays_of_the_dtype_of_x(x64):
    for dtype in (np.float32, np.float64):
        coef = jr.fit(X.astype(dtype), y, jr.lasso(0.1)).coef
        assert isinstance(coef, jax.Array) and coef.dtype == dtype


@pytest.mark.parametrize("solver", ["auto", "fista"])
def test_the_callers_mode_rules_under_jit(solver):
    path = jax.jit(lambda X, y: jr.path(X, y, jr.lasso, n_lams=10, solver=solver))(X, y)
    assert path.coef.dtype == np.float32 and path.converged.all()
    assert_allclose(path.coef, jr.path(X, y, jr.lasso, n_lams=10).coef, atol=2e-3)


def test_bad_traced_input_is_never_called_converged():
    converged = jax.jit(lambda X, w, lam: jr.fit(X, y, jr.lasso(lam), sample_weight=w).converged)
    ones = np.ones(60)
    assert converged(X, ones, 0.1)
    assert not converged(X, ones, -0.1)
    assert not converged(X, ones - 2 * np.eye(60)[0], 0.1)
    assert not converged(np.where(np.eye(60, 20), np.nan, X), ones, 0.1)


def test_vmap_warns_of_fits_that_did_not_converge():
    with pytest.warns(jr.ConvergenceWarning, match="max_iter"):
        jax.vmap(lambda lam: jr.fit(X, y, jr.lasso(lam), solver="ista", max_iter=1).gap)(
            jnp.ones(2) / 9
        )


@pytest.fixture
def compilations(caplog):
    def count():
        return sum("Compiling" in record.getMessage() for record in caplog.records)

    with jax.log_compiles():
        yield count


def test_eager_calls_compile_nothing(compilations):
    for n in (50, 53):
        jr.cross_validate(X[:n], y[:n], jr.elastic_net, grid={"l1_ratio": [0, 1]}).predict(X)
    assert compilations() == 0


def test_fista_compiles_once_for_new_values_and_new_families(compilations):
    jr.path(X[:41], y[:41], lambda lam: jr.lasso(lam), [1, 0.1], solver="fista")
    first = compilations()
    jr.path(X[1:42], y[1:42], lambda lam: jr.lasso(2 * lam), [2, 0.3], solver="fista", tol=1e-8)
    assert compilations() == first > 0


def test_threads_get_the_answers_of_single_calls():
    X, y = correlated(250, 500)

    def run(seed):
        with jax.enable_x64(seed % 2 == 1):
            return np.asarray(jr.cross_validate(X, y, jr.lasso, cv=3, n_lams=10, seed=seed).mean)

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(run, range(4))), list(map(run, range(4))))
