"""The CPU engine on least squares: accuracy on every shape of data, and invariances."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import elastic_net_gap
from problems import correlated
from sklearn.preprocessing import PolynomialFeatures

import jaxreg as jr


def spectra():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((80, 300)).cumsum(axis=1).cumsum(axis=1)
    X /= X.std(axis=0)
    return X, X[:, [50, 150, 160, 280]] @ [1, -4, 4, 1] + 0.05 * rng.standard_normal(80)


def with_duplicates():
    X, y = correlated(200, 150, 0.9)
    return np.c_[X > 0, X > 0, X[:, :20] <= 0] * 1.0, y


def wild_units():
    X, y = correlated(200, 80)
    return X * np.geomspace(1e-4, 1e3, 80) + np.geomspace(1e-2, 1e4, 80), y


def polynomial():
    X, y = correlated(150, 6)
    return PolynomialFeatures(3).fit_transform(X + 3), y


DATA = {
    "small": lambda: correlated(100, 50),
    "tall": lambda: correlated(1500, 150),
    "wide": lambda: correlated(60, 1500, 0.9),
    "dense truth": lambda: correlated(200, 700, 0.0, n_signals=300),
    "spectra": spectra,
    "duplicates": with_duplicates,
    "wild units": wild_units,
    "polynomial": polynomial,
}


@pytest.mark.parametrize("l1_ratio", [1.0, 1 - 1e-16, 0.5, 0.02, 0.0])
@pytest.mark.parametrize("name", DATA)
def test_every_lambda_is_within_the_gap(name, l1_ratio):
    X, y = DATA[name]()
    path = jr.path(X, y, lambda lam: jr.elastic_net(lam, l1_ratio), n_lams=40)
    gaps = [
        elastic_net_gap(X, y, fit.coef, fit.intercept, lam * l1_ratio, lam * (1 - l1_ratio))
        for lam, fit in zip(path.lams, path, strict=True)
    ]
    assert path.converged.all() and path.gap.max() <= 1e-6
    assert max(gaps) <= 1e-6


@pytest.mark.parametrize("name", DATA)
def test_a_path_point_equals_the_single_fit(name):
    X, y = DATA[name]()
    path = jr.path(X, y, jr.lasso, n_lams=30)
    fit = jr.fit(X, y, jr.lasso(path.lams[-1]))
    assert fit.gap < 1e-8
    assert_allclose(path[-1].predict(X), fit.predict(X), atol=1e-4 * y.std())


def test_the_reported_gap_is_the_true_one():
    X, y = correlated(50, 40, 0.9)
    with pytest.warns(jr.ConvergenceWarning, match="max_iter=5"):
        fit = jr.fit(X, y, jr.lasso(0.05), solver="fista", max_iter=5)
    assert not fit.converged
    assert_allclose(fit.gap, elastic_net_gap(X, y, fit.coef, fit.intercept, 0.05), rtol=1e-8)


def test_running_out_of_iterations_is_reported():
    X, y = correlated(60, 300, 0.9)
    with pytest.warns(jr.ConvergenceWarning, match="max_iter=1 "):
        assert not jr.fit(X, y, jr.lasso(0.01), max_iter=1).converged


def test_a_support_as_large_as_the_rank():
    rng = np.random.RandomState(42)
    X, y, w = rng.rand(15, 30), rng.randint(0, 3, 15), rng.randint(0, 5, 15)
    for lam in (1e-2, 1e-4, 1e-7):
        fit = jr.fit(X, y, jr.lasso(lam), sample_weight=w)
        assert elastic_net_gap(X, y, fit.coef, fit.intercept, lam, weights=w) < 1e-8


@pytest.mark.parametrize("solver", ["ista", "fista"])
def test_the_general_solvers_agree_with_the_engine(solver):
    X, y = correlated(60, 90)
    options = {"n_lams": 12, "standardize": True, "sample_weight": np.arange(60) % 3}
    tuned, general = (jr.path(X, y, jr.elastic_net, solver=s, **options) for s in ("auto", solver))
    assert_allclose(tuned.coef, general.coef, atol=1e-4)
    assert ((tuned.coef == 0) == (general.coef == 0)).all()


@pytest.mark.parametrize("shape", [(40, 10), (15, 60)])
@pytest.mark.parametrize("units", [1, 1e5])
def test_ridge_matches_the_normal_equations(shape, units):
    X, y = correlated(*shape)
    X = X * np.geomspace(1 / units, units, shape[1])
    weights, lams = np.linspace(0.5, 2, shape[1]), [1e-3, 10, 0.1]
    path = jr.path(X, y, lambda lam: jr.ridge(lam, weights), lams)
    size, centred = X.std(axis=0), (X - X.mean(axis=0)) / np.sqrt(len(y))
    for lam, coef in zip(lams, path.coef, strict=True):
        augmented = np.r_[centred, np.diag(np.sqrt(lam * weights))]
        norms = np.linalg.norm(augmented, axis=0)
        target = np.r_[(y - y.mean()) / np.sqrt(len(y)), np.zeros(shape[1])]
        expected = np.linalg.lstsq(augmented / norms, target)[0] / norms
        assert_allclose(centred @ coef, centred @ expected, atol=1e-7)
        if units == 1:
            assert_allclose(coef * size, expected * size, atol=1e-8)


@pytest.mark.parametrize("shape", [(40, 10), (15, 60)])
@pytest.mark.parametrize("family", [jr.lasso, jr.ridge])
def test_lambda_zero_is_the_shortest_least_squares_solution(shape, family):
    X, y = correlated(*shape)
    expected = np.linalg.pinv(X - X.mean(axis=0), rtol=1e-10) @ y
    assert_allclose(jr.fit(X, y, family(0)).coef, expected, atol=1e-9)
    path = jr.path(X, y, family, [0.5, 0.1, 0])
    assert_allclose(path[2].predict(X), y.mean() + (X - X.mean(axis=0)) @ expected, atol=1e-6)


def test_several_responses_are_separate_lassos():
    X, y = correlated(80, 120)
    Y = np.c_[y, X[:, 0] - y, np.full(80, 2.0)]
    fit = jr.fit(X, Y, jr.lasso(0.05))
    assert_allclose(
        fit.coef.T, [jr.fit(X, column, jr.lasso(0.05)).coef for column in Y.T], atol=1e-8
    )


@pytest.mark.parametrize(
    ("penalty", "intercept", "mse", "zeros"),
    [
        (jr.ridge(1 / 506), 36.6635975, 22.5962784, []),
        (jr.lasso(1), 44.98933, 27.4735963, ["indus", "chas", "nox"]),
        (jr.elastic_net(1), 45.68637, 27.0338952, ["chas", "nox"]),
    ],
)
def test_boston(boston, penalty, intercept, mse, zeros):
    X, y = boston
    fit = jr.fit(X, y, penalty)
    assert_allclose(
        [fit.intercept, np.mean((fit.predict(X) - y) ** 2)], [intercept, mse], atol=1e-5
    )
    assert list(X.columns[fit.coef == 0]) == zeros
