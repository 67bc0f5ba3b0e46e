"""What someone who swaps the scikit-learn import goes on relying on."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from problems import G, H, T, Y, correlated
from sklearn import exceptions, linear_model
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import make_scorer
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxreg
from jaxreg import estimators

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.GridEdgeWarning")


@pytest.mark.parametrize("category", [exceptions.ConvergenceWarning, jaxreg.ConvergenceWarning])
def test_either_librarys_filter_catches_the_convergence_warning(category):
    model, data = estimators.Lasso(1e-4, max_iter=1), correlated(30, 60, 0.99)
    with pytest.warns(category) as caught:
        model.fit(*data)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        warnings.simplefilter("ignore", category)
        model.fit(*data)


def test_attributes_and_arguments():
    ours, theirs = (
        module.Lasso(0.5).fit(H, np.c_[Y, -Y], check_input=True)
        for module in (estimators, linear_model)
    )
    assert ours.l1_ratio == theirs.l1_ratio == 1 and "l1_ratio" not in ours.get_params()
    assert np.shape(ours.dual_gap_) == np.shape(ours.n_iter_) == np.shape(theirs.n_iter_) == (2,)
    assert np.ndim(ours.fit(H, Y).dual_gap_) == np.ndim(ours.n_iter_) == 0


@pytest.mark.parametrize("name", ["LassoCV", "RidgeCV", "PenalizedRegressorCV"])
def test_groups_are_routed_to_the_splitter(name):
    model, groups = getattr(estimators, name)(cv=GroupKFold(3)), np.arange(300) // 7
    expected = clone(model).fit(StandardScaler().fit_transform(G), T, groups=groups).coef_
    with sklearn.config_context(enable_metadata_routing=True):
        make_pipeline(StandardScaler(), model).fit(G, T, groups=groups)
    assert_allclose(model.coef_, expected)


def test_frames_are_read_as_scikit_learn_reads_them():
    numbered = pd.DataFrame(H)
    coded = pd.DataFrame(H, columns=list("abc")).astype({"a": "category"})
    for X, new in ((numbered, numbered[[1, 2, 0]]), (coded, coded)):
        ours, theirs = (module.Lasso(0.5).fit(X, Y) for module in (estimators, linear_model))
        assert_allclose(ours.predict(new), theirs.predict(new))


@pytest.mark.parametrize("mixed", [False, True])
def test_sparse_frames_stay_sparse(mixed):
    X = scipy.sparse.random_array((20_000, 300), density=0.002, rng=0).tocsc()
    frame = pd.DataFrame(
        {
            f"x{j}": pd.arrays.SparseArray(X[:, [j]].toarray()[:, 0], fill_value=0)
            for j in range(300)
        }
    )
    frame, y = frame.astype({"x1": float} if mixed else {}), X[:, :3].sum(axis=1)
    frame["x1"] = np.asarray(frame["x1"]) if mixed else frame["x1"]
    tracemalloc.start()
    predicted = estimators.Lasso(1e-4).fit(frame, y).predict(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.shape[0] * X.shape[1] / 3
    assert_allclose(predicted, estimators.Lasso(1e-4).fit(X, y).predict(X), atol=1e-10)


def test_assigning_coefficients_makes_a_model_predict():
    model, classifier = estimators.Lasso(), estimators.PenalizedClassifier()
    model.coef_, model.intercept_ = np.array([1, 0, 0]), 2.0
    assert_array_equal(model.predict(H), H[:, 0] + 2)
    classifier.coef_, classifier.intercept_ = np.array([[1.0, 0, 0]]), np.zeros(1)
    classifier.classes_ = np.array(["no", "yes"])
    assert_array_equal(classifier.predict(H) == "yes", H[:, 0] > 0)


def worst_error(y, prediction):
    return abs(y - prediction).max()


@pytest.mark.parametrize(
    "scoring",
    [
        make_scorer(worst_error, greater_is_better=False),
        lambda model, X, y: -worst_error(y, model.predict(X)),
    ],
)
def test_a_weighted_ridge_search_with_a_scorer_that_takes_no_weights(scoring):
    with pytest.warns(UserWarning, match="sample_weight"):
        ours, theirs = (
            module.RidgeCV(cv=3, scoring=scoring).fit(G, T, 1.0 + np.arange(300) % 3)
            for module in (estimators, linear_model)
        )
    assert_allclose([ours.alpha_, ours.best_score_], [theirs.alpha_, theirs.best_score_])


@pytest.mark.parametrize(
    "model",
    [
        estimators.PenalizedRegressor(lam=0.05),
        estimators.PenalizedRegressor(jaxreg.lasso(0.05)),
        estimators.PenalizedRegressorCV(lams=[0.05], cv=2),
    ],
)
def test_feature_selection_keeps_all_that_a_lasso_selects(model):
    selector = SelectFromModel(model).fit(G, G @ [10, 0.2, 0, 0, 0])
    assert_array_equal(selector.get_support(), [True, True, False, False, False])
    assert clone(selector.estimator_).get_params().keys() == model.get_params().keys()
