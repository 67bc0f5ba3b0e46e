"""Programs that hold a fit can be sharded, exported, cached and run under JAX's checks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import correlated

import jaxreg as jr

X, y = (a.astype(np.float32) for a in correlated(30, 5))
LAMS = np.float32([0.05, 0.1, 0.2, 0.3])


def error(coef):
    return ((X @ coef - y) ** 2).mean() / 2


CALLS = {
    "fit": lambda lam: jr.fit(X, y > 0, jr.lasso(lam / 4), loss="logistic").coef.sum(),
    "path": lambda lam: jr.path(X, y, jr.ridge, jnp.stack([lam, 2 * lam])).coef.sum(),
    "cv_score": lambda lam: jr.cv_score(X, y, jr.lasso(lam), cv=3),
    "minimize": lambda lam: jr.minimize(error, jnp.zeros(5), jr.lasso(lam)).x.sum(),
}


def expected(name):
    """Values and slopes, one eager call at a time."""
    return np.transpose([jax.value_and_grad(CALLS[name])(lam) for lam in LAMS])


@pytest.mark.parametrize("name", CALLS)
def test_shard_map(name):
    mesh = jax.make_mesh((jax.device_count(),), ("batch",), (jax.sharding.AxisType.Auto,))
    each = jax.vmap(jax.value_and_grad(CALLS[name]))
    shared = jax.shard_map(each, mesh=mesh, in_specs=jax.P("batch"), out_specs=jax.P("batch"))
    assert_allclose(jax.jit(shared)(LAMS), expected(name), rtol=2e-3)


@pytest.mark.gpu
def test_pmap_over_data_sets():
    stacked = np.stack([X * (1 + i) for i in range(jax.device_count())])
    fits = jax.pmap(lambda X: jr.fit(X, y, jr.lasso(0.1)))(stacked)
    assert_allclose(fits.coef, [jr.fit(each, y, jr.lasso(0.1)).coef for each in stacked], atol=1e-6)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.gpu
@pytest.mark.slow
def test_export_with_leak_and_nan_checks(name):
    with jax.checking_leaks(), jax.debug_nans(True):
        exported = jax.export.export(jax.jit(jax.value_and_grad(CALLS[name])))(LAMS[0])
        assert_allclose(exported.call(LAMS[1]), expected(name)[:, 1], rtol=2e-3)


def test_a_large_problem_keeps_its_callback_only_until_it_is_exported():
    wide = correlated(20, 600)
    function = jax.jit(lambda lam: jr.fit(*wide, jr.lasso(lam)).coef)
    assert "callback" in function.lower(0.3).as_text()
    assert_allclose(jax.export.export(function)(0.3).call(0.3), function(0.3), atol=1e-6)


def test_an_unknown_gap_does_not_trip_the_check_for_nan():
    def fit(lam):
        return jr.fit(X, y, jr.total_variation(lam) + jr.group_lasso(lam, [0, 0, 1, 1, 1]))

    with jax.debug_nans(True):
        assert jax.jit(fit)(0.1).gap == fit(0.1).gap == np.inf


def test_the_same_program_is_lowered_every_time_so_the_persistent_cache_finds_it():
    first, second = (
        jax.jit(jax.grad(lambda lam: CALLS["cv_score"](lam))).lower(0.1).as_text() for _ in range(2)
    )
    assert first == second and "callback" not in first


def test_a_loss_may_close_over_a_traced_number():
    def coef(tau, X):
        def loss(eta, y):
            return jnp.where(y > eta, tau, 1 - tau) * (y - eta) ** 2

        return jr.fit(X, y, jr.lasso(0.1), loss=loss).coef

    assert_allclose(jax.jit(coef)(0.5, X), jr.fit(X, y, jr.lasso(0.1)).coef, atol=1e-4)


def test_minimize_may_sum_over_devices_inside_its_function():
    def fit(X, y):
        def shared_error(coef):
            return jax.lax.pmean(((X @ coef - y) ** 2).mean() / 2, "rows")

        return jr.minimize(shared_error, jnp.zeros(5), jr.lasso(0.1)).x

    mesh = jax.make_mesh((jax.device_count(),), ("rows",), (jax.sharding.AxisType.Auto,))
    found = jax.jit(jax.shard_map(fit, mesh=mesh, in_specs=jax.P("rows"), out_specs=jax.P()))
    exact = jr.fit(X[:24], y[:24], jr.lasso(0.1), fit_intercept=False).coef
    assert_allclose(found(X[:24], y[:24]), exact, atol=1e-4)
