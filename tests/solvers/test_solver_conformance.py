"""Every solver and inner method, forced in turn over what it supports; and what `auto` picks."""

import functools
import pickle

import cvxpy as cp
import jax
import numpy as np
import pytest
import scipy.sparse
from catalogue import CONVEX, P, least_squares, minimizer
from new_penalty import Berhu
from new_solver import Greedy
from numpy.testing import assert_allclose
from problems import correlated
from sklearn.base import clone

import jaxreg as jr
from jaxreg.estimators import PenalizedRegressor
from jaxreg.solvers import (
    FISTA,
    ISTA,
    BlockPivoting,
    ProxNewton,
    SemismoothNewton,
    Spectral,
    WorkingSet,
    auto,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore::jaxreg.GridEdgeWarning", "ignore:Solution may be inaccurate"
)

X, y = correlated(40, P)
LABELS = 1.0 * (y + np.sin(np.arange(40)) > np.median(y))
LAMS = [0.2, 0.05]

# name: the loss, and the penalty's terms in the catalogue
CASES = {
    "ridge": ("squared", ["ridge"]),
    "net": ("squared", ["weighted lasso", "ridge"]),
    "bounded": ("squared", ["lasso", "box"]),
    "group": ("squared", ["group"]),
    "split": ("squared", ["group", "overlapping"]),
    "logistic": ("logistic", ["lasso"]),
    "logistic group": ("logistic", ["group", "ridge"]),
}
SQUARED = ["ridge", "net", "bounded", "group", "split"]
SUPPORTED = {
    Spectral: ["ridge"],
    BlockPivoting: ["net"],
    WorkingSet: SQUARED,
    ProxNewton: ["logistic", "logistic group"],
    SemismoothNewton: list(CASES),
    FISTA: list(CASES),
    ISTA: list(CASES),
    Greedy: ["ridge", "net", "bounded"],
}
INNER = {
    auto.DouglasRachford: list(CASES),
    auto.ProximalGradient: list(CASES),
    auto.MultiscaleSplitting: ["group", "split"],
    auto.ActiveSet: ["ridge", "net", "bounded", "logistic"],
    auto.ProjectedCG: ["ridge", "net", "bounded", "logistic"],
    auto.Pivoting: ["net", "logistic"],
    auto.AugmentedLagrangian: list(CASES),
}


def solve(case, solver="auto"):
    loss, terms = CASES[case]

    def family(lam):
        return sum(CONVEX[term][0](lam) for term in terms)

    return jr.path(X, y if loss == "squared" else LABELS, family, LAMS, loss=loss, solver=solver)


@functools.cache
def expected(case):
    loss, terms = CASES[case]
    intercept = cp.Variable()

    def logistic(b):
        return cp.sum(cp.logistic(cp.multiply(1 - 2 * LABELS, X @ b + intercept))) / len(X)

    smooth = least_squares(X, y) if loss == "squared" else logistic
    return [minimizer(smooth, [CONVEX[term][1] for term in terms], lam)[0] for lam in LAMS]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("kind", SUPPORTED)
def test_a_solver_matches_cvxpy_or_refuses(kind, case):
    if case not in SUPPORTED[kind]:
        with pytest.raises(ValueError, match=rf"solver={kind.__name__}\(\) does not support"):
            solve(case, kind())
        return
    path = solve(case, kind())
    compact = {"ridge": "Cholesky"} | dict.fromkeys(["net", "bounded", "group"], "DouglasRachford")
    compact["split"] = "FISTA"
    assert path.solver[0] == (
        compact.get(case, "ProxNewton") if kind is SemismoothNewton else kind.__name__
    )
    assert_allclose(path.coef, expected(case), atol=2e-4)


@pytest.mark.parametrize(("method", "case"), [(m, case) for m in INNER for case in INNER[m]])
def test_an_inner_method_alone_matches_cvxpy(method, case, monkeypatch):
    def only(subproblem, tolerance):
        assert method.supports(subproblem.hessian, subproblem.penalty)
        return [method] * 8

    monkeypatch.setattr(auto, "inner_methods", only)
    path = solve(case, WorkingSet() if case in SQUARED else ProxNewton())
    assert path.solver[1:] == (method.__name__,)
    assert_allclose(path.coef, expected(case), atol=2e-4)


