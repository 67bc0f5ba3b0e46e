"""Default grids run from the null fit to a nearly unpenalized one, for any family."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import CONVEX, GROUPS, NONCONVEX, WEIGHTS, P
from numpy.testing import assert_allclose
from problems import H, Y, correlated

import jaxreg

X, y = correlated(40, P, n_signals=3, seed=3)
UNPENALIZED = np.linalg.lstsq(X - X.mean(axis=0), y)[0]

SPARSE = {
    **{name: CONVEX[name][0] for name in ("weighted lasso", "group", "slope", "tv", "nuclear")},
    **{name: entry[0] for name, entry in NONCONVEX.items()},
    "elastic net": jaxreg.elastic_net,
    "sparse group": lambda lam: jaxreg.sparse_group_lasso(lam, GROUPS),
    "free group": lambda lam: jaxreg.group_lasso(lam, GROUPS, weights={"a": 0}),
    "fused": jaxreg.fused_lasso,
    "adaptive": jaxreg.adaptive_lasso,
    "squared lam": lambda lam: jaxreg.lasso(lam**2),
    "nonnegative": lambda lam: jaxreg.lasso(lam, WEIGHTS) + jaxreg.nonnegative(),
    "box without zero": lambda lam: jaxreg.lasso(lam) + jaxreg.box(0.1, 5),
    "fixed ridge": lambda lam: jaxreg.lasso(lam, WEIGHTS) + jaxreg.ridge(0.1),
    "overlapping": lambda lam: CONVEX["group"][0](lam) + CONVEX["overlapping"][0](lam),
}
SMOOTH = {
    **{name: CONVEX[name][0] for name in ("ridge", "weighted ridge", "lq 1.5", "quadratic")},
    "lq 3": lambda lam: jaxreg.lq(lam, 3),
    "ridge in a box": lambda lam: jaxreg.ridge(lam) + jaxreg.box(-2, 2),
}


def l1_ball(t):
    return jaxreg.constrained(jaxreg.lasso(1.0), t)


@pytest.mark.parametrize("name", SPARSE)
def test_grid_starts_where_the_null_fit_ends(name):
    family = SPARSE[name]
    path = jaxreg.path(X, y, family, n_lams=6)
    null, below = (jaxreg.fit(X, y, family(c * path.lams[0])).coef for c in (10, 0.98))
    assert_allclose(path.coef[0], null, atol=1e-5)
    assert (path.coef[0] == 0).tolist() == (null == 0).tolist()
    assert abs(below - null).max() > 1e-4
    assert_allclose(path.coef[-1], jaxreg.fit(X, y, family(0.0)).coef, atol=0.01)


@pytest.mark.parametrize("name", SMOOTH)
def test_grid_without_a_lam_max_spans_the_fit(name):
    family = SMOOTH[name]
    path = jaxreg.path(X, y, family, n_lams=6)
    null = jaxreg.fit(X, y, family(1e3 * path.lams[0])).coef
    assert 1e-5 < abs(path.coef[0] - null).max() < 0.01
    assert 1e-8 < abs(path.coef[-1] - UNPENALIZED).max() < 0.01


@pytest.mark.parametrize(
    ("family", "lam_max"),
    [
        (lambda lam: jaxreg.group_lasso(lam, [0, 0, 1]), np.sqrt(11.25 / 2)),
        (lambda lam: jaxreg.slope(lam, [1.0, 0.25, 0.25]), 4.5 / 1.25),
        (jaxreg.total_variation, 3 - 1.75 / 3),
        (lambda lam: jaxreg.lq(lam, 0), 4.5),
        (lambda lam: jaxreg.lasso(lam) + jaxreg.box(upper=0), 1.5),
    ],
)
def test_lam_max_has_its_closed_form(family, lam_max):
    assert_allclose(jaxreg.path(H, Y, family, n_lams=1).lams, [lam_max], rtol=1e-7)


@pytest.mark.parametrize("family", [jaxreg.fused_lasso, jaxreg.mcp, jaxreg.ridge, l1_ball])
def test_constant_response_gives_a_finite_grid(family):
    path = jaxreg.path(H, np.full(8, 4.2), family, n_lams=3)
    assert np.isfinite(path.lams).all()
    assert path.converged.all()
    assert not path.coef.any()


@pytest.mark.parametrize("family", [jaxreg.total_variation, SMOOTH["quadratic"], l1_ball])
@pytest.mark.slow
def test_grid_is_the_same_under_jit(family, x64):
    traced = jax.jit(lambda y: jaxreg.path(X, y, family, n_lams=4))(y)
    eager = jaxreg.path(X, y, family, n_lams=4)
    assert_allclose(traced.lams, eager.lams, rtol=1e-5)
    assert_allclose(traced.coef, eager.coef, atol=1e-4)


def test_users_smooth_penalty_gets_a_grid():
    family = jaxreg.custom_penalty(lambda coef: jnp.cosh(coef).sum())
    path = jaxreg.path(X, y, family, n_lams=4)
    assert 1e-5 < abs(path.coef[0]).max() < 0.01
    assert_allclose(path.coef[-1], UNPENALIZED, atol=0.01)


@pytest.mark.parametrize(
    ("family", "size"), [(l1_ball, np.sum), (lambda t: jaxreg.box(-t, t), np.max)]
)
def test_bounds_rise_to_the_unconstrained_fit(family, size):
    path = jaxreg.path(X, y, family, n_lams=5)
    assert (np.diff(path.lams) > 0).all()
    assert_allclose(size(abs(path.coef), axis=1), path.lams, rtol=1e-6)
    assert_allclose(path.coef[-1], UNPENALIZED, atol=0.01)


def test_cross_validation_takes_a_small_bound_for_a_strong_penalty():
    X, y = correlated(60, 20, n_signals=3)
    bounds = np.linspace(6, 0.5, 12)
    cv = jaxreg.cross_validate(X, y, l1_ball, bounds, cv=3)
    assert_allclose(cv.lams, bounds)
    best = cv.mean.argmin()
    assert cv.lam_1se == bounds[cv.mean <= cv.mean[best] + cv.se[best]].min() < cv.lam_min
    with pytest.warns(jaxreg.GridEdgeWarning, match="is the largest"):
        jaxreg.cross_validate(X, y, l1_ball, [0.1, 0.2], cv=3)


def test_a_fixed_constraint_keeps_the_usual_direction():
    path = jaxreg.path(H, Y, lambda lam: jaxreg.lasso(lam) + l1_ball(2.0), n_lams=3)
    assert_allclose(path.lams[0], 3, rtol=0.01)
    assert_allclose(path.coef[-1], [1.75, -0.25, 0], atol=1e-6)
