import functools
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from problems import H, Y, correlated
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxreg
from jaxreg import estimators

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.GridEdgeWarning")

TIGHT = {"tol": 1e-12, "max_iter": 100_000}


@pytest.mark.parametrize(
    "estimator",
    [
        estimators.Ridge(),
        estimators.Lasso(),
        estimators.ElasticNet(),
        estimators.RidgeCV(),
        estimators.LassoCV(alphas=5, cv=3),
        estimators.ElasticNetCV(alphas=5, cv=3),
        estimators.PenalizedRegressor(),
        estimators.PenalizedRegressorCV(n_lams=5, cv=3),
        estimators.PenalizedClassifier(),
        estimators.PenalizedClassifierCV(n_lams=3, min_ratio=0.05, cv=3),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_checks(estimator):
    check_estimator(estimator)


@pytest.mark.parametrize(
    ("name", "intercept", "r2", "mse", "zeros"),
    [
        ("Ridge", 36.6635975, 0.7323336, 22.5962784, []),
        ("Lasso", 44.98933, 0.6745589, 27.4735963, ["indus", "chas", "nox"]),
        ("ElasticNet", 45.68637, 0.6797674, 27.0338952, ["chas", "nox"]),
    ],
)
def test_boston_at_default_settings(boston, name, intercept, r2, mse, zeros):
    X, y = boston
    model = getattr(estimators, name)().fit(X, y)
    found = [model.intercept_, model.score(X, y), np.mean((model.predict(X) - y) ** 2)]
    np.testing.assert_allclose(found, [intercept, r2, mse], atol=1e-4, rtol=0)
    assert list(model.feature_names_in_[model.coef_ == 0]) == zeros


@pytest.mark.parametrize(
    ("name", "params", "outputs"),
    [
        ("Ridge", {"alpha": 3.0, "solver": "cholesky"}, ()),
        ("Ridge", {"alpha": np.array([0.5, 30.0])}, (2,)),
        ("Ridge", {"positive": True, **TIGHT}, ()),
        ("Ridge", {}, (1,)),
        ("Lasso", {"alpha": 0.05, "fit_intercept": False, **TIGHT}, ()),
        ("Lasso", {"alpha": 0.05, **TIGHT}, (2,)),
        ("Lasso", {"alpha": 0.05, **TIGHT}, (1,)),
        ("ElasticNet", {"alpha": 0.05, "l1_ratio": 0.3, "positive": True, **TIGHT}, ()),
        ("RidgeCV", {"alphas": np.geomspace(0.1, 100, 9), "store_cv_results": True}, ()),
        ("RidgeCV", {"alpha_per_target": True, "store_cv_results": True}, (2,)),
        ("RidgeCV", {"scoring": "neg_mean_absolute_error", "store_cv_results": True}, ()),
        ("RidgeCV", {"alphas": np.geomspace(0.1, 100, 5), "cv": 4}, (2,)),
        ("RidgeCV", {"cv": 4, "scoring": "neg_median_absolute_error"}, ()),
        ("LassoCV", {"alphas": 12, **TIGHT}, ()),
        ("ElasticNetCV", {"alphas": 12, "l1_ratio": [0.2, 0.9], "eps": 0.01, **TIGHT}, ()),
        ("ElasticNetCV", {"alphas": [0.1, 1.0, 0.01], "l1_ratio": [0.2, 0.9], **TIGHT}, ()),
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_same_attributes_as_scikit_learn(name, params, outputs, weighted):
    X, y = correlated(60, 8)
    y = np.c_[y, X[:, 0] ** 2][:, : outputs[0]] if outputs else y
    w = np.tile([1.0, 4.0, 2.0], 20) if weighted else None
    ours, theirs = (
        getattr(module, name)(**params).fit(X, y, sample_weight=w)
        for module in (estimators, linear_model)
    )
    for attribute in (key for key in vars(theirs) if key.endswith("_")):
        found, expected = getattr(ours, attribute), getattr(theirs, attribute)
        if attribute not in ("n_iter_", "dual_gap_", "solver_"):
            assert np.shape(found) == np.shape(expected), attribute
            np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=attribute)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-5, strict=True)


def test_scaling_happens_inside_folds(boston):
    X, y = (part[:500] for part in boston)
    model = estimators.LassoCV(alphas=[1.0, 0.1], standardize=True, tol=1e-12).fit(X, y)
    for alpha, errors in zip(model.alphas_, model.mse_path_, strict=True):
        pipeline = make_pipeline(StandardScaler(), linear_model.Lasso(alpha, **TIGHT))
        expected = cross_val_score(pipeline, X, y, scoring="neg_mean_squared_error")
        np.testing.assert_allclose(errors, -expected, rtol=1e-6)


def test_one_standard_error_rule():
    X, y = correlated(100, 20)
    model = estimators.LassoCV(rule="1se").fit(X, y)
    mean, se = model.mse_path_.mean(axis=1), model.mse_path_.std(axis=1, ddof=1) / 5**0.5
    assert model.alpha_ == model.alphas_[mean <= mean.min() + se[mean.argmin()]].max()
    assert model.alpha_ > model.cv_result_.lam_min
    np.testing.assert_allclose(model.coef_, estimators.Lasso(model.alpha_).fit(X, y).coef_)

    alphas = np.geomspace(0.1, 1000, 30)
    errors = linear_model.RidgeCV(alphas, store_cv_results=True).fit(X, y).cv_results_
    mean, se = errors.mean(axis=0), errors.std(axis=0, ddof=1) / 10
    expected = alphas[mean <= mean.min() + se[mean.argmin()]].max()
    assert estimators.RidgeCV(alphas, rule="1se").fit(X, y).alpha_ == expected


def test_pure_ridge_can_win_the_search():
    X = correlated(60, 30, correlation=0)[0]
    y = X.sum(axis=1) / 3 + 1.5 * np.random.default_rng(1).standard_normal(60)
    model = estimators.ElasticNetCV(l1_ratio=[0, 1], alphas=40).fit(X, y)
    assert model.l1_ratio_ == 0 and not model.cv_result_.at_edge
    expected = linear_model.Ridge(60 * model.alpha_).fit(X, y).coef_
    np.testing.assert_allclose(model.coef_, expected)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (estimators.Lasso(0.5, penalty_weights=[1, np.inf, 0]), [2.5, 0, 0.25]),
        (estimators.LassoCV(alphas=[0.5], cv=2, penalty_weights=[1, 1, 0]), [2.5, -1, 0.25]),
        (estimators.Ridge(8, penalty_weights=[1, 2, 0]), [1.5, -0.5, 0.25]),
        (estimators.RidgeCV([8], penalty_weights=[1, 2, 0]), [1.5, -0.5, 0.25]),
        (estimators.RidgeCV([8], cv=2, penalty_weights=[1, 2, 0]), [1.5, -0.5, 0.25]),
        (estimators.PenalizedRegressor(jaxreg.mcp(1.0)), [3, -0.75, 0]),
        (estimators.PenalizedRegressor(jaxreg.mcp, lam=1.0), [3, -0.75, 0]),
    ],
)
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.coo_array])
def test_penalties_on_orthonormal_columns(model, expected, container):
    model = pickle.loads(pickle.dumps(clone(model).fit(container(H), Y)))
    np.testing.assert_allclose(model.coef_, expected, atol=1e-8)
    np.testing.assert_allclose(model.predict(container(H)), 5 + H @ expected, atol=1e-8)


