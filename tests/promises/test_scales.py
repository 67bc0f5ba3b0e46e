"""Columns, responses and coordinates of extreme size, mean or collinearity."""

import functools
import warnings

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose
from problems import G, H, S, T, Y, correlated, seeds, with_timestamp

import jaxreg as jr
from jaxreg import estimators

h1, h2, h3 = H.T
BASE = [2.5, -1, 0]


@pytest.mark.filterwarnings("ignore::jaxreg.GridEdgeWarning")
@pytest.mark.parametrize("spread", [1e7, 1e10])
@pytest.mark.parametrize(
    "family",
    [jr.lasso, jr.ridge, jr.elastic_net, jr.group_lasso, jr.adaptive_lasso, jr.mcp, jr.fused_lasso],
    ids=lambda family: family.__name__,
)
def test_one_large_column_does_not_end_the_default_grid(family, spread):
    X = with_timestamp(G, spread)
    assert jr.cross_validate(X, T, family, cv=4, n_lams=30).best.r2(X, T) > 0.94


@pytest.mark.filterwarnings("ignore::jaxreg.GridEdgeWarning")
def test_the_default_grid_reaches_small_columns_through_every_entry_point():
    X, wide = with_timestamp(G), with_timestamp(np.c_[G[:60], correlated(60, 90, 0, seed=1)[0]])
    assert estimators.LassoCV().fit(X, T).score(X, T) > 0.94
    assert estimators.PenalizedRegressorCV(cv=3).fit(X, T).score(X, T) > 0.94
    assert jr.information_criteria(X, T, jr.lasso).best_bic.r2(X, T) > 0.94
    assert jr.relaxed_lasso(X, T, cv=3, n_lams=30).best.r2(X, T) > 0.94
    for family, init in ((jr.lasso, 1e3), (jr.ridge, 1e16)):
        assert jr.tune(X, T, family, init).best.r2(X, T) > 0.94
    classifier = jr.cross_validate(X, T > 0, jr.lasso, cv=3, n_lams=30, loss="logistic").best
    assert (classifier.predict_class(X) == (T > 0)).mean() > 0.9
    for family in (jr.lasso, jr.ridge):
        assert jr.path(wide, T[:60], family)[-1].r2(wide, T[:60]) > 0.94
    lightly = functools.partial(jr.lasso, weights=[1, 1, 1, 1, 1e-8])
    assert jr.path(G, T, lightly)[-1].r2(G, T) > 0.94
    with jax.enable_x64(True):
        assert jax.jit(lambda y: jr.path(X, y, jr.lasso, n_lams=5).r2(X, y))(T)[-1] > 0.94


def test_columns_of_one_scale_keep_the_usual_grid():
    lams = jr.path(G, T, jr.lasso).lams
    assert_allclose(lams[-1] / lams[0], 1e-4)


@pytest.mark.parametrize(
    "penalty",
    [jr.total_variation(0.01), jr.group_lasso(0.01, [0, 0, 1, 1, 1]) + jr.box(-0.5, 2)],
    ids=["total variation", "groups in a box"],
)
@pytest.mark.parametrize("n", [20, 60, 300])
def test_a_prox_may_couple_a_huge_column_to_small_ones(penalty, n):
    X, y = with_timestamp(G)[:n], T[:n]
    fit, scaled = jr.fit(X, y, penalty), cp.Variable(5)
    b = cp.multiply(scaled, [1, 1, 1, 1, 1e-7])
    cost, limits = cp.norm1(cp.diff(b)), []
    if len(penalty.terms) > 1:
        cost, limits = 2**0.5 * cp.norm(b[:2]) + 3**0.5 * cp.norm(b[2:]), [b >= -0.5, b <= 2]
    error = cp.sum_squares((G[:n] - G[:n].mean(axis=0)) @ scaled - y + y.mean()) / (2 * n)
    lowest = cp.Problem(cp.Minimize(error + 0.01 * cost), limits).solve(cp.CLARABEL)
    assert fit.converged
    assert fit.mse(X, y) / 2 + penalty(fit.coef) < lowest + 1e-7


