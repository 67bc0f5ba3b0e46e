"""The routes that Newton's method takes on large or sparse data, judged by optimality alone."""

import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose
from oracles import cox_loss
from problems import correlated, fixed, seeds

import jaxreg as jr
from jaxreg.fitting.precision import computation
from jaxreg.losses.functions import running_sum
from jaxreg.operators import SparseMatrix
from jaxreg.penalties import lanes
from jaxreg.solvers import auto
from jaxreg.solvers.quadratic.base import QuadraticTerm, Start
from jaxreg.solvers.quadratic.hessians import MatrixFree
from jaxreg.solvers.quadratic.projected_cg import ProjectedCG
from jaxreg.solvers.quadratic.tolerance import Tolerance
from jaxreg.tuning.criteria import make_criterion
from jaxreg.tuning.objective import Objective
from jaxreg.tuning.space import Space

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.GridEdgeWarning")

SLOPES = {
    "squared": lambda eta, y: eta - y,
    "huber": lambda eta, y: np.clip(eta - y, -1.345, 1.345),
    "logistic": lambda eta, y: scipy.special.expit(eta) - y,
    "poisson": lambda eta, y: np.exp(eta) - y,
    "multinomial": lambda eta, y: scipy.special.softmax(eta, axis=1) - np.eye(3)[y],
}


def response(loss, signal):
    return {
        "logistic": 1 * (signal > np.median(signal)),
        "multinomial": np.digitize(signal, np.quantile(signal, [0.3, 0.7])),
        "poisson": np.round(np.exp(signal / signal.std())),
        "cox": np.c_[np.round(-signal, 1), np.arange(len(signal)) % 4 > 0],
    }.get(loss, signal)


