"""Penalties at work: working sets, other losses, names, constraints, pilots and users' own."""

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from catalogue import CONVEX, NONCONVEX, P, least_squares, minimizer
from numpy.testing import assert_allclose
from problems import H, Y, correlated

import jaxreg
from jaxreg.fitting.equivalence import equivalent_bound, equivalent_lam

pytestmark = pytest.mark.filterwarnings(
    "ignore:Solution may be inaccurate", "ignore::jaxreg.GridEdgeWarning"
)

X, y = correlated(40, P, n_signals=3, seed=3)
LEAST_SQUARES = np.array([3, -1.5, 0.25])


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
def test_weighted_sparse_group_in_any_column_order(order):
    weights, groups = np.array([1, 0, 1])[order], np.array([0, 0, 1])[order]
    penalty = jaxreg.lasso(0.5, weights) + jaxreg.group_lasso(0.5, groups, weights=(1, 1))
    expected = np.array([2.0712535, -1.2427521, 0])[order]
    assert_allclose(jaxreg.fit(H[:, order], Y, penalty).coef, expected, atol=1e-6)


@pytest.mark.parametrize("lam", [0.1, 0.7, 1.6])
@pytest.mark.parametrize("name", NONCONVEX)
def test_nonconvex_fit_on_orthonormal_columns_is_the_prox(name, lam):
    penalty = NONCONVEX[name][0](lam)
    assert_allclose(jaxreg.fit(H, Y, penalty).coef, penalty.prox(LEAST_SQUARES), atol=1e-6)


def test_mcp_path_is_stationary_and_repeatable():
    X, y = correlated(80, 100, correlation=0.3)
    path, again = (jaxreg.path(X, y, jaxreg.mcp, n_lams=15, min_ratio=0.1) for _ in range(2))
    assert (path.coef == again.coef).all()
    pull, lams = (y - path.predict(X)) @ X / len(y), path.lams[:, None]
    slope = np.sign(path.coef) * np.maximum(lams - abs(path.coef) / 3, 0)
    assert (np.where(path.coef != 0, abs(pull - slope), abs(pull) - lams) < 1e-6).all()


WIDE = 90
LABELS = np.random.default_rng(0).integers(0, 25, WIDE)
RANKS = jaxreg.benjamini_hochberg(WIDE)


def _wide_groups(b):
    members = [np.flatnonzero(label == LABELS) for label in set(LABELS)]
    return sum(np.sqrt(len(rows)) * cp.norm(b[rows]) for rows in members)


@pytest.mark.parametrize(
    ("family", "forms"),
    [
        (lambda lam: jaxreg.group_lasso(lam, LABELS), [_wide_groups]),
        (lambda lam: jaxreg.sparse_group_lasso(2 * lam, LABELS), [_wide_groups, cp.norm1]),
        (lambda lam: jaxreg.slope(lam / 2, RANKS), [lambda b: cp.dotsort(cp.abs(b), RANKS / 2)]),
        (lambda lam: jaxreg.lasso(lam) + jaxreg.nonnegative(), [cp.norm1, lambda b: [b >= 0]]),
        (
            lambda lam: jaxreg.lasso(lam) + jaxreg.box(-0.1, 0.4),
            [cp.norm1, lambda b: [b >= -0.1, b <= 0.4]],
        ),
    ],
    ids=["group", "sparse group", "slope", "nonnegative", "box"],
)
def test_working_sets_give_each_fold_its_own_solution(family, forms):
    X, y = correlated(45, WIDE)
    folds = np.arange(45) % 3
    cv = jaxreg.cross_validate(X, y, family, [0.6, 0.4, 0.25], cv=folds)
    for fold in range(3):
        train, test = folds != fold, folds == fold
        coef, _ = minimizer(least_squares(X[train], y[train]), forms, 0.25, (WIDE,))
        errors = y[test] - y[train].mean() - (X[test] - X[train].mean(axis=0)) @ coef
        assert_allclose(cv.scores[fold, -1], (errors**2).mean(), rtol=5e-4)


