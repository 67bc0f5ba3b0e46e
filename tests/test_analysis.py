import decimal
import pickle

import jax
import numpy as np
import pytest
import scipy.sparse
from problems import correlated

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
