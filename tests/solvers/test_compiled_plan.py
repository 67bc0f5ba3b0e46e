"""FISTA's queue, which solves large problems on an accelerator. Here it is given small ones."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import correlated, seeds
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit

import jaxreg as jr
from jaxreg.devices import Placement
from jaxreg.solvers.first_order import driver, sizes

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.GridEdgeWarning")

WIDE, TALL = correlated(50, 70), correlated(150, 10)
GRID = {"grid": {"l1_ratio": [0.0, 0.5, 1.0]}, "cv": 3, "n_lams": 20}


def assert_same_choice(X, y, family, **options):
    cv, expected = (jr.cross_validate(X, y, family, solver=s, **options) for s in ("fista", "auto"))
    assert cv.converged and cv.best_params == expected.best_params
    assert_allclose(cv.lams, expected.lams, rtol=1e-9)
    assert_allclose(cv.scores, expected.scores, rtol=3e-4)
    assert_allclose(cv.best.coef, expected.best.coef, atol=1e-6)
    assert_allclose(cv.best_1se.intercept, expected.best_1se.intercept, atol=1e-6)
    return cv


@pytest.fixture(autouse=True)
def nothing_is_small(monkeypatch):
    monkeypatch.setattr(jr.solvers.auto, "is_small", lambda problem, penalty: False)


@pytest.fixture
def rounds(monkeypatch):
    """The number of slots in each round that is run."""
    widths, run = [], driver._run

    def spy(task, queue, *rest):
        before = int(queue.rounds)
        queue, report = run(task, queue, *rest)
        widths.extend([queue.slots.place.size] * (int(queue.rounds) - before))
        return queue, report

    monkeypatch.setattr(driver, "_run", spy)
    return widths


@pytest.mark.parametrize("data", [WIDE, TALL], ids=["wide", "tall"])
@pytest.mark.gpu
def test_a_grid_gives_the_answers_of_the_cpu_engine(data):
    assert_same_choice(*data, jr.elastic_net, **GRID)


@pytest.mark.parametrize(
    "options",
    [
        {"cv": TimeSeriesSplit(3), "standardize": True},
        {"cv": ShuffleSplit(3, test_size=0.5, random_state=0), "sample_weight": np.arange(150) % 4},
        {"fit_intercept": False, "offset": np.linspace(0, 1, 150)},
        {"score": mean_absolute_error},
    ],
    ids=["time series", "overlapping folds", "no intercept", "a NumPy score"],
)
@pytest.mark.slow
def test_grams_suit_any_folds_and_options(options):
    X, y = TALL
    assert_same_choice(X + 2, y, jr.elastic_net, **(GRID | options))


def test_nonconvex_paths_stay_on_the_branch_of_the_cpu_engine():
    assert_same_choice(*TALL, jr.mcp, grid={"gamma": [6.0, 9.0]}, cv=3, n_lams=20)


@pytest.mark.slow
def test_grid_points_may_differ_in_kind():
    def family(lam, free):
        return jr.lasso(lam, weights=np.arange(10) >= free) if free else jr.ridge(lam)

    cv = assert_same_choice(*TALL, family, grid={"free": [0, 1, 2]}, cv=3, n_lams=8)
    assert (cv.gap <= 1e-6).all()


def test_slots_are_refilled_and_the_last_slow_fits_get_few(rounds, monkeypatch):
    X, y = correlated(120, 400, correlation=0.9)
    monkeypatch.setitem(sizes.SATURATIONS, "cpu", sizes.Saturation(flops=1e6, lanes=48))
    monkeypatch.setitem(sizes.SATURATIONS, "accelerator", sizes.SATURATIONS["cpu"])
    lams = np.append(np.geomspace(2, 0.3, 59), 0.003)
    cv = jr.cross_validate(X, y, jr.lasso, lams, cv=2, solver="fista")
    assert cv.converged and cv.n_iter[-1] > 10 * np.median(cv.n_iter)
    assert 10 * sum(rounds) < 60 * cv.n_iter.max() / 5  # all fits running until the slowest ends
    assert sum(rounds) < max(rounds) * len(rounds) / 3  # all slots doing so


def test_batches_follow_the_free_memory(rounds, monkeypatch):
    monkeypatch.setattr(Placement, "free_bytes", 300_000)
    assert_same_choice(*WIDE, jr.elastic_net, **GRID)
    assert max(rounds) <= 2 * 4


def test_a_job_that_cannot_fit_is_refused_before_any_iteration(rounds, monkeypatch):
    monkeypatch.setattr(Placement, "free_bytes", 100_000)
    with pytest.raises(MemoryError, match=r"4 folds x 20 lambdas .* take about .* GB.*float32"):
        jr.cross_validate(*WIDE, jr.elastic_net, solver="fista", **GRID)
    with pytest.raises(MemoryError, match=r"X of shape \(500, 70\) would take about 0.00028 GB"):
        jr.fit(*correlated(500, 70), jr.lasso(0.1), solver="fista")
    assert not rounds


@pytest.mark.parametrize("shape", [(50, 70), (150, 10)])
@pytest.mark.parametrize("seed", seeds(3))
@pytest.mark.slow
def test_float32_chooses_the_lambda_of_float64(shape, seed):
    X, y = correlated(*shape, seed=seed)
    X = ((X + 30) * np.geomspace(1e-2, 1e2, shape[1])).astype(np.float32)
    options = {"cv": 3, "n_lams": 50, "standardize": True}
    narrow = jr.cross_validate(X, y, jr.lasso, solver="fista", **options)
    wide = jr.cross_validate(X.astype(float), y, jr.lasso, **options)
    assert narrow.converged and narrow.mean.dtype == np.float32
    assert not narrow.path.coef[0].any()
    # Only a tie within float32's resolution may go the other way.
    assert wide.mean[int(narrow.mean.argmin())] <= wide.mean.min() * (1 + 1e-6)


@pytest.mark.slow
def test_float32_converges_where_a_prox_couples_columns_of_unequal_scale():
    X, y = TALL
    X = (X * np.geomspace(0.1, 10, 10)).astype(np.float32)
    path = jr.path(X, y, jr.fused_lasso, n_lams=8, solver="fista")
    assert path.converged.all() and path.coef.dtype == np.float32
    assert_allclose(path.coef, jr.path(X, y, jr.fused_lasso, n_lams=8).coef, atol=1e-3)


PENALTIES = {
    "elastic net": lambda lam: jr.elastic_net(lam, weights=np.arange(10) > 0),
    "split sum": lambda lam: jr.quadratic(lam, np.eye(10) + 1) + jr.slope(lam, np.ones(10)),
    "nuclear": jr.nuclear,
    "overlapping": lambda lam: sum(jr.group_lasso(lam, np.arange(10) // k) for k in (2, 3)),
}


@pytest.mark.parametrize(
    ("loss", "name"),
    [
        ("squared", "nuclear"),
        ("multinomial", "elastic net"),
        ("cox", "split sum"),
        ("poisson", "overlapping"),
    ],
)
def test_every_product_is_in_full_precision_and_nothing_calls_the_host(loss, name):
    X, y = TALL
    counts = np.digitize(y, [-1, 1])
    y = {"squared": np.c_[y, -y], "cox": np.c_[np.exp(y), counts > 0]}.get(loss, counts)

    def score(lam, X):
        return jr.cv_score(X, y, PENALTIES[name](lam), loss=loss, cv=2, solver="fista")

    text = jax.jit(jax.grad(score, (0, 1))).lower(0.1, jnp.asarray(X, "float32")).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert len(products) > 10
    assert [line for line in products if "HIGHEST, HIGHEST" not in line] == []
    assert "callback" not in text


@pytest.mark.gpu
def test_bad_traced_input_is_never_called_converged():
    X, y = TALL

    @jax.jit
    def fit(w, lam):
        return jr.fit(X, y, jr.ridge(lam), sample_weight=w, solver="fista")

    ones = np.ones(150)
    assert fit(ones, 0.01).converged
    for bad in (fit(ones, -0.01), fit(ones - 2 * np.eye(150)[0], 0.01)):
        assert not bad.converged and bad.n_iter == 0
