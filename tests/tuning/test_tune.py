import pickle

import jax
import numpy as np
import optax
import pytest
from problems import correlated

import jaxreg

X, y = correlated(60, 24)
BLOCKS = np.arange(24) // 6


def by_block(lams):
    return jaxreg.lasso(1.0, lams[BLOCKS])


def two_strengths(params):
    return jaxreg.lasso(params["l1"]) + jaxreg.ridge(params["l2"])


@pytest.fixture(scope="module")
def grid_minimum():
    return jaxreg.cross_validate(X, y, jaxreg.lasso, cv=5).mean.min()


@pytest.mark.parametrize("init", [1e-7, 0.1, 1e6])
def test_any_start_reaches_the_minimum_of_a_fine_grid(init, grid_minimum):
    tuned = jaxreg.tune(X, y, jaxreg.lasso, init)
    assert tuned.loss <= grid_minimum * 1.001
    assert tuned.loss == pytest.approx(jaxreg.cv_score(X, y, jaxreg.lasso(tuned.params)))
    np.testing.assert_allclose(tuned.best.coef, jaxreg.fit(X, y, jaxreg.lasso(tuned.params)).coef)


def test_bounds_history_and_pickling():
    init, bounds = {"l1": 0.01, "l2": 1.0}, ({"l1": None, "l2": 0.2}, {"l1": 0.02, "l2": None})
    tuned = pickle.loads(pickle.dumps(jaxreg.tune(X, y, two_strengths, init, bounds=bounds)))
    history = tuned.history
    assert tuned.params["l2"] == pytest.approx(0.2) and tuned.params["l2"].dtype == np.float64
    assert history.params["l1"].max() <= 0.02 and history.params["l2"].min() >= 0.2
    assert history.loss[0] == pytest.approx(jaxreg.cv_score(X, y, two_strengths(init)))
    assert history.loss.shape == history.params["l1"].shape
    assert "CV mse" in repr(tuned)


def test_a_value_that_the_penalty_refuses_is_avoided(grid_minimum):
    tuned = jaxreg.tune(X, y, lambda p: jaxreg.elastic_net(*p), (100.0, 0.9))
    assert tuned.params[1] <= 1 and tuned.loss < 1.02 * grid_minimum


def test_optax_optimizers_descend_and_a_wild_one_does_no_harm():
    start = jaxreg.tune(X, y, by_block, np.ones(4), shrinkage=1.0).loss
    for optimizer, limit in [(optax.adam(0.2), 0.99), (optax.sgd(1e4), 1.01)]:
        tuned = jaxreg.tune(X, y, by_block, np.ones(4), shrinkage=0, optimizer=optimizer, steps=12)
        assert tuned.loss < limit * start


def test_an_optimizer_with_a_line_search():
    tuned = jaxreg.tune(X, y, jaxreg.ridge, 1.0, optimizer=optax.lbfgs(), steps=6)
    assert tuned.loss <= jaxreg.cross_validate(X, y, jaxreg.ridge, cv=5).mean.min() + 1e-6


def test_blocks_that_differ_keep_their_strengths_and_predict_better():
    rng = np.random.default_rng(0)
    X, coef = rng.standard_normal((60, 24)), np.where(BLOCKS == 0, 1.0, 0.0)
    y = X @ coef + rng.standard_normal(60)

    def error(**options):
        tuned = jaxreg.tune(X, y, lambda w: jaxreg.ridge(1.0, w[BLOCKS]), np.ones(4), **options)
        return ((X @ (tuned.best.coef - coef)) ** 2).mean()

    assert error() < 0.7 * error(shrinkage=1.0)


def test_per_feature_weights_do_not_overfit_by_default():
    def tuned(**options):
        return jaxreg.tune(X, y, lambda w: jaxreg.lasso(1.0, w), np.ones(24), **options)

    safe, free = tuned(), tuned(shrinkage=0)
    assert free.loss < 0.95 * safe.loss
    assert np.log(safe.params).std() < 0.3 * np.log(free.params).std()


@pytest.mark.parametrize("n", [60, 15])
def test_leave_one_out_is_exact_for_ridge(n):
    tuned = jaxreg.tune(X[:n], y[:n], jaxreg.ridge, 1.0, criterion="loo")
    refits = [
        jaxreg.cv_score(X[:n], y[:n], jaxreg.ridge(tuned.params * factor), cv=n)
        for factor in (0.9, 1, 1.1)
    ]
    assert tuned.loss == pytest.approx(refits[1], rel=1e-5)
    assert np.argmin(refits) == 1


