"""Sums of penalties: an exact prox where there is one, and a right fit either way."""

import itertools

import cvxpy as cp
import jax
import numpy as np
import pytest
from catalogue import (
    CONVEX,
    LOWER,
    NONCONVEX,
    UPPER,
    P,
    least_squares,
    minimizer,
    nearest,
)
from numpy.testing import assert_allclose
from problems import H, Y, correlated

import jaxreg

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

X, y = correlated(40, P, n_signals=3, seed=3)
X = X * [1, -1, 1, 1, -1, 1]
EMPTY = {"nonnegative", "box"}
PAIRS = [pair for pair in itertools.combinations(CONVEX, 2) if set(pair) != EMPTY]
TRIPLES = [
    ("lasso", "group", "enclosing"),
    ("ridge", "tv", "lasso", "uniform box"),
    ("ridge", "nonnegative", "weighted lasso", "slope"),
    ("weighted ridge", "weighted lasso", "box"),
    ("tv", "nonnegative", "lasso", "slope"),
    ("tv", "group", "overlapping", "box"),
]
EXACT = [
    *itertools.product(["weighted lasso", "nonnegative"], ["group", "slope"]),
    *itertools.product(["tv"], ["lasso", "slope", "uniform box"]),
    *itertools.product(["weighted lasso", "lq 1.5", "weighted ridge"], ["box"]),
    *itertools.product(["ridge"], ["nuclear", "tv", "l1 ball"]),
    ("group", "enclosing"),
    *TRIPLES[:-1],
]
NEAR_MISSES = [
    ("lasso", "nuclear"),
    ("group", "overlapping"),
    ("tv", "weighted lasso"),
    ("tv", "box"),
    ("group", "uniform box"),
    ("slope", "uniform box"),
    ("weighted ridge", "group"),
]


def total(names, lam):
    return sum(CONVEX[name][0](lam) for name in names)


def forms(names):
    return [CONVEX[name][1] for name in names]


@pytest.mark.parametrize("names", [(name,) for name in CONVEX] + PAIRS + TRIPLES, ids="+".join)
def test_fit_matches_cvxpy_and_its_gap_is_a_true_bound(names):
    expected, lowest = minimizer(least_squares(X, y), forms(names), 0.08)
    penalty = total(names, 0.08)
    fit = jaxreg.fit(X, y, penalty)
    assert fit.converged
    assert_allclose(fit.coef, expected, atol=2e-4)
    assert np.isfinite(penalty(fit.coef))

    rough = jaxreg.path(X, y, lambda lam: total(names, lam), [0.08], tol=0.1)[0]
    objective = ((y - rough.predict(X)) ** 2).mean() / 2 + penalty(rough.coef)
    assert not objective - lowest > rough.gap * y.var() / 2 + 1e-8


@pytest.mark.parametrize("names", EXACT, ids="+".join)
def test_exact_chains_match_cvxpy_in_either_order(names):
    for v in 1.5 * np.random.default_rng(1).standard_normal((2, P)):
        expected, _ = minimizer(nearest(v), forms(names), 0.3)
        for order in (names, names[::-1]):
            assert_allclose(total(order, 0.2).prox(v, 1.5), expected, atol=1e-4)


@pytest.mark.parametrize("names", NEAR_MISSES, ids="+".join)
def test_near_misses_have_no_prox(names):
    with pytest.raises(ValueError, match="no exact proximal map"):
        total(names, 0.2).prox(np.ones(P))


@pytest.mark.parametrize(
    "names",
    [
        ("weighted lasso", "nonnegative"),
        ("weighted lasso", "group"),
        ("lasso", "box"),
        ("ridge", "lasso", "box"),
        ("lasso", "tv"),
        ("lasso", "lq 1.5"),
        ("ridge", "slope"),
        ("l1 ball",),
        ("uniform box",),
    ],
    ids="+".join,
)
def test_these_sums_are_certified_by_a_gap(names):
    assert jaxreg.fit(X, y, total(names, 0.08)).gap <= 1e-6


