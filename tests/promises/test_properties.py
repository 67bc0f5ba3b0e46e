"""What must hold for every loss, penalty and design. Each seed is another combination."""

import pickle

import cvxpy as cp
import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracles import cox_loss
from problems import seeds
from scenarios import CONVEX, NONCONVEX, Columns, scenario
from scipy.special import log_softmax, xlogy

import jaxreg as jr

pytestmark = pytest.mark.filterwarnings(
    "ignore::jaxreg.GridEdgeWarning", "ignore:Solution may be inaccurate"
)

ON_A_LINE = ("total variation", "fused", "quadratic")


def assert_same_solution(case, fit, expected, atol=1e-5):
    """Coefficients need not be unique, but the loss's slopes and the penalty's value are."""
    case = case.rows(case.weights > 0)
    assert fit.converged
    assert_allclose(*(case.slopes(case.eta(each)) for each in (fit, expected)), atol=atol)
    constrains = case.penalty in ("box", "bounded lasso", "l1 ball")
    # Standardizing has no scale to give a constant column that a penalty ties to its neighbours.
    if not (
        constrains
        or (case.standardize and case.penalty in ON_A_LINE and case.X.std(axis=0).min() < 1e-9)
    ):
        costs = (case.family(case.lam)(case.coef(each) * case.scale) for each in (fit, expected))
        assert_allclose(*costs, atol=atol)


def with_coef(fit, coef, intercept=None):
    intercept = fit.intercept if intercept is None else intercept
    return jr.Fit(**vars(fit) | {"coef": coef, "intercept": intercept})


@pytest.mark.parametrize("seed", seeds(32))
def test_no_step_improves_a_convex_fit(seed):
    case = scenario(seed)
    fit = case.fit()
    gradient, in_intercept = case.gradient(fit)
    b = cp.Variable(gradient.shape)
    b.value = coef = case.coef(fit) * case.scale
    cost = case.lam * CONVEX[case.penalty][1](b, case.columns) + cp.Constant(0)
    here, limits = cost.value, case.limits(b)
    assert all(np.max(limit.violation()) < 1e-12 for limit in limits)
    model = cp.sum(cp.multiply(gradient, b - coef)) + cp.sum_squares(b - coef) / 2 + cost
    lowest = cp.Problem(cp.Minimize(model), limits).solve(cp.CLARABEL)
    assert fit.converged and abs(in_intercept).max() < 1e-8
    assert here - lowest < 1e-7
    assert not fit.gap > 1e-6


@pytest.mark.parametrize("seed", seeds(12))
def test_a_nonconvex_fit_is_stationary(seed):
    case = scenario(seed, NONCONVEX)
    rate = 0.0 if case.loss in ("squared", "huber") else 1e-3  # the rows might be separable
    penalty = case.family(case.lam)
    fit = jr.fit(case.X, case.y, penalty + jr.ridge(rate) if rate else penalty, **case.options)
    gradient, in_intercept = case.gradient(fit)
    coef = case.coef(fit) * case.scale
    slope = NONCONVEX[case.penalty][1](abs(coef), case.lam) + rate * abs(coef)
    imbalance = np.where(coef == 0, abs(gradient) - slope, abs(gradient + slope * np.sign(coef)))
    assert fit.converged and max(imbalance.max(), abs(in_intercept).max()) < 1e-6


@pytest.mark.parametrize("seed", seeds(16))
def test_the_order_of_rows_and_columns_does_not_matter(seed):
    case, rng = scenario(seed + 1_000_000), np.random.default_rng(seed)
    n, p = case.X.shape
    order = np.arange(p)[::-1] if case.penalty in ON_A_LINE else rng.permutation(p)
    moved = case.but(X=case.X[:, order], columns=Columns(*(c[order] for c in case.columns)))
    fit = moved.rows(rng.permutation(n)).fit()
    assert_same_solution(case, with_coef(fit, fit.coef[np.argsort(order)]), case.fit())