@pytest.mark.parametrize("n", [20, 60])
def test_the_nuclear_norm_with_a_huge_column(n):
    X, y = with_timestamp(G)[:n], np.c_[T, G[:, 2] + T, G[:, 4] + G[:, 3] ** 2][:n]
    fit = jr.fit(X, y, jr.nuclear(0.01))
    residual = y - fit.predict(X)
    pull = (X - X.mean(axis=0)).T @ residual / n
    assert fit.converged and abs(G[:n, 4] @ residual / n).max() < 1e-7
    assert np.linalg.norm(pull[:4], 2) < 0.01 * (1 + 1e-4)
    assert_allclose((pull[:4] * fit.coef[:4]).sum(), jr.nuclear(0.01)(fit.coef), rtol=1e-4)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_a_row_of_zeros_that_does_not_count_beside_a_column_far_from_zero(container, x64):
    dense, y = np.r_[np.zeros((1, 3)), H + np.array([1.7e9, 0, 0])], np.r_[0, Y]
    X, w = container(dense), np.r_[0, np.ones(8)]

    def coef(X, w):
        return jr.fit(X, y, jr.lasso(0.5), sample_weight=w).coef

    assert_allclose(coef(X, w), BASE, atol=1e-9)
    assert_allclose(jax.jit(functools.partial(coef, X))(w), BASE, atol=1e-9)
    assert_allclose(jax.jit(coef)(BCOO.fromdense(dense), w), BASE, atol=1e-9)
    split = [(np.arange(1, 9), np.arange(2))]
    expected = ((5 - 2.5 * 1.7e9) ** 2 + (6.5 - 7.25) ** 2) / 2
    assert_allclose(jr.cv_score(X, y, jr.lasso(0.5), cv=split), expected)
    assert_allclose(jr.cross_validate(X, y, jr.lasso, [0.5], cv=split).mean, expected)


def test_training_rows_far_from_the_rest_keep_their_precision():
    X, y = np.r_[H + np.array([1.7e9, 0, 0]), H + np.array([1.7e9, 0, 0]), G[:40, :3]], np.r_[Y, Y]
    split = [(np.arange(16), np.arange(8))]
    cv = jr.cross_validate(X, np.r_[y, T[:40]], jr.lasso, [0.5], cv=split)
    assert_allclose(cv.mean, 0.8125)


def test_closed_over_data_are_not_rounded_for_a_32_bit_caller():
    X = with_timestamp(G[:, ::-1], 10.0)

    def score(lam, w=None):
        return jr.cv_score(X, T + 1e8, jr.lasso(lam), sample_weight=w)

    expected = score(0.01), (score(0.0101) - score(0.0099)) / 2e-4
    assert_allclose(jax.value_and_grad(score)(0.01), expected, rtol=1e-3)
    assert_allclose(jax.jit(jax.value_and_grad(score))(0.01, np.ones(300)), expected, rtol=1e-3)
    found = jax.value_and_grad(lambda lam: jr.cv_score(G, T + 1e8, jr.lasso(lam)))(0.01)
    assert_allclose(found, (0.0977, 0.0197), atol=1e-4)
    coef = jax.jit(lambda y: jr.fit(X, y, jr.lasso(0.01)).coef)(T)
    assert_allclose(coef, jr.fit(X, T, jr.lasso(0.01)).coef, atol=1e-5)


@pytest.mark.parametrize("solver", ["auto", "fista"])
@pytest.mark.parametrize("wide", [False, True])
def test_float32_x_beside_a_float64_y_far_from_zero(solver, wide):
    X, y = H.astype(np.float32), Y + 1e9
    with jax.enable_x64(wide):
        fit = jr.fit(X, y, jr.lasso(0.5), solver=solver)
        assert_allclose(fit.mse(X, y), 0.8125, rtol=1e-4)
        assert_allclose(fit.predict(X) - 1e9, 5 + H @ BASE, rtol=1e-4)
        rows = np.arange(8)
        score = jr.cv_score(X, y, jr.lasso(0.5), cv=[(rows, rows)], solver=solver)
        assert_allclose(score, 0.8125, rtol=1e-4)
    assert_allclose(estimators.Lasso(0.5).fit(X, y).predict(X) - 1e9, 5 + H @ BASE, rtol=1e-6)


def _years():
    year = np.random.default_rng(0).integers(1990, 2021, 200) * 1.0
    y = np.cos((year - 2005) / 3) + 0.1 * np.random.default_rng(1).standard_normal(200)
    powers = np.arange(1, 5)
    return year[:, None] ** powers, ((year[:, None] - 2005) / 10) ** powers, y


@pytest.mark.parametrize(
    "penalty",
    [jr.ridge(1e-24), jr.box(-1e15, 1e15), jr.lasso(1e-20), jr.total_variation(1e-20), jr.lasso(0)],
    ids=["ridge", "box", "lasso", "total variation", "none"],
)
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_powers_of_a_year_give_the_fit_of_centred_ones(penalty, loss):
    X, centred, y = _years()
    y = y if loss == "squared" else np.exp(y)
    fit = jr.fit(X, y, penalty, standardize=True, loss=loss)
    expected = jr.fit(centred, y, jr.lasso(0), loss=loss).predict(centred)
    assert fit.converged
    assert_allclose(fit.predict(X), expected, atol=2e-3)