@pytest.mark.parametrize("name", ["group", "slope", "tv", "lq 1.5", "box", "l1 ball"])
@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_other_losses_match_cvxpy(loss, name):
    family, form = CONVEX[name]
    target = (y > 0) * 1.0 if loss == "logistic" else np.round(np.exp(y / 3))
    link = cp.logistic if loss == "logistic" else cp.exp

    def smooth(b):
        eta = X @ b + cp.Variable()
        return cp.sum(link(eta) - cp.multiply(target, eta)) / len(y)

    expected, _ = minimizer(smooth, [form], 0.03)
    assert_allclose(jaxreg.fit(X, target, family(0.03), loss=loss).coef, expected, atol=2e-4)


def test_default_groups_select_rows_of_a_matrix():
    targets = np.c_[y, X[:, 0] - y]
    rows = lambda b: cp.sum(cp.norm(b, axis=1))  # noqa: E731
    expected, _ = minimizer(least_squares(X, targets), [rows], 0.5, (P, 2))
    coef = jaxreg.fit(X, targets, jaxreg.group_lasso(0.5)).coef
    assert_allclose(coef, expected, atol=1e-4)
    assert 0 < coef.any(axis=1).sum() == coef.all(axis=1).sum() < P


def test_groups_weights_and_bounds_by_column_name():
    frame = pd.DataFrame(X, columns=list("uvwxyz"))
    bounds = jaxreg.box(upper=[np.inf, np.inf, np.inf, np.inf, 0.1, np.inf])
    by_position = jaxreg.group_lasso(0.1, [0, 1, 0, 2, 3, 4], [3, 0, 1, 1, 1]) + bounds
    expected = jaxreg.fit(X, y, by_position).coef
    for groups in ({"pair": ["w", "u"]}, {"w": "pair", "u": "pair"}):
        penalty = jaxreg.group_lasso(0.1, groups, {"pair": 3, "v": 0}) + jaxreg.box(
            upper={"y": 0.1}
        )
        assert_allclose(jaxreg.fit(frame, y, penalty).coef, expected, atol=1e-8)
    with pytest.raises(ValueError, match="X has no column names"):
        jaxreg.fit(X, y, penalty)
    with pytest.raises(ValueError, match="columns that X does not have"):
        jaxreg.fit(frame, y, jaxreg.group_lasso(0.1, {"pair": ["w", "q"]}))


@pytest.mark.parametrize(
    "penalty",
    [
        jaxreg.lasso(1.0),
        jaxreg.ridge(1.0),
        jaxreg.elastic_net(1.0),
        jaxreg.total_variation(1.0),
        jaxreg.lasso(1.0) + jaxreg.nonnegative(),
        CONVEX["group"][0](0.5) + CONVEX["overlapping"][0](0.5),
    ],
    ids=["lasso", "ridge", "elastic net", "tv", "nonnegative", "overlapping"],
)
def test_constrained_and_penalized_forms_agree(penalty):
    t = equivalent_bound(X, y, penalty, 0.2, standardize=True)
    penalized = jaxreg.fit(X, y, 0.2 * penalty, standardize=True)
    bounded = jaxreg.fit(X, y, jaxreg.constrained(penalty, t), standardize=True)
    assert_allclose(t, penalty(penalized.coef * X.std(axis=0)))
    assert_allclose(bounded.coef, penalized.coef, atol=1e-6)
    assert_allclose(equivalent_lam(X, y, penalty, t, standardize=True), 0.2, atol=1e-6)


@pytest.mark.parametrize(("t", "lam"), [(0, 3), (3.5, 0.5), (1e9, 0)])
def test_lasso_bounds_from_zero_to_slack(t, lam):
    fit = jaxreg.fit(H, Y, jaxreg.constrained(jaxreg.lasso(1.0), t))
    assert_allclose(fit.coef, jaxreg.lasso(lam).prox(LEAST_SQUARES), atol=1e-8)
    assert_allclose(equivalent_lam(H, Y, jaxreg.lasso(1.0), t), lam, atol=1e-8)


def test_derivative_in_the_bound(x64):
    def coef(t):
        return jaxreg.fit(H, Y, jaxreg.constrained(jaxreg.lasso(1.0), t)).coef

    assert_allclose(jax.jit(jax.jacrev(coef))(3.5), [0.5, -0.5, 0], atol=1e-8)