@pytest.mark.parametrize("seed", seeds(16))
def test_shifts_and_units_do_not_matter_to_a_standardized_fit(seed):
    case = scenario(seed + 2_000_000).but(standardize=True, fit_intercept=True)
    rng, p = np.random.default_rng(seed), case.X.shape[1]
    shift, units = rng.uniform(-1e4, 1e4, p), 10 ** rng.uniform(-6, 6, p)
    bounds = case.columns._replace(
        lower=case.columns.lower / units, upper=case.columns.upper / units
    )
    fit = case.but(X=(case.X + shift) * units, columns=bounds, weights=1e9 * case.weights).fit()
    coef = (fit.coef.T * units).T
    assert_same_solution(case, with_coef(fit, coef, fit.intercept + shift @ coef), case.fit())


@pytest.mark.parametrize("seed", sorted({*seeds(16), 871}))  # 871: wide Cox, rows of 1e12
def test_weights_are_repeats_whatever_the_rows_of_weight_zero_hold(seed):
    case, rng = scenario(seed + 3_000_000), np.random.default_rng(seed)
    repeated = case.rows(np.arange(len(case.y)).repeat(case.weights.astype(int)))

    def spoiled(array):
        junk = rng.choice([-1e12, 1e12, 1e300, np.inf, np.nan])
        return np.where(case.weights > 0, array.T, junk).T

    fit = case.but(X=spoiled(case.X), y=spoiled(case.y), offset=spoiled(case.offset)).fit()
    assert_same_solution(case, fit, repeated.but(weights=np.ones(len(repeated.y))).fit())


@pytest.mark.parametrize("seed", seeds(16))
def test_sparse_equals_dense(seed):
    case = scenario(seed + 4_000_000)
    assert_same_solution(case, case.but(X=scipy.sparse.csr_array(case.X)).fit(), case.fit())


@pytest.mark.parametrize("seed", seeds(16))
def test_a_point_of_the_default_path_equals_the_single_fit(seed):
    case = scenario(seed + 5_000_000)
    path = jr.path(case.X, case.y, case.family, n_lams=8, min_ratio=0.02, **case.options)
    point = np.random.default_rng(seed).integers(8)
    case = case.but(lam=float(path.lams[point]))
    assert path.converged.all()
    assert_same_solution(case, path[point], case.fit(), atol=1e-3)


def held_out_score(case, fit, held_out):
    """The default score, from its definition."""
    eta, y, w = case.eta(fit), case.y, case.weights * held_out
    if case.loss == "cox":
        totals = [
            cox_loss(eta[:, 0], *y.T, v, efron=False) * v.sum() - _saturated_cox(y, v)
            for v in (case.weights, case.weights - w)
        ]
        return 2 * (totals[0] - totals[1]) / w.sum()
    if case.loss == "multinomial":
        return -2 * w @ log_softmax(eta, axis=1)[np.arange(len(y)), y] / w.sum()
    eta = eta[:, 0]
    size = abs(eta - y)
    rows = {
        "squared": lambda: size**2,
        "huber": lambda: size**2 - np.maximum(size - 1.345, 0) ** 2,
        "logistic": lambda: 2 * (np.logaddexp(0, eta) - y * eta),
        "poisson": lambda: 2 * (np.exp(eta) - y * eta + xlogy(y, y) - y),
    }[case.loss]()
    return w @ rows / w.sum()


def _saturated_cox(y, w):
    events = np.bincount(y[:, 0].astype(int), w * y[:, 1])
    return xlogy(events, events).sum()


@pytest.mark.parametrize("seed", seeds(16))
def test_cross_validation_equals_a_loop(seed):
    case = scenario(seed + 6_000_000)
    if (
        case.loss == "huber" or case.penalty == "box"
    ):  # their held-out predictions need not be unique
        case = scenario(seed + 6_000_000, shape=(80, 5))
    labels = np.random.default_rng(seed).permutation(len(case.y)) % 3
    lams = [case.lam, 3 * case.lam]
    cv = jr.cross_validate(case.X, case.y, case.family, lams, cv=labels, **case.options)
    scores = [held_out_score(case, case.rows(labels != f).fit(), labels == f) for f in range(3)]
    mean = np.average(scores, weights=np.bincount(labels, case.weights))
    assert cv.converged
    assert_allclose(cv.scores[:, 0], scores, rtol=1e-3)
    assert_allclose(cv.mean[0], mean, rtol=1e-3)
    assert_same_solution(case.but(lam=cv.lam_min), cv.best, case.but(lam=cv.lam_min).fit())