def test_a_fit_that_rounding_may_have_spoiled_is_not_called_converged():
    X, centred, y = _years()
    best = jr.fit(centred, y, jr.lasso(0)).r2(centred, y)
    for penalty in (jr.ridge(1e-20), jr.box(-1e15, 1e15) + jr.lasso(1.0, [0, 0, 0, 0, 1])):
        wider = X if penalty.kind == "ridge" else np.c_[X, G[:200, 0]]
        with warnings.catch_warnings(action="ignore", category=jr.ConvergenceWarning):
            fit = jr.fit(wider, y, penalty, standardize=True)
        assert fit.r2(wider, y) > best - 1e-3 or not fit.converged


@pytest.mark.parametrize(("unit", "alpha"), [(1e8, 1.0), (1.0, 1e-16)])
@pytest.mark.parametrize("shape", [(20, 20), (20, 50), (40, 20)])
def test_a_very_weak_ridge_is_that_of_the_svd(unit, alpha, shape):
    rng = np.random.default_rng(0)
    X, y = unit * rng.standard_normal(shape), rng.standard_normal(shape[0])
    X[:, 1] = X[:, 0] if shape == (40, 20) else X[:, 1]
    expected = np.linalg.pinv(X - X.mean(axis=0), rtol=1e-12) @ y
    path = jr.path(X, y, jr.ridge, [1.0, alpha / len(y)])
    for coef in (estimators.RidgeCV([alpha]).fit(X, y).coef_, path.coef[1]):
        assert_allclose(coef * unit, expected * unit, atol=1e-7)


@pytest.mark.parametrize("penalty", [jr.ridge(0.01), jr.lasso(0.01), jr.mcp(0.01)], ids=str)
@pytest.mark.parametrize("outlier", [9999, 1e6])
def test_a_cox_outlier_that_dies_first_changes_little(penalty, outlier):
    X, first = G.copy(), S[:, 0].argmin()
    X[first, 0] = outlier
    rest = np.arange(300) != first
    fit = jr.fit(X, S, penalty, loss="cox")
    assert fit.converged
    assert_allclose(fit.coef, jr.fit(G[rest], S[rest], penalty, loss="cox").coef, atol=2e-3)


def _unevenly_scaled(b, s):
    return ((s * (b[0] - 1)) ** 2 + (b[1] - 1) ** 2) / 2


@pytest.mark.parametrize(("dtype", "s"), [("f4", 1e3), ("f4", 1e6), ("f8", 1e6), ("f8", 1e12)])
@pytest.mark.parametrize("solver", ["fista", "ista"])
def test_minimize_with_one_huge_coordinate(dtype, s, solver):
    start, args = np.zeros(2, dtype), (np.array(s, dtype),)
    found = jr.minimize(_unevenly_scaled, start, jr.lasso(0.01), args, solver=solver)
    assert found.converged
    assert_allclose(found.x, [1, 0.99], atol=1e-4)


def _logistic(b, X, y):
    return jnp.mean(jax.nn.softplus(X @ b) - y * (X @ b))


@pytest.mark.parametrize("seed", seeds(8))
def test_minimize_does_not_depend_on_the_units_of_a_coordinate(seed):
    dtype, decades, atol = ((np.float64, 8, 1e-6), (np.float32, 3, 2e-3))[seed % 2]
    (X, y), rng = correlated(80, 12, 0.6, seed=seed), np.random.default_rng(seed)
    units = 10 ** rng.uniform(-decades, decades, 12)
    args = ((X * units).astype(dtype), (y > 0).astype(dtype))
    found = jr.minimize(_logistic, np.zeros(12, dtype), jr.lasso(0.02, units), args)
    expected = jr.fit(X, y > 0, jr.lasso(0.02), loss="logistic", fit_intercept=False)
    assert found.converged
    assert_allclose(found.x * units, expected.coef, atol=atol)


def _steep(b, A, c):
    return (jnp.exp(A @ b - c) - (A @ b - c) - 1).sum()


@pytest.mark.parametrize("seed", seeds(30))
def test_minimize_from_far_away_where_the_curvature_changes_sharply(seed):
    dtype, decades, most = (("f8", 6, 1e-12), ("f4", 3, 1e-4))[seed % 2]
    rng = np.random.default_rng(seed)
    mixing = np.eye(6) + rng.choice([0, 0.15]) * rng.standard_normal((6, 6))
    A, c = mixing * 10 ** rng.uniform(-decades, decades, 6), rng.standard_normal(6)
    start = np.linalg.solve(A, c + rng.uniform(-30, 25, 6))
    found = jr.minimize(_steep, start.astype(dtype), args=(A.astype(dtype), c.astype(dtype)))
    assert found.converged and found.value < most