@pytest.mark.parametrize("kind", SUPPORTED)
@pytest.mark.slow
def test_a_solver_gives_the_folds_starts_and_derivatives_of_auto(kind, x64):
    loss, target = ("logistic", LABELS) if kind is ProxNewton else ("squared", y)
    family = jr.ridge if kind is Spectral else jr.elastic_net

    def results(solver):
        options = {"loss": loss, "solver": solver}
        cv = jr.cross_validate(X, target, family, LAMS, cv=3, **options)
        warm = jr.fit(X, target, family(0.1), init=cv.best, **options)
        slope = jax.grad(lambda lam: jr.cv_score(X, target, family(lam), cv=3, **options))(0.1)
        return np.r_[cv.scores.ravel(), warm.coef, slope]

    assert_allclose(results(kind()), results("auto"), rtol=1e-3, atol=1e-5)


def sparse():
    matrix = scipy.sparse.random(2000, 1500, 0.004, format="csc", random_state=0)
    return matrix, matrix @ (np.arange(1500) % 4 == 0) + 0.1 * np.sin(np.arange(2000))


def unequal():
    return X * np.geomspace(1, 1e5, P), y


def classes(n, p):
    X, y = correlated(n, p)
    return X, y + 3 * np.sin(np.arange(n)) > 0


def twice(lam):
    return jr.lasso(lam) + jr.lasso(lam)


smooth = jr.custom_penalty(lambda coef: (coef**4).sum())


@pytest.mark.parametrize(
    ("data", "family", "loss", "methods"),
    [
        (lambda: (X, y), jr.ridge, "squared", "Spectral"),
        (lambda: correlated(20, 90), jr.ridge, "squared", "Spectral"),
        (lambda: (X, y), jr.lasso, "squared", "BlockPivoting LARS"),
        (lambda: (X, y), twice, "squared", "BlockPivoting LARS"),
        (lambda: (X, y), jr.elastic_net, "squared", "BlockPivoting DouglasRachford"),
        (lambda: correlated(60, 400), jr.lasso, "squared", "BlockPivoting"),
        (lambda: correlated(60, 400), jr.group_lasso, "squared", "WorkingSet DouglasRachford"),
        (lambda: correlated(60, 30), jr.mcp, "squared", "WorkingSet DouglasRachford ActiveSet"),
        (sparse, jr.lasso, "squared", "WorkingSet ProjectedCG DouglasRachford"),
        (unequal, jr.total_variation, "squared", "WorkingSet MultiscaleSplitting"),
        (lambda: classes(100, 10), jr.lasso, "logistic", "ProxNewton Pivoting"),
        (lambda: classes(300, 220), jr.ridge, "logistic", "ProxNewton ProjectedCG"),
        (lambda: (X, y), Berhu, "squared", "WorkingSet DouglasRachford ActiveSet"),
        (lambda: (X, y), smooth, "squared", "FISTA"),
    ],
)
def test_the_methods_that_auto_picks(data, family, loss, methods):
    path = jr.path(*data(), family, n_lams=12, min_ratio=0.02, loss=loss)
    assert path.solver == tuple(methods.split())


def test_the_methods_are_known_after_jit_and_vmap_and_through_a_pickle():
    def fits(solver):
        return jax.jit(jax.vmap(lambda lam: jr.fit(X, y, jr.ridge(lam), solver=solver)))(np.ones(2))

    for solver, name in [("auto", "Cholesky"), ("ista", "ISTA"), (Greedy(), "Greedy")]:
        assert pickle.loads(pickle.dumps(fits(solver))).solver == (name,)


def test_a_specialist_that_stops_early_says_so():
    with pytest.warns(jr.ConvergenceWarning):
        wide = correlated(30, 1500)
        path = jr.path(*wide, lambda lam: jr.elastic_net(lam, 0.01), solver=BlockPivoting())
    assert path.converged[0] and not path.converged[-1]


def test_solver_objects_suit_estimators_and_minimize():
    model = clone(PenalizedRegressor(jr.lasso(0.1), solver=WorkingSet())).fit(X, y)
    assert b"working_set" not in (stored := pickle.dumps(model))
    assert pickle.loads(stored).model_.solver[0] == "WorkingSet"
    assert_allclose(jr.minimize(lambda x: (x - 3) ** 2, 0.0, jr.lasso(2.0), solver=ISTA()).x, 2)
    with pytest.raises(ValueError, match="ISTA or FISTA"):
        jr.minimize(lambda x: x**2, 1.0, solver=WorkingSet())


def test_what_is_not_a_solver_or_cannot_run_is_refused():
    with pytest.raises(ValueError, match=r"an object such as jaxreg.solvers.FISTA\(\)"):
        jr.fit(X, y, jr.lasso(0.1), solver=FISTA)
    with pytest.raises(ValueError, match="computes in NumPy"):
        jax.jit(lambda lam: jr.fit(X, y, Berhu(lam), solver=WorkingSet()))(0.1)