@pytest.mark.parametrize("labels", [["no", "yes"], ["a", "b", "c"]])
def test_classifier_matches_logistic_regression(labels):
    X, score = correlated(90, 4)
    y = np.array(labels)[np.digitize(score, [-1, 2][: len(labels) - 1])]
    ours = estimators.PenalizedClassifier(jaxreg.ridge, lam=1 / 90, class_weight="balanced")
    theirs = linear_model.LogisticRegression(class_weight="balanced", **TIGHT).fit(X, y)
    np.testing.assert_allclose(ours.fit(X, y).coef_, theirs.coef_, atol=1e-5, strict=True)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


def test_classes_are_balanced_by_their_weight():
    X, score = correlated(90, 4)
    y, w = score > 1, np.arange(90) % 4
    model = estimators.PenalizedClassifier(class_weight="balanced")
    repeated = model.fit(X.repeat(w, axis=0), y.repeat(w)).decision_function(X)
    np.testing.assert_allclose(model.fit(X, y, w).decision_function(X), repeated, atol=1e-8)


def test_tiny_probabilities_keep_their_digits():
    X, score = correlated(90, 4)
    model = estimators.PenalizedClassifier().fit(X, score > 0)
    logs = model.predict_log_proba(1e3 * X)
    np.testing.assert_allclose(logs[:, 1] - logs[:, 0], model.decision_function(1e3 * X))