def counts(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = scipy.sparse.csr_array(rng.poisson(2 / np.arange(2, p + 2) ** 0.8, (n, p)).astype(float))
    return X, X[:, :30] @ rng.standard_normal(30) + rng.standard_normal(n)


def violation(coef, gradient, threshold, lower=-np.inf, upper=np.inf):
    point = coef - gradient
    shrunk = np.sign(point) * np.maximum(abs(point) - threshold, 0)
    return abs(np.clip(shrunk, lower, upper) - coef).max()


@pytest.fixture
def products_only(monkeypatch):
    monkeypatch.setattr(auto, "hessian_forms", lambda *_: [MatrixFree])


@pytest.mark.parametrize("seed", seeds(12))
def test_conjugate_gradients_reach_the_minimum_over_singular_hessians_and_bounds(seed):
    rng = np.random.default_rng(seed)
    X, y = correlated(rng.choice([15, 80]), 30, rng.choice([0, 0.98]), seed=seed)
    X[:, 1] = X[:, 0]
    gram, linear = X.T @ X / len(y), X.T @ y / len(y)
    weights = rng.choice([0, 1, 1, 1, 3, np.inf], 30)
    rates = rng.choice([0, 0.1]) * np.ones(30)
    lower, upper = rng.choice([-np.inf, -0.1, 0, 0.05], 30), rng.choice([0.2, np.inf], 30)
    lower[np.isinf(weights)] = -1
    penalty = lanes.single_lane(jr.lasso(0.05, weights) + jr.ridge(1, rates) + jr.box(lower, upper))
    start = penalty.proximal_map(1e-9)(rng.standard_normal((1, 3, 1, 30)))
    hessian = MatrixFree(lambda v: v @ gram, np.diag(gram))
    tolerance = Tolerance(np.full((1, 3, 1, 1), 1e-9), np.ones(1), np.diag(gram), 0, 5000)
    method = ProjectedCG(hessian, penalty, Start(start, start, start), tolerance)
    outcome = method.improve(QuadraticTerm(hessian, linear), start, None, tolerance)
    gradient = outcome.coef @ gram - linear + rates * outcome.coef
    assert violation(outcome.coef, gradient, 0.05 * weights, lower, upper) < 1e-8


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", SLOPES)
def test_paths_by_products_are_optimal(products_only, loss, fit_intercept):
    X, signal = counts(450, 200)
    y = response(loss, signal)
    path = jr.path(
        X, y, jr.lasso, loss=fixed(loss), n_lams=12, min_ratio=0.02, fit_intercept=fit_intercept
    )
    for lam, coef, intercept in zip(path.lams, path.coef, path.intercept, strict=True):
        slopes = SLOPES[loss](X @ coef + intercept, y) / len(y)
        assert violation(coef, X.T @ slopes, lam) < 1e-5
        assert abs(slopes.sum(axis=0)).max() < 1e-5 or not fit_intercept


@pytest.mark.parametrize("loss", ["squared", "logistic", "multinomial", "cox"])
def test_sparse_folds_by_products_equal_dense_folds(monkeypatch, loss):
    X, signal = counts(120, 150)
    options = {"loss": loss, "cv": 3, "n_lams": 8, "min_ratio": 0.05, "standardize": True}
    dense = jr.cross_validate(X.toarray(), response(loss, signal), jr.elastic_net, **options)
    monkeypatch.setattr(auto, "hessian_forms", lambda *_: [MatrixFree])
    sparse = jr.cross_validate(X, response(loss, signal), jr.elastic_net, **options)
    assert_allclose(sparse.scores, dense.scores, rtol=1e-3)
    assert_allclose(sparse.best.coef, dense.best.coef, atol=1e-6)


@pytest.mark.parametrize("lam", [0, 1e-3, 1])
@pytest.mark.parametrize("loss", ["huber", "logistic", "poisson", "multinomial"])
def test_dense_ridge_by_products_is_optimal(products_only, loss, lam):
    X, signal = correlated(500, 20)
    y, X = response(loss, signal), X * np.geomspace(0.01, 100, 20)
    fit = jr.fit(X, y, jr.ridge(lam), loss=fixed(loss))
    slopes = SLOPES[loss](fit.linear_predictor(X), y) / len(y)
    assert_allclose(X.T @ slopes, -lam * fit.coef, atol=1e-8)


@pytest.mark.parametrize("unit", [1e-25, 1, 1e25])
@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
def test_float32_steps_on_many_rows_leave_a_float64_answer(loss, unit):
    X, signal = correlated(1500, 12)
    y, X = response(loss, signal), X + 8
    fit = jr.fit(X * unit, y, jr.lasso(0.01 * unit), loss=loss)
    slopes = SLOPES[loss](fit.linear_predictor(X * unit), y) / len(y)
    assert violation(fit.coef * unit, X.T @ slopes, 0.01) < 1e-9


def test_each_fold_gets_its_own_sparse_columns():
    X, _ = counts(20, 30)
    rng, index = np.random.default_rng(0), np.array([[0, 2, 8], [1, 2, 5]])
    stack = SparseMatrix.from_scipy(X).columns_per_fold(index)
    dense = np.stack([X.toarray()[:, own] for own in index])
    coef, weights = rng.random((2, 5, 3)), rng.random((2, 20))
    assert_allclose(stack.to_dense(), dense)
    assert_allclose(stack.dot(coef), coef @ dense.mT)
    assert_allclose(stack.transpose_dot(weights), np.vecmat(weights, dense))
    assert_allclose(stack.gram(weights), dense.mT * weights[:, None] @ dense)


@pytest.mark.parametrize("n", [1, 15, 16, 17, 1000])
def test_running_sums_keep_small_terms_before_large_ones(n):
    x = np.geomspace(1e-100, 1e100, n) * np.ones((2, 1))
    assert_allclose(running_sum(x), np.c_[np.zeros(2), x.cumsum(axis=1)], rtol=1e-13)


@pytest.mark.parametrize("decimals", [0, 9])
@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_cox_is_stationary_with_any_mix_of_ties_censoring_and_weights(ties, decimals):
    X, signal = correlated(70, 4)
    rng = np.random.default_rng(0)
    time, event, w = np.round(-signal, decimals), rng.random(70) < 0.6, rng.integers(0, 3, 70)
    fit = jr.fit(X, np.c_[time, event], jr.lasso(0.02), loss=jr.losses.cox(ties), sample_weight=w)

    def loss(coef):
        return cox_loss(X @ coef, time, event, w, ties == "efron")

    gradient = np.array([loss(fit.coef + h) - loss(fit.coef - h) for h in 1e-5 * np.eye(4)]) / 2e-5
    assert violation(fit.coef, gradient, 0.02) < 1e-8


@pytest.mark.parametrize("seed", seeds(3))
def test_mcp_is_stationary_where_the_way_to_a_newton_point_leads_uphill(seed):
    X, signal = correlated(60, 200, 0.3, seed=seed)
    loss = jr.losses.custom(lambda eta, y: (1 + (eta - y) ** 2) ** 0.5)
    path = jr.path(X, signal, jr.mcp, loss=loss, n_lams=15, min_ratio=0.1)
    for lam, coef, intercept in zip(path.lams, path.coef, path.intercept, strict=True):
        residual = X @ coef + intercept - signal
        gradient = X.T @ (residual / np.hypot(1, residual)) / 60
        assert violation(coef, gradient, np.maximum(lam - abs(coef) / 3, 0)) < 1e-6


def tuning_objective(X, y, make_penalty, criterion="cv", **options):
    with computation() as mode:
        scoring = {"cv": 3, "seed": 0, "groups": None, "score": None, "greater_is_better": None}
        variance = 1.0 if criterion == "sure" else None
        measure = make_criterion(mode, X, y, options, criterion, variance, **scoring)
    return Objective(measure, make_penalty, Space(np.ones(3), None), lambda trial: None)


@pytest.mark.parametrize(
    ("loss", "criterion"),
    [
        *((loss, "cv") for loss in [*SLOPES, "cox"]),
        *[("squared", "sure"), ("squared", "loo"), ("logistic", "loo")],
    ],
)
def test_the_gradient_that_tune_follows_matches_differences(loss, criterion):
    X, signal = correlated(80, 9)
    rng, blocks = np.random.default_rng(0), np.arange(9) % 2

    def make_penalty(p):
        return jr.lasso(0.03, p[blocks]) + jr.ridge(0.1 * p[2]) + jr.box(-0.2 * p[2], 0.8)

    options = {"loss": loss, "standardize": True, "tol": 1e-11}
    options["sample_weight"] = rng.integers(0, 3, 80)
    if loss != "multinomial":
        options["offset"] = rng.normal(size=80) / 3
    objective = tuning_objective(X, response(loss, signal), make_penalty, criterion, **options)
    logs = np.array([0.2, -0.5, 0.1])
    with computation(), np.errstate(all="ignore"):
        ahead, behind = ([objective(logs + s * h).loss for h in np.eye(3)] for s in (1e-5, -1e-5))
        gradient = objective(logs, differentiate=True).gradient
    assert_allclose(gradient, np.subtract(ahead, behind) / 2e-5, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("criterion", ["cv", "loo"])
def test_tuning_data_of_another_size_compiles_nothing(criterion, caplog):
    def tune(n, p):
        X, y = correlated(n, p)
        jr.tune(X, y, lambda a: jr.elastic_net(*a), (0.1, 0.5), criterion=criterion)

    tune(60, 8)
    with jax.log_compiles():
        tune(71, 13)
    assert not [message for message in caplog.messages if "Compiling" in message]


@pytest.mark.parametrize("junk", [1e12, 1e25, 1e60])
@pytest.mark.parametrize("sparse", [False, True])
def test_rows_of_weight_zero_may_lie_beyond_float32(request, sparse, junk):
    X, signal = counts(600, 40)
    X, y, weights = X.toarray(), response("logistic", signal), 1.0 * (np.arange(600) >= 5)
    expected = jr.fit(X[5:], y[5:], jr.lasso(0.01), loss="logistic")
    X[:5] = junk
    if sparse:
        X, _ = scipy.sparse.csr_array(X), request.getfixturevalue("products_only")
    fit = jr.fit(X, y, jr.lasso(0.01), loss="logistic", sample_weight=weights)
    assert_allclose(fit.coef, expected.coef, atol=1e-7)
