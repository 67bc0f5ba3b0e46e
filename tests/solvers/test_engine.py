"""The CPU engine's own machinery: the tableau, its ways out, and cancellation."""

import threading
import time
from concurrent.futures import CancelledError

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg import threads
from jaxreg.solvers import WorkingSet, engine
from jaxreg.solvers.lasso_path import homotopy
from jaxreg.solvers.quadratic import pivoting
from jaxreg.solvers.quadratic.tableau import Tableau


def regression(n, p, kind="factor", seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + rng.standard_normal((n, 1))
    if kind == "duplicates":
        X[:, p // 2 :] = X[:, rng.integers(p // 2, size=p - p // 2)]
    if kind == "units":
        X *= 10 ** rng.uniform(-1, 1, p)
    return X, X[:, : p // 3] @ rng.standard_normal(p // 3) + 3 * rng.standard_normal(n)


def violation(X, y, fits, l1_ratio, weights=1.0):
    """The worst failure of the optimality conditions, in the units of X and y."""
    lams = fits.lams[:, None]
    residual = y - fits.coef @ X.T - fits.intercept[:, None]
    pull = residual @ X / len(X) - lams * (1 - l1_ratio) * weights * fits.coef
    threshold = lams * l1_ratio * weights
    off = np.maximum(abs(pull) - threshold, 0)
    error = np.where(fits.coef == 0, off, abs(pull - threshold * np.sign(fits.coef)))
    return (error / X.std(axis=0)).max() / y.std()


def net(l1_ratio, weights=None):
    return lambda lam: jaxreg.elastic_net(lam, l1_ratio, weights)


def test_a_tableau_follows_sweeps_and_new_features():
    rng = np.random.default_rng(0)
    columns = rng.standard_normal((2, 22, 40))
    gram = columns[:, :18] @ columns[:, :18].mT
    tableau, ridge = Tableau(gram, 22, single=False), np.full((2, 1, 20), 0.5)
    tableau.sweep(np.tile(np.arange(18) < 12, (2, 1, 1)), ridge[..., :18])
    columns[:, 17] = columns[:, 21]
    tableau.replace(np.tile([17, 18, 19], (2, 1)), columns[:, 17:20] @ columns[:, :20].mT)
    tableau.sweep(rng.random((2, 1, 20)) < 0.5, ridge)

    active, goal = rng.random((2, 4, 20)) < 0.5, rng.standard_normal((2, 4, 20))
    step = tableau.newton(ridge.repeat(4, axis=1), damping=0.0)
    move, fall = np.empty((2, *goal.shape))
    step(active, goal.copy(), np.ones(1, bool), move, fall)
    hessian = columns[:, :20] @ columns[:, :20].mT + 0.5 * np.eye(20)
    assert_allclose(fall, move @ hessian, atol=1e-10)
    assert_allclose(np.where(active, fall, move), goal, atol=1e-10)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("kind", ["factor", "duplicates", "units"])
@pytest.mark.parametrize("shape", [(80, 20), (300, 130), (40, 90), (60, 400), (320, 700)])
def test_pivoting_alone_solves_a_path(shape, kind, l1_ratio):
    X, y = regression(*shape, kind)
    fits = jaxreg.path(X, y, net(l1_ratio), min_ratio=3e-3)
    assert violation(X, y, fits, l1_ratio) < 1e-6
    assert "WorkingSet" not in fits.solver


@pytest.mark.parametrize("shape", [(80, 20), (300, 200), (60, 400)])
def test_uneven_and_zero_weights_on_a_coarse_grid(shape):
    X, y = regression(*shape)
    weights = np.random.default_rng(1).uniform(0.2, 5, shape[1]) * (np.arange(shape[1]) > 2)
    for l1_ratio in (1.0, 0.7):
        fits = jaxreg.path(X, y, net(l1_ratio, weights), [3.0, 0.5, 0.5, 0.01])
        assert violation(X, y, fits, l1_ratio, weights) < 1e-6


def test_working_sets_take_over_from_a_support_far_wider_than_the_rows():
    X, y = regression(30, 1500)
    fits = jaxreg.path(X, y, net(0.01), n_lams=30, min_ratio=1e-3)
    assert fits[0].solver == ("BlockPivoting",)
    assert "WorkingSet" in fits[-1].solver
    assert violation(X, y, fits, 0.01) < 1e-6


@pytest.mark.filterwarnings("ignore::jaxreg.GridEdgeWarning")
@pytest.mark.parametrize(
    ("module", "limit", "value", "shape"),
    [
        (homotopy, "_ROOM", 0, (80, 300)),
        (pivoting, "_MAX_ITER", 3, (80, 300)),
        (engine, "_GRAM_ENTRIES", 0, (100, 60)),
    ],
)
def test_each_way_out_gives_the_scores_of_working_sets(module, limit, value, shape, monkeypatch):
    X, y = regression(*shape)
    options = {"n_lams": 30, "cv": 7, "tol": 1e-9}
    expected = jaxreg.cross_validate(X, y, jaxreg.lasso, solver=WorkingSet(), **options)
    monkeypatch.setattr(module, limit, value)
    found = jaxreg.cross_validate(X, y, jaxreg.lasso, **options)
    assert found.converged
    assert_allclose(found.scores, expected.scores, rtol=1e-4)


def test_an_interrupt_stops_the_other_workers():
    started, stopped = threading.Event(), []

    def work(job):
        if job == 0:
            started.wait()
            raise KeyboardInterrupt
        started.set()
        try:
            for _ in range(10_000):
                threads.checkpoint()
                time.sleep(0.001)
        except CancelledError:
            stopped.append(job)

    with pytest.raises(KeyboardInterrupt):
        threads.run(work, [0, 1], 2)
    assert stopped == [1]


def test_wide_responses_get_the_fits_that_they_would_alone():
    X, y = regression(40, 200)
    Y, lams = np.column_stack([y, np.full(40, 2.0), 5 * X[:, -1] - X[:, -2]]), [2.0, 0.5, 0.1]
    together = jaxreg.path(X, Y, jaxreg.elastic_net, lams)
    assert together.converged.all()
    assert together.gap.max() <= 1e-6
    for response, column in enumerate(Y.T):
        alone = jaxreg.path(X, column, jaxreg.elastic_net, lams, solver="fista")
        assert_allclose(together.coef[..., response], alone.coef, atol=1e-3)
        assert_allclose(together.intercept[:, response], alone.intercept, atol=1e-3)


@pytest.mark.parametrize("shape", [(200, 40), (60, 100)])
def test_groups_converge_when_their_columns_differ_greatly_in_scale(shape):
    X, y = regression(*shape)
    X *= 10 ** np.random.default_rng(1).uniform(-3, 3, shape[1])
    groups = np.arange(shape[1]) // 5
    fits = jaxreg.path(X, y, lambda lam: jaxreg.group_lasso(lam, groups), n_lams=12)
    assert fits.converged.all()
    pull = (y - fits.coef @ X.T - fits.intercept[:, None]) @ X / len(X)
    pressure = np.linalg.norm(pull.reshape(12, -1, 5), axis=2) / (fits.lams[:, None] * 5**0.5)
    assert pressure.max() < 1 + 1e-3
    assert_allclose(pressure[fits.coef.reshape(12, -1, 5).any(axis=2)], 1, atol=1e-3)


@pytest.mark.parametrize("scale", [1e-60, 1e-25, 1e25, 1e60])
def test_screening_is_safe_outside_the_range_of_float32(scale):
    X, y = regression(60, 400)
    fits = jaxreg.path(X * scale, y, jaxreg.lasso)
    assert violation(X * scale, y, fits, 1.0) < 1e-6
