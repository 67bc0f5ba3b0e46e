import decimal
import functools
import pickle

import jax
import numpy as np
import pytest
import scipy.sparse
from problems import H, Y, correlated
from sklearn import linear_model, metrics

import jaxreg


def refitted_residuals(X, y, lam, w, rates, fit_intercept=True):
    """Leave each row out in turn, keeping the summed-loss penalty."""
    A = np.column_stack([X, np.ones(len(X))]) if fit_intercept else X
    penalty = np.diag(w.sum() * lam * np.append(rates, 0)[: A.shape[1]])
    residuals = []
    for i in range(len(X)):
        weighted = A.T * np.where(np.arange(len(X)) == i, 0, w)
        residuals.append(y[i] - A[i] @ np.linalg.solve(weighted @ A + penalty, weighted @ y))
    return np.array(residuals), A @ np.linalg.solve((A.T * w) @ A + penalty, A.T * w)


@pytest.mark.parametrize("shape", [(30, 6), (15, 14), (15, 40)])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_ridge_diagnostics_match_refitting(shape, fit_intercept, container):
    X, y = correlated(*shape)
    rng = np.random.default_rng(1)
    w, rates = rng.uniform(0.2, 3, len(X)), rng.uniform(0.5, 2, shape[1])
    w[3], rates[1] = 0, 0
    lams = [0.3, 5.0, 1e-3]
    result = jaxreg.ridge_diagnostics(
        container(X + 2),
        y,
        lams,
        sample_weight=w,
        penalty_weights=rates,
        fit_intercept=fit_intercept,
    )
    for i, lam in enumerate(lams):
        residuals, hat = refitted_residuals(X + 2, y, lam, w, rates, fit_intercept)
        gcv = np.average((y - hat @ y) ** 2, weights=w) / (1 - hat.trace() / (len(X) - 1)) ** 2
        np.testing.assert_allclose(result.loo_residuals[i], np.where(w, residuals, np.nan), 1e-6)
        assert result.loo[i] == pytest.approx(np.average(residuals**2, weights=w))
        assert result.df[i] == pytest.approx(hat.trace() - fit_intercept)
        assert result.gcv[i] == pytest.approx(gcv)
    assert result.lam_loo == lams[result.loo.argmin()]


def loo_in_many_digits(X, y, lam):
    """The leave-one-out error from the inverse of the bordered kernel, to 90 digits."""
    n = len(X)
    with decimal.localcontext(prec=90):
        X, y = (np.vectorize(decimal.Decimal)(array) for array in (X, y))
        table = np.full((n + 1, 2 * n + 2), decimal.Decimal(0))
        table[:n, :n] = X @ X.T + np.diag([n * decimal.Decimal(lam)] * n)
        table[n, :n] = table[:n, n] = table[range(n + 1), range(n + 1, 2 * n + 2)] = 1
        for k in range(n + 1):
            row = table[k] / table[k, k]
            table -= table[:, k, None] * row
            table[k] = row
        inverse = table[:n, n + 1 : -1]
        return float(((inverse @ y / inverse.diagonal()) ** 2).mean())


@pytest.mark.parametrize("shape", [(50, 30), (30, 45)])
def test_ridge_diagnostics_with_wild_column_scales(shape):
    X, y = correlated(*shape)
    X = X * np.random.default_rng(0).permutation(np.geomspace(1e-7, 1e7, shape[1]))
    lams = [1e-14, 1e-4, 1e6]
    expected = [loo_in_many_digits(X, y, lam) for lam in lams]
    np.testing.assert_allclose(jaxreg.ridge_diagnostics(X, y, lams).loo, expected, rtol=1e-7)


@pytest.mark.parametrize("shape", [(20, 4), (12, 30)])
def test_ridge_diagnostics_at_zero_are_the_limit(shape):
    X, y = correlated(*shape)
    X = np.column_stack([X, X[:, 0], np.full(len(X), 7.7), np.arange(len(X)) == 2])
    result = jaxreg.ridge_diagnostics(X, y, [0.0])
    assert result.df[0] == pytest.approx(min(shape[1] + 1, shape[0] - 1))
    assert result.loo[0] == pytest.approx(loo_in_many_digits(X, y, 1e-25))


def test_ridge_diagnostics_standardize_offset_and_responses(boston):
    X, y = (np.asarray(part) for part in boston)
    both = jaxreg.ridge_diagnostics(X, np.c_[y, X[:, 0]], offset=X[:, 5], standardize=True)
    apart = [
        jaxreg.ridge_diagnostics(X / X.std(axis=0), column - X[:, 5], both.lams).loo
        for column in (y, X[:, 0])
    ]
    np.testing.assert_allclose(both.loo, np.mean(apart, axis=0))
    assert both.loo_residuals.shape == (100, 506, 2)
    assert both.df[0] < 0.1 and both.df[-1] > 11.9
    assert repr(pickle.loads(pickle.dumps(both))) == repr(both)