def test_minimize_never_calls_a_stalled_group_converged():
    penalty = jr.group_lasso(0.01, [0, 0], [1])
    with warnings.catch_warnings(action="ignore", category=jr.ConvergenceWarning):
        found = jr.minimize(_unevenly_scaled, np.zeros(2), penalty, (1e6,), max_iter=2000)
    assert abs(found.x[1] - 0.99005) < 1e-4 or not found.converged


@pytest.mark.filterwarnings("ignore::jaxreg.GridEdgeWarning")
@pytest.mark.parametrize(
    "family",
    [
        jr.sparse_group_lasso,
        functools.partial(jr.sparse_group_lasso, groups=[0, 0, 1, 1, 2]),
        functools.partial(jr.group_lasso, groups=[0] * 5),
        functools.partial(jr.slope, weights=jr.benjamini_hochberg(5)),
    ],
)
def test_the_default_grid_sees_small_columns_that_a_prox_couples(family):
    X = G * [1, 1, 1, 1, 1e7]
    assert jr.cross_validate(X, T, family, cv=3, n_lams=30).best.r2(X, T) > 0.94


def test_many_large_columns_do_not_end_the_default_grid_of_wide_data():
    X = np.random.default_rng(0).standard_normal((60, 100))
    y = X[:, 0] - X[:, 1]
    X[:, 80:] *= 1e7
    assert jr.path(X, y, jr.lasso)[-1].r2(X, y) > 0.99


@pytest.mark.parametrize("penalty", [jr.mcp(1e-12), jr.scad(1e-20), jr.lq(1e-20, 0.5)], ids=repr)
def test_nonconvex_fits_of_powers_of_a_year_reach_least_squares(penalty):
    year = np.arange(1990.0, 2021)
    X, y = year[:, None] ** np.arange(1, 5), np.cos((year - 2005) / 3)
    expected = np.polynomial.Polynomial.fit(year, y, 4)(year)
    assert_allclose(jr.fit(X, y, penalty, standardize=True).predict(X), expected, atol=2e-3)


def _valley(b):
    return ((1e3 * (b[0] + b[1] - 2)) ** 2 + (b[0] - b[1] - 1) ** 2) / 2


def _uncentred(b):
    return jnp.mean(((G[:, 0] + 500).astype(b.dtype) * b[1] + b[0] - G[:, 0].astype(b.dtype)) ** 2)


def _unequal(b):
    return ((1e3 * (b[0] - 1)) ** 2 + (b[1] - 1) ** 2) / 2


@pytest.mark.parametrize(
    "fun, penalty, expected",
    [
        (_valley, jr.lasso(0.01), [1.5, 0.5]),
        (_uncentred, None, [-500, 1]),
        (_unequal, jr.group_lasso(0.01, [0, 0]), [1, 0.99005]),
    ],
)
def test_minimize_follows_a_valley_to_its_end_or_says_that_it_cannot(fun, penalty, expected):
    assert_allclose(jr.minimize(fun, np.zeros(2), penalty).x, expected, rtol=1e-4)
    with warnings.catch_warnings(action="ignore", category=jr.ConvergenceWarning):
        single = jr.minimize(fun, jnp.zeros(2), penalty)
    assert not single.converged or np.allclose(single.x, expected, rtol=0.01)


@pytest.mark.filterwarnings("error")
def test_a_derivative_in_the_weights_keeps_a_column_far_from_zero():
    def gradient(X):
        return jax.grad(lambda w: jr.fit(X, T, jr.lasso(0.1), sample_weight=w).coef[0])(
            jnp.ones(len(T))
        )

    assert_allclose(gradient(G + np.r_[1e8, 0, 0, 0, 0]), gradient(G), atol=1e-6)


def test_a_32_bit_trace_refuses_scores_that_rounding_would_decide():
    def r2(X, y):
        return jax.jit(lambda lam: jr.fit(X, y, jr.lasso(lam)).r2(X, y))(0.01)

    assert_allclose(r2(G + 100, T + 100), jr.fit(G, T, jr.lasso(0.01)).r2(G, T), rtol=1e-4)
    for X, y, name in [(G, T + 1e8, "y"), (G + np.r_[1e8, 0, 0, 0, 0], T, "X")]:
        with pytest.raises(ValueError, match=f"{name} .* too far from zero"):
            r2(X, y)