def test_adaptive_lasso_on_orthonormal_columns():
    fit = jaxreg.fit(H, Y, jaxreg.adaptive_lasso(0.9, gamma=2, pilot=jaxreg.ridge(0.0)))
    assert_allclose(fit.coef, [2.9, -1.1, 0], atol=1e-8)
    fit = jaxreg.fit(H, Y, jaxreg.adaptive_lasso(0.0, pilot=jaxreg.lasso(0.5)))
    assert_allclose(fit.coef, [3, -1.5, 0], atol=1e-8)
    with pytest.raises(TypeError, match="takes its weights from a fit"):
        jaxreg.adaptive_lasso(0.1).prox(LEAST_SQUARES)


def test_adaptive_weights_never_see_held_out_rows():
    X, y = correlated(45, WIDE)
    folds = np.arange(45) % 3
    cv = jaxreg.cross_validate(X, y, jaxreg.adaptive_lasso, [0.1, 0.02], cv=folds)
    for fold in range(3):
        rows, target = X[folds != fold], y[folds != fold]
        pilot = jaxreg.fit(rows, target, jaxreg.ridge(WIDE / 30, rows.var(axis=0)))
        fit = jaxreg.fit(rows, target, jaxreg.lasso(0.02, 1 / abs(pilot.coef)))
        errors = (y - fit.predict(X))[folds == fold]
        assert_allclose(cv.scores[fold, 1], (errors**2).mean(), rtol=1e-4)


def test_derivatives_flow_through_the_pilot(x64):
    def score(strength):
        return jaxreg.cv_score(
            X, y, jaxreg.adaptive_lasso(0.05, pilot=jaxreg.ridge(strength)), cv=2
        )

    expected = (score(0.3 + 1e-5) - score(0.3 - 1e-5)) / 2e-5
    assert_allclose(jax.jit(jax.grad(score))(0.3), expected, rtol=1e-5)


def _distance(coef, centre):
    return abs(coef - centre).sum()


def _towards(v, step, centre):
    return v - jnp.clip(v - centre, -step, step)


def test_users_penalty_fits_without_recompiling():
    traces = []

    def prox(v, step, centre):
        traces.append(v)
        return _towards(v, step, centre)

    near = jaxreg.custom_penalty(_distance, prox, separable=True)
    path = jaxreg.path(H, Y, lambda lam: near(lam, centre=[1, 1, 1]), [1.0, 0.5])
    assert_allclose(path.coef, [[2, -0.5, 1], [2.5, -1, 0.75]], atol=1e-6)
    traces.clear()
    path = jaxreg.path(H, Y, lambda lam: near(lam, centre=[3, 0, 0]), [2.0, 0.1])
    assert_allclose(path.coef, [[3, 0, 0], [3, -1.4, 0.15]], atol=1e-6)
    assert not traces


def test_users_smooth_penalty_joins_a_sum_and_is_differentiable(x64):
    pulled = jaxreg.custom_penalty(lambda coef, centre: ((coef - centre) ** 2).sum() / 2)

    def coef(centre):
        return jaxreg.fit(H, Y, pulled(1.0, centre=centre) + jaxreg.lasso(0.5)).coef

    value, slope = jax.jit(lambda centre: jax.jvp(coef, (centre,), (1.0,)))(0.1)
    assert_allclose(value, [1.3, -0.45, 0], atol=1e-7)
    assert_allclose(slope, [0.5, 0.5, 0], atol=1e-7)
    with pytest.raises(ValueError, match="was given no prox"):
        pulled(1.0, centre=0.0).prox(LEAST_SQUARES)


def test_users_mistakes_are_named():
    with pytest.raises(ValueError, match="value must return one number"):
        jaxreg.custom_penalty(jnp.abs)(1.0)(LEAST_SQUARES)
    with pytest.raises(ValueError, match="prox must return shape"):
        jaxreg.custom_penalty(jnp.sum, lambda v, step: v[:1])(1.0).prox(LEAST_SQUARES)
    with pytest.raises(TypeError, match="centre must be numbers"):
        jaxreg.custom_penalty(_distance, _towards)(1.0, centre="zero")


def test_lq_leaves_the_saddle_where_every_class_uses_a_feature(boston):
    X, y = boston
    options = {"loss": "multinomial", "standardize": True, "n_lams": 20}
    path = jaxreg.path(X, np.digitize(y, [18, 25]), lambda lam: jaxreg.lq(lam, 0.5), **options)
    assert path.converged.all() and (path.coef == 0).any(axis=2).all()