@pytest.mark.parametrize(
    ("solver", "names"), [("fista", TRIPLES[-1]), ("ista", ("tv", "weighted lasso", "quadratic"))]
)
def test_compiled_splitting_matches_cvxpy(solver, names):
    expected, _ = minimizer(least_squares(X, y), forms(names), 0.2)
    fit = jaxreg.fit(X, y, total(names, 0.2), solver=solver)
    assert fit.converged
    assert_allclose(fit.coef, expected, atol=1e-4)
    if "box" in names:
        assert ((fit.coef >= LOWER) & (fit.coef <= UPPER)).all()
        assert_allclose(fit.coef == 0, abs(expected) < 1e-6)


def test_lasso_plus_nuclear_for_several_responses():
    targets = np.c_[y, X[:, 0] - y, X[:, 3]]
    form = lambda b: cp.sum(cp.abs(b)) + cp.normNuc(b)  # noqa: E731
    expected, _ = minimizer(least_squares(X, targets), [form], 0.15, (P, 3))
    fit = jaxreg.fit(X, targets, jaxreg.lasso(0.15) + jaxreg.nuclear(0.15))
    assert_allclose(fit.coef, expected, atol=1e-4)


def test_bounds_stay_in_original_units_when_standardizing():
    scale = np.array([1, 30, 0.2, 3, 7, 0.5])
    penalty = jaxreg.total_variation(0.05) + jaxreg.box(-0.01, 0.3)
    spread = (X * scale).std(axis=0)
    parts = [lambda b: cp.tv(cp.multiply(spread, b)), lambda b: [b >= -0.01, b <= 0.3]]
    expected, _ = minimizer(least_squares(X * scale, y), parts, 0.05)
    coef = jaxreg.fit(X * scale, y, penalty, standardize=True).coef
    assert_allclose(coef, expected, atol=1e-5)
    assert coef.min() >= -0.01
    assert coef.max() <= 0.3


def test_derivatives_of_a_split_sum_match_finite_differences(x64):
    X, y = correlated(60, 12)

    def coef(lam):
        penalty = sum(jaxreg.group_lasso(lam, (np.arange(12) + shift) // 3) for shift in (0, 1))
        return jaxreg.fit(X, y, penalty).coef

    def size(lam):
        return (coef(lam) ** 2).sum()

    lam, h = 0.7, 1e-4
    assert 0 < np.count_nonzero(coef(lam)) < 12
    first, second = jax.jit(lambda lam: jax.jvp(jax.grad(size), (lam,), (1.0,)))(lam)
    ahead, here, behind = size(lam + h), size(lam), size(lam - h)
    assert_allclose(first, (ahead - behind) / (2 * h), rtol=1e-5)
    assert_allclose(second, (ahead - 2 * here + behind) / h**2, rtol=1e-3)


@pytest.mark.parametrize("name", NONCONVEX)
def test_nonconvex_chain_is_the_global_prox(name):
    family, cost = NONCONVEX[name]
    penalty = family(0.8) + jaxreg.elastic_net(0.4) + jaxreg.nonnegative()
    v, candidates = np.linspace(-3, 12, 76), np.linspace(0, 12, 2401)[:, None]

    def objective(b):
        return 4 * (cost(b, 0.8) + 0.2 * b + 0.1 * b * b) + (b - v) ** 2 / 2

    x = penalty.prox(v, 4.0)
    assert x.min() == 0
    assert (objective(x) <= objective(candidates).min(axis=0) + 1e-12).all()


def test_nonconvex_plus_smooth_is_solved():
    fit = jaxreg.fit(H, Y, jaxreg.mcp(0.5) + jaxreg.quadratic(0.5, np.eye(3)))
    assert_allclose(fit.coef, [2, -6 / 7, 0], atol=1e-6)


@pytest.mark.parametrize("other", ["box", "group", "tv"])
def test_nonconvex_sums_without_a_prox_are_refused(other):
    with pytest.raises(ValueError, match="not convex and has no exact proximal map"):
        jaxreg.fit(X, y, jaxreg.mcp(0.1) + CONVEX[other][0](0.1))