def test_leave_one_out_is_differentiable_in_lambda(x64):
    X, y = correlated(20, 30)

    def loo(lam):
        return jaxreg.ridge_diagnostics(X, y, lam).loo[0]

    assert jax.jit(jax.grad(loo))(0.3) == pytest.approx((loo(0.30001) - loo(0.29999)) / 2e-5)
    with pytest.raises(TypeError, match="concrete"):
        jax.jit(lambda y: jaxreg.ridge_diagnostics(X, y).loo)(y)


@pytest.mark.parametrize("shape", [(30, 5), (10, 16)])
def test_ridge_covariance(shape):
    X, y = correlated(*shape)
    n, p = shape
    rates = np.append(0, np.linspace(1, 2, p - 1))
    centred = X - X.mean(axis=0)
    W = np.linalg.inv(centred.T @ centred + np.diag(n * 0.2 * rates * X.var(axis=0)))
    maker = np.eye(n) - 1 / n - centred @ W @ centred.T
    sandwich = W @ centred.T @ centred @ W
    options = {"penalty_weights": rates, "standardize": True}
    given = jaxreg.ridge_covariance(X, y, 0.2, noise_variance=3, **options)
    np.testing.assert_allclose(given, 3 * sandwich, atol=1e-12)
    variance = ((maker @ y) ** 2).sum() / (maker @ maker).trace()
    np.testing.assert_allclose(jaxreg.ridge_covariance(X, y, 0.2, **options), variance * sandwich)


def test_lasso_criteria_match_lars(boston):
    X, y = (np.asarray(part) for part in boston)
    X = X / X.std(axis=0)
    for name in ("aic", "bic"):
        lars = linear_model.LassoLarsIC(name).fit(X, y)
        # At a knot one feature is about to enter or has just left: take the side without it.
        sides = [
            jaxreg.information_criteria(X, y, jaxreg.lasso, lars.alphas_ * side)
            for side in (1 - 1e-6, 1 + 1e-6)
        ]
        values, result = np.minimum(*(getattr(side, name) for side in sides)), sides[1]
        constant = len(y) * np.log(2 * np.pi * lars.noise_variance_)
        np.testing.assert_allclose(values + constant, lars.criterion_, rtol=1e-5)
        np.testing.assert_allclose(getattr(result, f"best_{name}").coef, lars.coef_, atol=1e-5)
    assert "lam_aic" in repr(pickle.loads(pickle.dumps(result)))