@pytest.mark.parametrize("seed", seeds(6))
@pytest.mark.slow
def test_vmap_equals_a_loop(seed, x64):
    # One shape, and one kind of penalty, so that more seeds compile nothing more.
    case = scenario(seed + 7_000_000, ["lasso"], shape=(50, 7))
    case = case.but(fit_intercept=True, standardize=True)
    weights = case.weights * np.random.default_rng(seed).integers(1, 4, (2, 50))
    lams = case.lam * np.array([1, 0.5])
    fits = jax.vmap(lambda w, lam: case.but(weights=w, lam=lam).fit())(weights, lams)
    for i, (w, lam) in enumerate(zip(weights, lams, strict=True)):
        one = case.but(weights=w, lam=lam)
        assert_same_solution(one, jax.tree.map(lambda leaf, i=i: leaf[i], fits), one.fit())


def _tall(seed):
    return scenario(seed, shape=(70, 7)).but(fit_intercept=True), np.random.default_rng(seed)


def _on_a_grid(values):
    """Rounded so that adding a huge whole number rounds nothing more."""
    return np.round(values * 4096) / 4096 if values.dtype.kind == "f" else values


@pytest.mark.parametrize("seed", seeds(12))
def test_huge_means_change_only_the_intercept(seed):
    case, rng = _tall(seed + 8_000_000)
    case = case.but(**{name: _on_a_grid(getattr(case, name)) for name in ("X", "y", "offset")})
    shift = np.round(rng.choice([0, 1], 7) * 10 ** rng.uniform(3, 11, 7))
    level = 1e11 if case.loss in ("squared", "huber") else 0
    X = (case.X + shift) * (case.weights > 0)[:, None]
    moved = case.but(X=scipy.sparse.csr_array(X) if seed % 2 else X, y=case.y + level)
    fit, expected = moved.fit(), case.fit()
    assert fit.converged
    centred = case.X - case.shares @ case.X
    counted = centred[case.weights > 0]
    assert_allclose(*(_contrasts(counted @ case.coef(each)) for each in (fit, expected)), atol=1e-5)


def _contrasts(eta):
    return eta - eta[:, :1] * (eta.shape[1] > 1)


@pytest.mark.parametrize("seed", seeds(12))
def test_float32_beside_float64_in_either_mode_and_through_a_pickle(seed):
    case, rng = _tall(seed + 9_000_000)
    level = rng.choice([0, 1e9]) if case.loss in ("squared", "huber") else 0
    narrow = case.but(X=case.X.astype(np.float32), y=case.y + level)
    expected = narrow.but(X=narrow.X.astype(float)).fit()
    for wide in rng.permutation([False, True]).tolist():
        with jax.enable_x64(wide):
            stored = pickle.dumps(narrow.fit())
        with jax.enable_x64(not wide):
            predicted = np.asarray(pickle.loads(stored).linear_predictor(narrow.X, 0), float)
        assert_allclose(
            predicted - level, expected.linear_predictor(narrow.X, 0) - level, atol=1e-4
        )


@pytest.mark.parametrize("seed", seeds(5))
@pytest.mark.slow
def test_gradients_at_a_constant_column_match_differences(seed, x64):
    case = scenario(seed + 10_000_000, ["ridge"], shape=(50, 7)).but(
        standardize=False, fit_intercept=True
    )
    direction = np.random.default_rng(seed).standard_normal(case.X.shape)
    assert case.X.std(axis=0).min() < 1e-9

    def coef(length):
        return case.but(X=case.X + length * direction).fit().coef

    expected = (np.asarray(coef(1e-4)) - np.asarray(coef(-1e-4))) / 2e-4
    assert_allclose(jax.jacfwd(coef)(0.0), expected, atol=1e-4 * abs(expected).max())