@pytest.mark.parametrize(("loss", "y"), [("squared", y), ("logistic", y > 0)], ids=["mse", "logit"])
def test_approximate_leave_one_out_is_near_the_refitted_one(loss, y):
    tuned = jaxreg.tune(X, y, jaxreg.lasso, 1.0, criterion="loo", loss=loss)
    exact = jaxreg.cross_validate(X, y, jaxreg.lasso, cv=60, loss=loss, n_lams=15, min_ratio=0.005)
    refitted = jaxreg.cv_score(X, y, jaxreg.lasso(tuned.params), cv=60, loss=loss)
    assert tuned.loss == pytest.approx(refitted, rel=0.12)
    assert refitted < 1.1 * exact.mean.min()


def test_sure_matches_the_formula_for_ridge():
    tuned = jaxreg.tune(X, y, jaxreg.ridge, 1.0, criterion="sure", noise_variance=1.5)
    values = np.linalg.eigvalsh(np.cov(X.T, ddof=0))
    freedom = 1 + (values / (values + tuned.params)).sum()
    assert tuned.loss == pytest.approx(((tuned.predict(X) - y) ** 2).mean() + 3 * freedom / 60)


def test_a_validation_set_equals_the_same_criterion_as_a_function():
    def error(fit):
        return ((fit.predict(X[40:]) - y[40:]) ** 2).mean()

    split = jaxreg.tune(X, y, jaxreg.ridge, 1.0, cv=[(np.arange(40), np.arange(40, 60))])
    own = jaxreg.tune(X[:40], y[:40], jaxreg.ridge, 1.0, criterion=error)
    assert own.params == pytest.approx(split.params, rel=1e-3)


def test_the_outer_score_equals_tuning_each_training_set_alone():
    labels = np.arange(60) % 2
    tuned = jaxreg.tune(X, y, jaxreg.ridge, 1.0, outer_cv=labels)
    errors = [
        jaxreg.tune(X[~test], y[~test], jaxreg.ridge, 1.0).predict(X[test]) - y[test]
        for test in (labels == 0, labels == 1)
    ]
    assert tuned.outer_score == pytest.approx(np.mean(np.square(errors)), rel=1e-4)


def test_shared_keywords_and_float32():
    options = {"loss": "logistic", "standardize": True, "sample_weight": 1 + np.arange(60) % 3}
    X32 = X.astype(np.float32)
    tuned = jaxreg.tune(X32, y > 0, jaxreg.lasso, 1.0, **options)
    assert tuned.best.coef.dtype == tuned.params.dtype == np.float32
    assert (
        tuned.loss
        < 1.005
        * jaxreg.cross_validate(X, y > 0, jaxreg.lasso, cv=5, min_ratio=0.01, **options).mean.min()
    )


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"init": 0.0}, ValueError, "init must be positive"),
        ({"init": {}}, ValueError, "init"),
        ({"bounds": (2, 3)}, ValueError, "within bounds"),
        ({"bounds": ({"a": 1}, 3)}, ValueError, "bounds"),
        ({"make_penalty": jaxreg.lasso(1.0)}, TypeError, "make_penalty"),
        ({"make_penalty": lambda lam: lam}, TypeError, "make_penalty"),
        ({"criterion": "aic"}, ValueError, "criterion"),
        ({"criterion": "sure"}, ValueError, "noise_variance"),
        (
            {"criterion": "loo", "make_penalty": lambda lam: jaxreg.group_lasso(lam, BLOCKS)},
            ValueError,
            "use 'cv'",
        ),
        ({"shrinkage": 2}, ValueError, "shrinkage"),
        ({"optimizer": "adam"}, TypeError, "optimizer"),
        ({"steps": 0}, ValueError, "steps"),
    ],
)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        jaxreg.tune(X, y, **{"make_penalty": jaxreg.lasso, "init": 1.0, **change})


def test_points_that_do_not_converge_are_reported():
    with pytest.warns(jaxreg.ConvergenceWarning, match="tune skipped"):
        tuned = jaxreg.tune(X, y, jaxreg.elastic_net, 0.01, max_iter=1, tol=1e-14)
    assert np.isinf(tuned.history.loss).any()


def test_refuses_to_be_traced():
    with pytest.raises(TypeError, match="cv_score"):
        jax.jit(lambda y: jaxreg.tune(X, y, jaxreg.lasso, 1.0))(y)