@pytest.mark.parametrize(
    ("family", "shape"),
    [
        (jaxreg.ridge, (12, 20)),
        (jaxreg.elastic_net, (12, 20)),
        (functools.partial(jaxreg.group_lasso, groups=np.arange(8) // 2), (15, 8)),
        (functools.partial(jaxreg.slope, weights=np.linspace(3, 0.2, 8)), (15, 8)),
        (functools.partial(jaxreg.mcp, gamma=15.0), (25, 4)),
        (lambda lam: jaxreg.lasso(lam) + jaxreg.box(-0.6, 0.6), (15, 8)),
    ],
)
def test_degrees_of_freedom_are_the_divergence_of_the_fit(family, shape):
    X, y = correlated(*shape)
    X = X * np.geomspace(0.7, 2, shape[1])
    options = {"sample_weight": np.linspace(1, 2, len(y))}
    result = jaxreg.information_criteria(X, y, family, [0.05, 0.2], noise_variance=1, **options)
    for lam, df in zip(result.lams, result.df, strict=True):
        fitted = [
            jaxreg.fit(X, y + nudge, family(lam), tol=1e-12, **options).predict(X)
            for nudge in 1e-4 * np.eye(len(y) + 1, len(y))
        ]
        assert df + 1 == pytest.approx((fitted[:-1] - fitted[-1]).trace() / 1e-4, abs=5e-3)


def test_criteria_of_a_likelihood():
    X, y = correlated(80, 4)
    result = jaxreg.information_criteria(X, y > 0, jaxreg.ridge, [0.05], loss="logistic")
    chance = result.path[0].predict(X)
    A = np.c_[X, np.ones(80)]
    hessian = (A.T * chance * (1 - chance)) @ A / 80
    df = np.linalg.solve(hessian + np.diag([0.05] * 4 + [0]), hessian).trace() - 1
    deviance = 2 * metrics.log_loss(y > 0, chance, normalize=False)
    assert result.bic[0] == pytest.approx(deviance + np.log(80) * df)


def test_fused_blocks_count_once():
    result = jaxreg.information_criteria(*correlated(60, 8), jaxreg.total_variation, n_lams=9)
    np.testing.assert_allclose(result.df, [len(set(coef.round(8))) for coef in result.path.coef])


def test_duplicate_columns_count_once():
    result = jaxreg.information_criteria(np.c_[H, H[:, 0]], Y, jaxreg.lasso, [4, 2, 0.5])
    np.testing.assert_allclose(result.df, [0, 1, 2])


def test_criteria_need_a_noise_variance_for_wide_data():
    with pytest.raises(ValueError, match="noise_variance must be given"):
        jaxreg.information_criteria(*correlated(10, 20), jaxreg.lasso)


@pytest.mark.parametrize("shape", [(40, 10), (30, 50)])
def test_relaxed_lasso_selects_inside_each_fold(shape):
    X, y = correlated(*shape)
    lams, ridge_lams, folds = [0.3, 9.0, 0.1, 0.6], [0.0, 0.5, 0.05], np.arange(len(y)) % 5

    def two_steps(rows, lam, ridge_lam):
        selector = linear_model.Lasso(lam, tol=1e-12, max_iter=10**5).fit(X[rows], y[rows])
        kept = X * (selector.coef_ != 0)
        refit = linear_model.Ridge(ridge_lam * rows.sum(), solver="svd")
        return (refit if ridge_lam else linear_model.LinearRegression()).fit(kept[rows], y[rows])

    def error(fold, lam, ridge_lam):
        model = two_steps(folds != fold, lam, ridge_lam)
        return np.mean((model.predict(X) - y)[folds == fold] ** 2)

    result = jaxreg.relaxed_lasso(X, y, lams, ridge_lams=ridge_lams, cv=folds)
    expected = [[[error(f, lam, r) for lam in lams] for r in ridge_lams] for f in range(5)]
    np.testing.assert_allclose(result.scores, expected, rtol=1e-6)
    i, j = np.unravel_index(np.mean(expected, axis=0).argmin(), (3, 4))
    assert (result.best_params, result.lam_min) == ({"ridge_lam": ridge_lams[i]}, lams[j])
    best = two_steps(folds >= 0, lams[j], ridge_lams[i])
    np.testing.assert_allclose(result.best.coef, best.coef_, atol=1e-8)
    np.testing.assert_array_equal(result.path[j].coef, result.best.coef)
    assert result.converged


def test_relaxed_lasso_takes_a_small_bound_for_a_strong_penalty():
    result = jaxreg.relaxed_lasso(
        *correlated(60, 4), family=lambda t: jaxreg.constrained(jaxreg.lasso(1.0), t), n_lams=10
    )
    assert result.lam_1se < result.lam_min


def test_error_decomposition_matches_ridge_in_closed_form():
    X, X_test = correlated(20, 8)[0], correlated(50, 8, seed=1)[0]
    coef, lams = np.linspace(-1, 2, 8), [0.0, 3.0, 0.3]
    result = jaxreg.error_decomposition(
        X, coef, jaxreg.ridge, lams, noise_variance=2, X_test=X_test, n_draws=1000
    )
    centred, shifted = X - X.mean(axis=0), X_test - X.mean(axis=0)
    for i, lam in enumerate(lams):
        hat = 1 / 20 + shifted @ np.linalg.solve(
            centred.T @ centred + 20 * lam * np.eye(8), centred.T
        )
        variance, bias = 2 * (hat**2).sum(axis=1).mean(), hat @ X @ coef - X_test @ coef
        assert result.variance[i] == pytest.approx(variance, rel=0.06)
        assert result.squared_bias[i] == pytest.approx(np.mean(bias**2), rel=0.05, abs=0.01)
        assert result.error[i] == pytest.approx(2 + variance + np.mean(bias**2), rel=0.03)
    assert result.error.dtype == np.float64 and "variance" in repr(result)


def test_held_out_mse_and_r2():
    X, y = correlated(60, 5)
    y, w = np.c_[y, X[:, 0] ** 2], np.linspace(0, 1, 20)
    path = jaxreg.path(X[:40], y[:40], jaxreg.lasso, n_lams=4)
    for ours, theirs in (("mse", metrics.mean_squared_error), ("r2", metrics.r2_score)):
        expected = [theirs(y[40:], fit.predict(X[40:]), sample_weight=w) for fit in path]
        np.testing.assert_allclose(getattr(path, ours)(X[40:], y[40:], w), expected)
        assert getattr(path[2], ours)(X[40:], y[40:], w) == pytest.approx(expected[2])
    single = jaxreg.fit(H, Y, jaxreg.lasso(0.5))
    assert single.mse(H, Y[:, None]) == single.mse(H, Y)
    assert np.isnan(single.r2(H, np.full(8, 4.2)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxreg.ridge_diagnostics(H, Y, [-1.0]), "lams"),
        (lambda: jaxreg.ridge_diagnostics(H, Y, penalty_weights=[1, 2]), "weights"),
        (lambda: jaxreg.ridge_covariance(H, H, 1.0), "one response"),
        (lambda: jaxreg.ridge_covariance(H, Y, 1.0, noise_variance=-1), "noise_variance"),
        (lambda: jaxreg.relaxed_lasso(H, Y, ridge_lams=[-1], cv=2), "ridge_lams"),
        (lambda: jaxreg.error_decomposition(H, [1, 2], jaxreg.ridge), "coef"),
        (lambda: jaxreg.error_decomposition(H, [1, 2, 3], jaxreg.ridge, n_draws=1), "n_draws"),
        (lambda: jaxreg.fit(H, Y, jaxreg.lasso(1)).mse(H, Y[:5]), "y has 5 rows"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
