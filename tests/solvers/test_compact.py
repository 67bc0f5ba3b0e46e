"""The compiled float64 method on problems that first-order steps cannot finish."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import correlated, seeds

import jaxreg as jr


def bumps(n, p):
    at = np.linspace(0, 1, n)
    X = np.exp(-(((at[:, None] - np.linspace(0, 1, p)) / 0.05) ** 2) / 2)
    y = np.sin(12 * at) + 0.1 * np.random.default_rng(0).standard_normal(n)
    return X.astype(np.float32), y.astype(np.float32)


@pytest.mark.parametrize("solver", ["auto", "fista"])
@pytest.mark.gpu
def test_float32_is_right_on_gaussian_bumps_and_so_is_its_gradient(solver):
    X, y = bumps(100, 200)
    exact = jr.fit(np.float64(X), np.float64(y), jr.lasso(1e-3))
    used = np.float64(X)[:, exact.coef != 0]
    slopes = -np.linalg.solve(np.cov(used.T, bias=True), np.sign(exact.coef[exact.coef != 0]))

    def total(lam):
        fit = jr.fit(X, y, jr.lasso(lam), solver=solver)
        return abs(fit.coef).sum(), fit

    slope, fit = jax.jit(jax.grad(total, has_aux=True))(1e-3)
    assert fit.converged and "SemismoothNewton" in fit.solver
    assert ((np.asarray(fit.coef) == 0) == (exact.coef == 0)).all()
    assert_allclose(fit.coef, exact.coef, atol=1e-5)
    assert_allclose(slope, slopes @ np.sign(exact.coef[exact.coef != 0]), rtol=1e-3)


def test_the_queue_in_float32_is_right_on_bumps_or_says_that_it_is_not(monkeypatch):
    monkeypatch.setattr(jr.solvers.auto, "is_small", lambda problem, penalty: False)
    X, y = bumps(100, 200)
    fit = jr.fit(X, y, jr.lasso(1e-3), solver="fista")
    assert fit.converged
    assert_allclose(fit.coef, jr.fit(X, y, jr.lasso(1e-3)).coef, atol=1e-3)
    assert not jax.jit(lambda lam: jr.fit(X, y, jr.lasso(lam), solver="fista"))(1e-3).converged


HARD = {
    "lasso": (jr.lasso, "squared"),
    "groups": (lambda lam: sum(jr.group_lasso(lam, np.arange(30) // k) for k in (2, 3)), "squared"),
    "fused": (jr.fused_lasso, "squared"),
    "logistic": (lambda lam: jr.lasso(lam) + jr.box(-1, 5), "logistic"),
    "huber": (jr.lasso, jr.losses.huber(0.1)),
}


@pytest.mark.parametrize("name", HARD)
@pytest.mark.slow
def test_wide_correlated_and_badly_scaled_batches_match_the_engine(name, x64):
    (family, loss), scales = HARD[name], np.geomspace(1, 30, 30)
    data = [correlated(20, 30, correlation=0.99, seed=seed) for seed in seeds(6)]
    data = [(X * scales, 1.0 * (y > np.median(y)) if loss == "logistic" else y) for X, y in data]

    def fit(X, y):
        return jr.fit(X, y, family(0.01), loss=loss)

    fits = jax.jit(jax.vmap(fit))(*map(np.stack, zip(*data, strict=True)))
    assert fits.converged.all() and fits.solver[1:] == ("SemismoothNewton",)
    assert fits.n_iter.max() < 500  # Newton needed no second try
    assert_allclose(fits.coef, [fit(*each).coef for each in data], atol=1e-5)


@pytest.mark.parametrize("loss", ["poisson", pytest.param("multinomial", marks=pytest.mark.slow)])
def test_proximal_newton_alone_finishes_an_easy_batch(loss, x64):
    X, y = correlated(60, 6)
    counts, lams = np.digitize(y + 2 * np.sin(np.arange(60)), [-1, 1]), np.array([0.2, 0.05, 0.02])

    def fit(lam):
        return jr.fit(X, counts, jr.group_lasso(lam, np.arange(6) // 2), loss=loss)

    fits = jax.jit(jax.vmap(fit))(lams)
    assert fits.converged.all() and fits.solver == ("ProxNewton",)
    assert_allclose(fits.coef, [fit(lam).coef for lam in lams], atol=1e-8)


def test_splitting_through_the_rows_alone_finishes_a_wide_path():
    X, y = correlated(20, 70, correlation=0.1)
    path = jr.path(X, y, jr.elastic_net, [1.0, 0.5], solver=jr.solvers.SemismoothNewton())
    assert path.solver == ("DouglasRachford",)
    assert_allclose(path.coef, jr.path(X, y, jr.elastic_net, [1.0, 0.5]).coef, atol=1e-7)


@pytest.mark.slow
def test_groups_of_very_unequal_columns_converge_by_newton_in_both_engines():
    X, y = correlated(100, 30)
    X = X * np.random.default_rng(0).permutation(np.geomspace(1, 1e5, 30))

    def path(solver):
        groups = np.arange(30) // 5
        return jr.path(X, y, lambda lam: jr.group_lasso(lam, groups), n_lams=20, solver=solver)

    eager, compiled = path("auto"), path(jr.solvers.SemismoothNewton())
    assert "AugmentedLagrangian" in eager.solver and "SemismoothNewton" in compiled.solver
    assert_allclose(compiled.predict(X), eager.predict(X), atol=1e-4)


@pytest.mark.gpu
def test_ridge_at_zero_is_the_shortest_fit_and_follows_powers_of_a_year(x64):
    X, y = correlated(10, 25)
    X = X * np.geomspace(1, 100, 25)
    fit = jax.jit(lambda lam: jr.fit(X, y, jr.ridge(lam)))(0.0)
    assert_allclose(fit.coef, np.linalg.pinv(X - X.mean(axis=0)) @ y, atol=1e-10)

    year = np.arange(1990.0, 2021)
    powers, y = np.vander(year, 5)[:, :-1], np.cos((year - 2005) / 4)
    best = np.polynomial.Polynomial.fit(year, y, 4)(year)
    for family in (jr.ridge, jr.lasso):
        fit = jax.jit(lambda lam, family=family: jr.fit(powers, y, family(lam)))(0.0)
        assert fit.converged == np.allclose(fit.predict(powers), best, atol=1e-4)
        assert fit.converged or family is jr.lasso


def test_a_subclass_of_a_compiled_solver_runs_its_own_solve():
    class Doubling(jr.solvers.SemismoothNewton):
        def solve(self, problem, penalty, init, settings):
            return super().solve(problem, 2 * penalty, init, settings)

    X, y = correlated(30, 4)
    fit = jr.fit(X, y, jr.ridge(0.1), solver=Doubling())
    assert_allclose(fit.coef, jr.fit(X, y, jr.ridge(0.2)).coef)
