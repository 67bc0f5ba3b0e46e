import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from problems import correlated
from sklearn.metrics import median_absolute_error, r2_score
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

import jaxreg as jr

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.GridEdgeWarning")

X, y = correlated(60, 20)
LAMS = np.array([0.05, 1.0, 0.01, 0.2])


def by_hand(X, y, penalty, splits, w, metric=None, **options):
    scores = []
    for train, test in splits:
        fit = jr.fit(X[train], y[train], penalty, sample_weight=w[train], **options)
        prediction = fit.predict(X[test])
        scores.append(
            metric(y[test], prediction, sample_weight=w[test])
            if metric
            else np.average((prediction - y[test]) ** 2, weights=w[test])
        )
    return np.array(scores)


@pytest.mark.parametrize("storage", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("shape", [(60, 20), (50, 300), (900, 130), (220, 600)])
def test_scores_equal_a_hand_written_loop(shape, storage):
    X, y = correlated(*shape)
    X, w = X * np.geomspace(0.1, 10, shape[1]), 1.0 + np.arange(shape[0]) % 3
    splits, ratios = list(KFold(4).split(X)), [0.0, 0.5, 1.0]
    options = {"cv": splits, "sample_weight": w, "standardize": True}
    cv = jr.cross_validate(
        storage(X), y, jr.elastic_net, LAMS, grid={"l1_ratio": ratios}, **options
    )
    expected = np.array(
        [
            [by_hand(X, y, jr.elastic_net(lam, r), splits, w, standardize=True) for lam in LAMS]
            for r in ratios
        ]
    ).transpose(2, 0, 1)
    totals = [w[test].sum() for _, test in splits]
    mean = np.average(expected, axis=0, weights=totals)
    se = np.sqrt(np.average((expected - mean) ** 2, axis=0, weights=totals) / 3)
    assert cv.converged and cv.gap.max() <= 1e-6
    assert_allclose(cv.scores, expected, rtol=3e-4)  # a gap of 1e-6 allows about 1e-3
    assert_allclose(cv.mean, mean, rtol=1e-4)
    assert_allclose(cv.se, se, rtol=1e-3)
    assert_array_equal(cv.lams, [LAMS] * 3)

    point, lane = np.unravel_index(mean.argmin(), mean.shape)
    assert cv.best_params == {"l1_ratio": ratios[point]} and cv.lam_min == LAMS[lane]
    assert cv.lam_1se == LAMS[mean[point] <= mean[point, lane] + se[point, lane]].max()
    for lam, chosen in ((cv.lam_min, cv.best), (cv.lam_1se, cv.best_1se)):
        refit = jr.fit(X, y, jr.elastic_net(lam, ratios[point]), sample_weight=w, standardize=True)
        assert_allclose(chosen.coef, refit.coef, atol=1e-7)
    one = jr.cv_score(storage(X), y, jr.elastic_net(LAMS[0], 0.5), **options)
    assert_allclose(one, mean[1, 0], rtol=1e-8)


@pytest.mark.parametrize("shape", [(400, 20), (200, 260)])
def test_a_held_out_outlier_does_not_harm_the_training_fit(shape):
    X, y = correlated(*shape)
    X[0, :5], y[0] = 1e9, 1e12
    splits = [(np.arange(1, 180), np.arange(180, 200)), (np.arange(200), np.arange(200))]
    cv = jr.cross_validate(X, y, jr.ridge, [0.3], cv=splits[:1])
    assert_allclose(cv.scores[0], by_hand(X, y, jr.ridge(0.3), splits[:1], np.ones(400)), rtol=1e-6)


def test_every_way_of_giving_folds():
    labels = np.arange(60) // 20
    masks = [(labels != k, labels == k) for k in range(3)]
    ways = [labels, list("abc"[k] for k in labels), masks, KFold(3), KFold(3).split(X)]
    expected = by_hand(X, y, jr.lasso(0.1), masks, np.ones(60))
    for way in ways:
        assert_allclose(
            jr.cross_validate(X, y, jr.lasso, [0.1], cv=way).scores[:, 0], expected, rtol=1e-5
        )
    for way in (3, GroupKFold(3)):
        assert_allclose(jr.cv_score(X, y, jr.lasso(0.1), cv=way, groups=labels), expected.mean())


def test_training_rows_need_not_be_the_rest():
    resampled = (np.random.default_rng(0).integers(0, 40, 70), np.arange(45, 60))
    splits = [*TimeSeriesSplit(3).split(X), resampled]
    cv = jr.cross_validate(X, y, jr.lasso, [0.1], cv=splits)
    assert_allclose(cv.scores[:, 0], by_hand(X, y, jr.lasso(0.1), splits, np.ones(60)), rtol=1e-5)


def test_shuffled_folds_follow_the_seed_and_ignore_rows_without_weight():
    def score(rows=slice(None), **options):
        return jr.cv_score(X[rows], y[rows], jr.lasso(0.1), **options)

    assert score() == score() != score(seed=1)
    kept = np.arange(60) % 7 > 0
    assert_allclose(score(sample_weight=kept), score(kept), rtol=1e-9)


@pytest.mark.parametrize(("metric", "greater"), [(median_absolute_error, False), (r2_score, True)])
def test_a_score_function_is_followed_in_its_direction(metric, greater):
    splits = list(KFold(3).split(X))
    cv = jr.cross_validate(X, y, jr.lasso, LAMS, cv=splits, score=metric, greater_is_better=greater)
    mean = np.array(
        [by_hand(X, y, jr.lasso(lam), splits, np.ones(60), metric).mean() for lam in LAMS]
    )
    assert_allclose(cv.mean, mean, rtol=1e-4)
    assert cv.lam_min == LAMS[mean.argmax() if greater else mean.argmin()]


def test_each_grid_point_has_its_own_lambdas():
    def family(lam, l1_ratio, factor):
        return factor * jr.elastic_net(lam, l1_ratio)

    cv = jr.cross_validate(
        X, y, family, grid={"l1_ratio": [0.5, 1], "factor": [1, 2, 4]}, cv=3, n_lams=7
    )
    lam_max = abs((y - y.mean()) @ X).max() / 60
    assert cv.scores.shape == (3, 2, 3, 7)
    assert_allclose(cv.lams[..., 0], lam_max / np.outer([0.5, 1], [1, 2, 4]))


def test_the_default_elastic_net_grid_reaches_a_good_fit_whatever_the_units_of_y():
    errors = [
        jr.cross_validate(X, unit * y, jr.elastic_net).mean.min() / unit**2 for unit in (1, 1e6)
    ]
    assert errors[1] < 1.5 * errors[0]


@pytest.mark.parametrize(
    ("lams", "end"), [([1, 0.8, 0.6], "smallest"), ([0.02, 0.01, 0.001], "largest")]
)
def test_a_best_lambda_at_the_edge_is_pointed_out(lams, end):
    with pytest.warns(jr.GridEdgeWarning, match=end):
        assert jr.cross_validate(X, y, jr.lasso, lams).at_edge
    assert not jr.cross_validate(X, y, jr.lasso).at_edge


def test_a_curve_that_has_flattened_at_its_end_is_not_at_the_edge():
    cv = jr.cross_validate(*correlated(60, 4), jr.lasso)
    assert cv.lam_min == cv.lams[-1] and not cv.at_edge


@pytest.mark.parametrize("solver", ["auto", "fista"])
@pytest.mark.slow
def test_jit_and_vmap_equal_eager_calls(x64, solver):
    def run(X, y, solver):
        return jr.cross_validate(
            X, y, jr.elastic_net, grid={"l1_ratio": [0.0, 1.0]}, cv=3, n_lams=8, solver=solver
        )

    ys = np.stack([y, y[::-1] + X[:, 0]])
    batch = jax.jit(jax.vmap(lambda X, y: run(X, y, solver), (None, 0)))(X, ys)
    for i, each in enumerate(ys):
        eager = run(X, each, "auto")
        assert batch.best_params["l1_ratio"][i] == eager.best_params["l1_ratio"]
        assert_allclose(batch.lam_1se[i], eager.lam_1se)
        assert_allclose(batch.mean[i], eager.mean, rtol=1e-5)
        assert_allclose(batch.best.coef[i], eager.best.coef, atol=1e-6)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_a_fit_knows_the_lambda_that_it_came_from(transform):
    X, y = correlated(40, 5)
    cv = transform(lambda y: jr.cross_validate(X, y, jr.ridge, [9.0, 0.5, 0.01, 1e-3], cv=4))(y)
    assert (cv.best.lam, cv.best_1se.lam, cv.path[1].lam) == (cv.lam_min, cv.lam_1se, 0.5)
    assert jr.fit(X, y, jr.ridge(0.5)).lam is None