def test_a_cox_model_is_scored_by_its_concordance():
    X, risk = correlated(40, 3)
    time, event = np.exp(-risk), np.arange(40) % 3 > 0
    model = estimators.PenalizedRegressor(loss="cox").fit(X, np.c_[time, event])
    comparable, predicted = (time[:, None] < time) & event[:, None], model.predict(X)
    expected = (predicted[:, None] > predicted)[comparable].mean()
    np.testing.assert_allclose(model.score(X, np.c_[time, event]), expected)


def test_poisson_regressor_with_an_offset():
    X, exposure = correlated(90, 3)[0], np.linspace(1, 5, 90)
    y = np.random.default_rng(0).poisson(exposure * np.exp(X[:, 0] / 2))
    ours = estimators.PenalizedRegressor(jaxreg.ridge(0.1), loss="poisson")
    ours.fit(X, y, offset=np.log(exposure))
    rates = linear_model.PoissonRegressor(alpha=0.1 / exposure.mean(), **TIGHT)
    expected = exposure * rates.fit(X, y / exposure, sample_weight=exposure).predict(X)
    np.testing.assert_allclose(ours.predict(X, np.log(exposure)), expected, rtol=1e-5)


def test_grid_search_over_a_pipeline_in_two_processes(boston):
    def search(model, n_jobs):
        pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), model)
        grid = {"elasticnet__alpha": [0.01, 1.0], "elasticnet__l1_ratio": [0.2, 1.0]}
        return GridSearchCV(pipeline, grid, cv=3, n_jobs=n_jobs).fit(*boston).cv_results_

    ours, theirs = search(estimators.ElasticNet(), 2), search(linear_model.ElasticNet(**TIGHT), 1)
    np.testing.assert_allclose(ours["mean_test_score"], theirs["mean_test_score"], atol=1e-6)


def test_any_family_with_a_grid_and_grouped_folds():
    X, y = correlated(60, 6)
    family = functools.partial(jaxreg.sparse_group_lasso, groups=np.arange(6) // 2)
    search = {"grid": {"l1_ratio": [0.2, 0.8]}, "cv": GroupKFold(3), "n_lams": 8}
    model = estimators.PenalizedRegressorCV(family, criterion="mae", **search)
    model.fit(X, y, groups=np.arange(60) // 5)
    result = jaxreg.cross_validate(X, y, family, score="mae", groups=np.arange(60) // 5, **search)
    assert (model.lam_, model.best_params_) == (result.lam_min, result.best_params)
    np.testing.assert_array_equal(model.predict(X), result.predict(X))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_attributes_are_numpy_arrays_that_predict_reads(x64, dtype):
    model = estimators.LassoCV(cv=KFold(2), alphas=3).fit(H.astype(dtype), Y.astype(dtype))
    for array in (model.coef_, model.mse_path_, model.alphas_, model.predict(H)):
        assert type(array) is np.ndarray and array.dtype == dtype
    model.coef_[:], model.intercept_ = [1, 0, 0], 2
    np.testing.assert_array_equal(model.predict(H), H[:, 0] + 2)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (estimators.Lasso(-1), "alpha"),
        (estimators.Ridge([1, 2]), "alpha has 2 values"),
        (estimators.Ridge(solver="qr"), "solver"),
        (estimators.ElasticNet(l1_ratio=2), "l1_ratio"),
        (estimators.LassoCV(rule="best"), "rule"),
        (estimators.LassoCV(alphas=0), "alphas"),
        (estimators.LassoCV(eps=0), "eps"),
        (estimators.RidgeCV(cv=2, store_cv_results=True), "cv=None"),
        (estimators.RidgeCV(cv=8), "undefined in every fold"),
        (estimators.PenalizedRegressor("l1"), "penalty"),
    ],
)
def test_bad_parameters_are_named(model, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(H, Y)


def test_optional_packages_are_not_imported_with_jaxreg():
    code = "import sys, jaxreg; print({'sklearn', 'matplotlib', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
