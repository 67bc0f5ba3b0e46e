"""Calls at default settings that must not mislead."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import G, H, S, T, W, Y, correlated
from scipy.special import expit
from sklearn import metrics
from sklearn.model_selection import KFold, RepeatedKFold, cross_val_score

import jaxreg as jr
from jaxreg import estimators

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.GridEdgeWarning")

h1, h2, h3 = H.T
PAIRS = np.c_[[0.0, 0, 1, 1]]
FRAME, SERIES = pd.DataFrame(H, columns=list("abc")), pd.Series(Y)


def test_a_model_fitted_with_an_offset_needs_one():
    counts, offset = np.round(np.exp(T / 2 - 1)), np.full(300, -2.0)
    options = {"loss": "poisson", "offset": offset}
    fit, cv = (
        jr.fit(G, counts, jr.lasso(0.01), **options),
        jr.cross_validate(G, counts, jr.lasso, cv=2, n_lams=3, **options),
    )
    model = estimators.PenalizedRegressor(loss="poisson").fit(G, counts, offset=offset)
    classifier = estimators.PenalizedClassifier().fit(G, T > 0, offset=offset)
    restored = pickle.loads(pickle.dumps(fit))
    for forgetful in (
        fit.predict,
        restored.linear_predictor,
        cv.predict,
        cv.path[1].predict,
        model.predict,
    ):
        with pytest.raises(ValueError, match="offset is required"):
            forgetful(G)
    for forgetful in (fit.mse, cv.path.r2, model.score, classifier.score):
        with pytest.raises(ValueError, match="offset is required"):
            forgetful(G, counts)
    assert_allclose(fit.predict(G, offset).sum(), counts.sum())
    assert_allclose(fit.predict(G, offset=0), fit.predict(G, offset) * np.exp(2))
    assert_allclose(model.score(G, counts, offset=offset), fit.r2(G, counts, offset=offset))
    assert classifier.score(G, T > 0, offset=offset) > 0.9


@pytest.mark.parametrize(
    "call",
    [
        lambda moved: jr.fit(FRAME, moved, jr.lasso(0.5)),
        lambda moved: jr.fit(FRAME, Y, jr.lasso(0.5), sample_weight=moved),
        lambda moved: jr.path(H, SERIES, jr.lasso, offset=moved),
        lambda moved: jr.cross_validate(FRAME, Y, jr.lasso, cv=moved > 5),
        lambda moved: jr.cv_score(FRAME, Y, jr.lasso(0.5), cv=2, groups=moved),
        lambda moved: jr.fit(FRAME, Y, jr.lasso(0.5)).r2(FRAME, moved),
        lambda moved: jr.fit(FRAME, Y, jr.lasso(0.5)).predict(FRAME, moved),
        lambda moved: estimators.PenalizedRegressor().fit(FRAME, moved),
        lambda moved: estimators.PenalizedRegressor().fit(FRAME, Y).score(FRAME, moved),
        lambda moved: estimators.PenalizedClassifier().fit(FRAME, moved > 5),
    ],
)
def test_the_same_index_in_another_order_is_refused_with_both_remedies(call):
    with pytest.raises(ValueError, match=r"different orders.*\.loc\[.*to_numpy"):
        call(SERIES.sort_values())


def test_other_indexes_and_the_drop_ins_go_by_position():
    assert_allclose(jr.fit(FRAME, SERIES.set_axis(range(3, 11)), jr.lasso(0.5)).coef, [2.5, -1, 0])
    moved = SERIES.sort_values()
    for model in (estimators.Lasso(0.5), estimators.LassoCV(cv=2), estimators.RidgeCV(cv=2)):
        expected = model.fit(H, moved.to_numpy(), moved.to_numpy()).coef_
        assert_allclose(model.fit(FRAME, moved, moved).coef_, expected)


@pytest.mark.parametrize("library", [pd, pl])
def test_responses_are_matched_by_name(library):
    y = library.DataFrame({"u": T, "v": 3 - 2 * T})
    fit, model = jr.fit(G, y, jr.lasso(0.01)), estimators.Ridge([1, 2]).fit(G, y)
    assert fit.r2(G, y[["v", "u"]]) == fit.r2(G, y) > 0.94
    assert model.score(G, y[["v", "u"]]) == model.score(G, y) > 0.94
    assert_allclose(fit.predict(G, y[["v", "u"]]), fit.predict(G) + y.to_numpy())
    with pytest.raises(ValueError, match=r"\['v', 'w'\], but \['u', 'v'\] were fitted"):
        fit.r2(G, library.DataFrame({"v": T, "w": T}))


CONTAMINATED = T + 50 * (np.arange(300) % 20 == 0)


@pytest.mark.parametrize("unit", [1e-3, 1.0, 1e5])
def test_the_default_huber_delta_follows_the_residuals(unit):
    fit = jr.fit(G, unit * CONTAMINATED, jr.lasso(1e-3 * unit), loss="huber")
    assert_allclose(fit.coef / unit, [1, -1, 0, 0, 0], atol=0.05)
    assert_allclose(fit.loss.delta / unit, 1.345 * 0.3, rtol=0.15)
    given = jr.fit(
        G, unit * CONTAMINATED, jr.lasso(1e-3 * unit), loss=jr.losses.huber(fit.loss.delta)
    )
    assert_allclose(given.coef, fit.coef, atol=1e-8 * unit)


@pytest.mark.slow
def test_the_default_huber_delta_with_weights_responses_and_derivatives(x64):
    X, y, w = G[:60], CONTAMINATED[:60], np.arange(60) % 3

    def delta(X, y, **options):
        return jr.fit(X, y, jr.lasso(0.01), loss="huber", **options).loss.delta

    assert_allclose(delta(X, y, sample_weight=w), delta(X.repeat(w, 0), y.repeat(w)), rtol=1e-6)
    assert_allclose(
        delta(X, np.c_[y, 100 * y]).ravel(), delta(X, y) * np.array([1.0, 100]), rtol=1e-5
    )

    def first(shift):
        return jr.fit(X, y + shift * X[:, 2] ** 2, jr.lasso(0.01), loss="huber").coef[0]

    assert_allclose(jax.jit(jax.grad(first))(0.0), (first(1e-5) - first(-1e-5)) / 2e-5, rtol=1e-4)


def test_the_default_huber_delta_is_near_the_noise_for_wide_data_and_positive_for_exact_ones():
    X, y = correlated(50, 200)
    assert 0.5 < jr.fit(X, y, jr.lasso(0.1), loss="huber").loss.delta < 1.345 * y.std()
    for exact in (np.full(8, 4.2), 5 + h1, 1.0 * (np.arange(8) == 0)):
        assert jr.fit(H, exact, jr.lasso(0.01), loss="huber").converged


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_logistic_proportions_are_binomial_counts(transform):
    def fit(y, X=PAIRS, w=None):
        return jr.fit(X, y, jr.lasso(0.01), loss="logistic", sample_weight=w).predict(PAIRS)

    assert_allclose(transform(fit)(np.array([0.2, 0.2, 0.6, 0.6])), [0.22, 0.22, 0.58, 0.58], 1e-5)
    counted = fit([0, 1, 0, 1], w=[8, 2, 12, 18])
    assert_allclose(fit([0.2, 0.6], [[0.0], [1]], [10, 30]), counted)


def test_proportions_are_scored_from_a_perfect_fit():
    y, rows = expit(T), np.arange(300)
    p = jr.fit(G, y, jr.lasso(0.01), loss="logistic").predict(G)
    expected = 2 * np.mean(y * np.log(y / p) + (1 - y) * np.log((1 - y) / (1 - p)))
    assert_allclose(jr.cv_score(G, y, jr.lasso(0.01), loss="logistic", cv=[(rows, rows)]), expected)


STATES, LEVELS = np.where(h1 > 0, "case", "control"), ["control", "unused", "case"]


@pytest.mark.parametrize(
    "y",
    [
        pd.Categorical(STATES, LEVELS),
        pd.Series(pd.Categorical(STATES, LEVELS)),
        pd.DataFrame({"state": pd.Categorical(STATES, LEVELS)}),
        pl.Series(STATES, dtype=pl.Enum(LEVELS)),
    ],
    ids=lambda y: type(y).__name__,
)
def test_levels_keep_their_order(y):
    fit = jr.fit(H[:, :1], y, jr.lasso(0.1), loss="logistic")
    assert_allclose(fit.coef, [np.log(9)])
    assert fit.classes == ("control", "case") and "for 'case' against 'control'" in repr(fit)
    assert_array_equal(fit.predict_class(H[:, :1]), STATES)


def test_estimators_sort_levels():
    model = estimators.PenalizedClassifier(lam=0.1).fit(H[:, :1], pd.Categorical(STATES, LEVELS))
    assert list(model.classes_) == ["case", "control"]
    assert_allclose(model.coef_, [[-np.log(9)]])


@pytest.mark.parametrize(
    "labels",
    [
        [*"aabbab", np.nan, "a"],
        np.ma.array([0, 0, 1, 1, 0, 1, 1, 0], mask=np.arange(8) == 6),
        pd.Series([*"aabbab", None, "a"], dtype="category"),
    ],
    ids=["list", "masked", "categorical"],
)
def test_missing_labels_are_refused(labels):
    for call in (
        lambda: jr.fit(H, labels, jr.lasso(0.1), loss="multinomial"),
        lambda: estimators.PenalizedClassifier().fit(H, labels),
        lambda: jr.cv_score(H, Y, jr.lasso(0.1), cv=labels),
        lambda: jr.cv_score(H, Y, jr.lasso(0.1), cv=2, groups=labels),
        lambda: jr.group_lasso(0.1, labels),
    ):
        with pytest.raises(ValueError, match=r"missing.* 6"):
            call()


def test_information_criteria_count_weights_as_rows():
    weights = [900, 100, 500, 500]
    found = jr.information_criteria(
        PAIRS, [0, 1, 0, 1], jr.lasso, [1, 0], loss="logistic", sample_weight=weights
    )
    assert_allclose(found.aic, [2443.46, 2038.46], atol=0.01)
    counts = W.astype(int)
    weighted = jr.information_criteria(H, Y, jr.lasso, [1, 0.1], sample_weight=W)
    repeated = jr.information_criteria(H.repeat(counts, 0), Y.repeat(counts), jr.lasso, [1, 0.1])
    assert_allclose([weighted.aic, weighted.bic], [repeated.aic, repeated.bic])
    precisions = [
        jr.information_criteria(H, Y, jr.lasso, [1, 0.1], sample_weight=unit * np.pi * (W + 1)).bic
        for unit in (1e-3, 1e3)
    ]
    assert_allclose(*precisions)


def correlation(y, prediction, sample_weight):
    return np.corrcoef(y, prediction + 1e-9 * np.arange(len(y)))[0, 1]


@pytest.mark.parametrize(
    ("loss", "score", "greater"),
    [
        ("squared", metrics.r2_score, True),
        ("squared", correlation, True),
        ("squared", metrics.mean_absolute_error, False),
        ("squared", "explained_variance", True),
        ("logistic", metrics.roc_auc_score, True),
        ("logistic", metrics.log_loss, False),
        ("logistic", metrics.make_scorer(metrics.f1_score, pos_label="yes"), True),
        ("poisson", metrics.mean_poisson_deviance, False),
        ("cox", lambda y, risk, sample_weight: -correlation(y[:, 0], np.log(risk), None), True),
    ],
)
def test_a_score_chooses_the_best_model_whichever_way_it_runs(loss, score, greater):
    y = {"logistic": np.where(T > 0, "yes", "no"), "poisson": np.round(np.exp(T)), "cox": S}.get(
        loss, T
    )
    cv = jr.cross_validate(G, y, jr.lasso, [100, 0.01], cv=3, score=score, loss=loss)
    assert cv.greater_is_better == greater and cv.lam_min == 0.01


def test_a_scores_direction_is_found_under_jit():
    def closeness(y, prediction, sample_weight):
        return -jnp.average((y - prediction) ** 2, weights=sample_weight)

    choose = jax.jit(
        lambda y: jr.cross_validate(G, y, jr.lasso, [100, 0.5], cv=2, score=closeness).lam_min
    )
    assert choose(T) == 0.5
    assert jr.tune(G, T, jr.lasso, 5.0, score=closeness, steps=2).best.r2(G, T) > 0.94


@pytest.mark.parametrize(
    "name",
    [
        "r2",
        "neg_mean_squared_error",
        "neg_mean_absolute_error",
        "neg_max_error",
        "accuracy",
        "roc_auc",
        "neg_log_loss",
        "f1",
    ],
)
def test_scikit_learn_scorer_names(name):
    labelled = name in ("accuracy", "roc_auc", "neg_log_loss", "f1")
    y, loss = (1 * (T > 0), "logistic") if labelled else (T, "squared")
    model = (estimators.PenalizedClassifier if labelled else estimators.PenalizedRegressor)()
    expected = cross_val_score(model, G, y, scoring=name, cv=KFold(3)).mean()
    assert_allclose(jr.cv_score(G, y, jr.lasso(0.01), loss=loss, score=name, cv=KFold(3)), expected)


def test_repeating_folds_does_not_shrink_the_standard_error():
    splitters = [RepeatedKFold(n_splits=10, n_repeats=r, random_state=0) for r in (1, 25)]
    once, often = (jr.cross_validate(G, T, jr.lasso, [0.01], cv=cv).se for cv in splitters)
    assert_allclose(often, once, rtol=0.35)
    alphas = np.geomspace(0.1, 300, 12)
    once, often = (
        estimators.RidgeCV(alphas, cv=cv, rule="1se").fit(G, T).alpha_ for cv in splitters
    )
    assert 0.4 < often / once < 2.5


def test_a_custom_loss_is_scored_from_a_perfect_fit():
    gamma = jr.losses.custom(lambda eta, y: y * jnp.exp(-eta) + eta, mean=jnp.exp)
    costs = 1000 * np.exp(T / 2)
    own, known = (
        jr.cross_validate(G, costs, jr.lasso, [0.1, 0.01], loss=gamma, score=score, cv=3)
        for score in (None, metrics.mean_gamma_deviance)
    )
    assert_allclose([own.mean, own.se], [known.mean, known.se], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "y", "function"),
    [
        ("poisson", np.round(np.exp(T)), lambda eta, y: jnp.exp(eta) - y * eta),
        ("logistic", 1.0 * (T > 0), lambda eta, y: jnp.log(1 + jnp.exp(eta)) - y * eta),
    ],
    ids=["poisson", "logistic"],
)
def test_a_perfect_fit_may_lie_at_infinity(name, y, function):
    scores = [
        jr.cv_score(G, y, jr.lasso(0.05), loss=loss, cv=KFold(3)) for loss in (function, name)
    ]
    assert_allclose(*scores, rtol=1e-6)


def test_a_fit_that_did_not_converge_is_never_the_best():
    X, y = np.c_[G[:40], correlated(40, 30, 0)[0]], np.digitize(G[:40, 0], [-0.4, 0.4])
    with pytest.warns(jr.ConvergenceWarning, match="separable"):
        relaxed = jr.relaxed_lasso(X, y, [5, 0.2, 0.1], loss="multinomial", cv=3, score="accuracy")
        cv = jr.cross_validate(G, G[:, 0] > 0, jr.lasso, [1, 0.1, 0], loss="logistic", cv=3)
        criteria = jr.information_criteria(G, G[:, 0] > 0, jr.lasso, [1, 0.1, 0], loss="logistic")
    assert relaxed.best.converged and relaxed.best_1se.converged
    assert cv.lam_min == criteria.lam_aic == 0.1 and f"{cv.mean[1]:.5g}" in repr(cv)
    with pytest.raises(ValueError, match=r"no refit exists.*ridge_lams"):
        jr.relaxed_lasso(X, y, [0.1], loss="multinomial", cv=3)


def test_cox_risks_are_relative_to_the_mean_training_row():
    fit, path = (
        jr.fit(G + 2020, S, jr.lasso(0.01), loss="cox"),
        jr.path(G + 2020, S, jr.lasso, [1, 0.01], loss="cox"),
    )
    expected = np.exp((G - G.mean(axis=0)) @ fit.coef)
    model = estimators.PenalizedRegressor(loss="cox").fit(G + 2020, S)
    for predicted in (fit.predict, path[1].predict, model.predict):
        assert_allclose(predicted(G + 2020), expected, rtol=1e-4)


def test_cox_columns_are_read_by_name():
    y = pd.DataFrame({"event": np.arange(300) % 3 > 0, "time": S[:, 0]})
    expected = jr.fit(G, y.to_numpy(float)[:, ::-1], jr.lasso(0.01), loss="cox").coef
    assert_allclose(jr.fit(G, y, jr.lasso(0.01), loss="cox").coef, expected)
    assert estimators.PenalizedRegressor(loss="cox").fit(G, y).score(G, y) > 0.7


@pytest.mark.parametrize("loss", ["auto", "logistic"])
@pytest.mark.parametrize("absent", [0, 1, 2])
def test_a_class_of_weight_zero_keeps_its_column(absent, loss):
    y = np.digitize(T, [-0.5, 0.5])
    kept = y != absent
    model = estimators.PenalizedClassifier(loss=loss).fit(G, y, 1.0 * kept)
    chances = model.predict_proba(G)
    assert list(model.classes_) == [0, 1, 2] and not chances[:, absent].any()
    expected = estimators.PenalizedClassifier().fit(G[kept], y[kept]).predict_proba(G)
    assert_allclose(np.delete(chances, absent, 1), expected, atol=1e-6)
    assert metrics.log_loss(y, chances, sample_weight=kept) < 0.5
    assert absent not in model.predict(G)


@pytest.mark.parametrize("solver", ["auto", "fista"])
@pytest.mark.parametrize("level", [0.0, 7.7])
def test_the_gradient_at_a_constant_column(level, solver, x64):
    X = np.c_[np.full(8, level), H]
    slopes = jax.grad(lambda X: jr.fit(X, Y, jr.ridge(0.5), solver=solver).coef[0])(X)
    assert_allclose(slopes[:, 0], (Y - 5 - H @ [2, -1, 1 / 6]) / 4, atol=1e-8)
    assert_allclose(slopes[:2, 0], [0.2708333, -0.0208333], atol=1e-7)


def test_a_constant_column_keeps_the_coefficient_that_the_penalty_saw():
    X, penalty = np.c_[h1, np.ones(8), h2, h3], jr.total_variation(0.5)
    fits = [jr.fit(X, Y, penalty, standardize=flag) for flag in (True, False)]
    assert_allclose(*(fit.mse(X, Y) / 2 + penalty(fit.coef) for fit in fits))
    assert_allclose(jr.fit(X, Y, 10 * penalty, standardize=True).coef, np.full(4, 1.75 / 3))


@pytest.mark.parametrize("xp", [np, jnp])
def test_a_prox_of_complex_numbers_shrinks_their_sizes(xp):
    v = xp.asarray([3 + 4j, -2j, 0])
    assert_allclose(jr.lasso(1.0).prox(v), [2.4 + 3.2j, -1j, 0], rtol=1e-6)
    phase = np.array([0.6 + 0.8j, -1j, 1])
    for penalty in (
        jr.ridge(1.0),
        jr.mcp(1.0),
        jr.sparse_group_lasso(1.0, [0, 0, 1]),
        jr.slope(1.0, [2, 1, 1]),
        jr.constrained(jr.lasso(1.0), 4),
    ):
        assert_allclose(penalty.prox(v), phase * penalty.prox([5, 2, 0]), rtol=1e-5)
        assert_allclose(penalty(v), penalty([5, 2, 0]), rtol=1e-6)
    for penalty in (jr.total_variation(1.0), jr.nuclear(1.0), jr.lasso(1.0) + jr.nonnegative()):
        with pytest.raises(TypeError, match="real numbers only"):
            penalty.prox(v)


LAYER = {"w": jnp.array([[3, 0.5], [0.1, 0.1]]), "b": jnp.array([3.0, 0.5])}
SHRUNK = np.array([[2.0136061, 0.3356010], [0, 0]])


def test_a_penalty_that_needs_a_shape_acts_on_each_leaf_in_its_shape():
    def stepped(optimizer):
        updates, _ = optimizer.update(
            jax.tree.map(jnp.zeros_like, LAYER), optimizer.init(LAYER), LAYER
        )
        return optax.apply_updates(LAYER, updates)

    step = jr.proximal_step(jr.group_lasso(1.0), 1.0)
    masked = stepped(optax.masked(step, {"w": True, "b": False}))
    assert_allclose(masked["w"], SHRUNK, rtol=1e-5)
    assert_array_equal(masked["b"], LAYER["b"])

    def distance(x):
        return sum(((x[name] - LAYER[name]) ** 2).sum() for name in x) / 2

    found = jr.minimize(distance, LAYER, jr.group_lasso(1.0))
    for result in (stepped(step), jr.group_lasso(1.0).prox(LAYER), found.x):
        assert_allclose(result["w"], SHRUNK, rtol=1e-4)
        assert_allclose(result["b"], [2, 0], rtol=1e-4)
    for penalty in (jr.nuclear(1.0), jr.total_variation(1.0)):
        assert_allclose(penalty(LAYER), penalty(LAYER["w"]) + penalty(LAYER["b"]))
    with pytest.raises(ValueError, match="shape of one array"):
        jr.constrained(jr.nuclear(1.0), 1.0).prox(LAYER)


@pytest.mark.parametrize("make", [jr.proximal_step, jr.proximal_adam])
@pytest.mark.parametrize("penalty", [jr.nuclear(1.0), {"w": jr.lasso(1.0), "b": None}], ids=str)
def test_optax_can_inject_hyperparameters(make, penalty):
    injected, plain = optax.inject_hyperparams(make)(penalty, learning_rate=0.5), make(penalty, 0.1)
    state = injected.init(LAYER)
    state.hyperparams["learning_rate"] = jnp.asarray(0.1)
    found = jax.jit(injected.update)(LAYER, state, LAYER)[0]
    expected = plain.update(LAYER, plain.init(LAYER), LAYER)[0]
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), found, expected)


def _overlapping():
    """Only the rows with a 1 in the last column are separated."""
    flag = 1.0 * (np.arange(100) < 10)
    return np.c_[G[:100, :2], flag], (T[:100] + 2 * G[:100, 3] > 0) | (flag > 0)


@pytest.mark.parametrize(
    ("X", "y", "penalty", "most"),
    [
        (H, h1 > 0, jr.mcp(0.1), 100),
        (G[:100], G[:100] @ [1, -1, 0.5, 0, 0] > 0, jr.mcp(0.02), 2000),
        (*_overlapping(), jr.mcp(0.005), 20_000),
        (*_overlapping(), jr.nonnegative(), 20_000),
    ],
    ids=["orthogonal", "complete", "partial", "partial, nonnegative"],
)
def test_fista_sees_separation_soon_and_under_jit(X, y, penalty, most, x64):
    def fit(X):
        return jr.fit(X, y, penalty, loss="logistic", solver="fista")

    traced = jax.jit(fit)(X)
    assert not traced.converged and traced.n_iter < most


def test_a_custom_loss_that_falls_forever_is_reported():
    with pytest.warns(jr.ConvergenceWarning, match="falls forever"):
        fit = jr.fit(
            H, 1.0 * (h1 > 0), jr.lasso(0), loss=lambda eta, y: jax.nn.softplus(eta) - y * eta
        )
    assert not fit.converged


def test_a_splitter_is_given_x():
    class BySign:
        def split(self, X, y, groups):
            yield np.flatnonzero(X["c"] > 0), np.flatnonzero(X["c"] < 0)

    expected = jr.fit(H[h3 > 0], Y[h3 > 0], jr.lasso(0.5)).mse(H[h3 < 0], Y[h3 < 0])
    assert_allclose(jr.cv_score(FRAME, Y, jr.lasso(0.5), cv=BySign()), expected)


def test_any_column_name_works():
    X = FRAME.set_axis(["nse", "data", "split"], axis=1)
    assert_allclose(jr.fit(X, Y, jr.lasso(0.5)).predict(X), 5 + H @ [2.5, -1, 0])


def test_a_scorer_name_takes_the_label_1_as_positive():
    y = 1 + (T > 0.5)
    expected = cross_val_score(
        estimators.PenalizedClassifier(), G, y, scoring="recall", cv=KFold(3)
    )
    found = jr.cv_score(G, y, jr.lasso(0.01), loss="logistic", score="recall", cv=KFold(3))
    assert_allclose(found, expected.mean())


@pytest.mark.parametrize("choose", [jr.cross_validate, jr.information_criteria])
def test_nothing_is_chosen_where_every_fit_diverges(choose):
    with pytest.raises(ValueError, match="no lambda has a fit"):
        choose(G, G[:, 0] > 0, jr.mcp, [0.1, 0.01], loss="logistic")


def test_true_coefficients_are_matched_by_name():
    X, coef = pd.DataFrame(G[:, :3], columns=list("abc")), pd.Series({"c": 0.0, "a": 2.0, "b": 0.1})
    by_name, in_order = (
        jr.error_decomposition(X * [1, 5, 9], each, jr.ridge, [1.0], n_draws=3).error
        for each in (coef, [2.0, 0.1, 0.0])
    )
    assert_allclose(by_name, in_order)


@pytest.mark.parametrize("outlier", [0, 50])
@pytest.mark.parametrize("lam", [1e-3, 0.01, 0.1, 0.5])
def test_a_penalty_stronger_than_the_noise_shrinks_a_default_huber_fit_as_usual(lam, outlier):
    y = G[:, 0] + 0.01 * G[::-1, 1]
    spoiled = y + outlier * (np.arange(300) % 20 == 0)
    fit = jr.fit(G, spoiled, jr.lasso(lam), loss="huber")
    assert_allclose(fit.coef, jr.fit(G, y, jr.lasso(lam)).coef, atol=0.01 + 0.3 * lam)
    slopes = np.clip(spoiled - fit.predict(G), -fit.loss.delta, fit.loss.delta)
    assert_allclose(G[:, 0] @ slopes / 300, lam, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::jaxreg.GridEdgeWarning")
@pytest.mark.parametrize("solver", ["auto", "fista"])
@pytest.mark.slow
def test_every_entry_point_gives_a_lambda_the_same_default_huber_delta(solver, x64):
    y, options = CONTAMINATED - 0.9 * (T - G[:, 0] + G[:, 1]), {"loss": "huber", "solver": solver}
    cv = jr.cross_validate(G, y, jr.lasso, n_lams=8, min_ratio=1e-3, cv=3, **options)
    path = jr.path(G, y, jr.lasso, cv.lams[::-1], **options)
    assert not cv.path.coef[0].any() and cv.path.coef[1].any()
    assert_allclose(path.coef[::-1], cv.path.coef, atol=1e-4)
    for i in (1, 3, 7):
        fit = jr.fit(G, y, jr.lasso(cv.lams[i]), **options)
        assert_allclose(fit.coef, cv.path[i].coef, atol=1e-4)
        assert_allclose(fit.loss.delta, cv.path[i].loss.delta, rtol=1e-4)
    assert_allclose(fit.loss.delta, cv.path.loss.delta)

    def score(lam):
        return jr.cv_score(G, y, jr.lasso(lam), cv=3, **options)

    lam = float(cv.lams[2])
    assert_allclose(score(lam), cv.mean[2], rtol=1e-4)
    assert_allclose(jax.grad(score)(lam), (score(lam + 1e-6) - score(lam - 1e-6)) / 2e-6, rtol=1e-3)


@pytest.mark.parametrize("family", [jr.mcp, jr.scad])
@pytest.mark.parametrize("lams", [None, [0.5, 0.2, 0.1, 0.05, 0.01]])
def test_a_concave_penalty_keeps_its_features_along_a_coarse_default_huber_path(family, lams):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 6))
    y = X[:, :3] @ [2, -1, 0.5] + 0.01 * rng.standard_normal(100)
    path = jr.path(X, y, family, lams, n_lams=10, loss="huber")
    assert_allclose(path.coef[path.lams < 0.11, :3] - [2, -1, 0.5], 0, atol=0.01)


def test_a_reported_delta_for_each_response_can_be_given_back():
    Y = np.c_[CONTAMINATED, 100 * CONTAMINATED]
    fit = jr.fit(G, Y, jr.lasso(1e-3), loss="huber")
    again = jr.fit(G, Y, jr.lasso(1e-3), loss=jr.losses.huber(fit.loss.delta))
    assert_allclose(again.coef, fit.coef, rtol=1e-6, atol=1e-8)


def test_penalties_of_different_kinds_never_share_a_structure():
    """Or `jit` could reuse one's program for the other, and a path could swap them."""
    for pair in ((jr.lasso(1.0), jr.ridge(1.0)), (jr.mcp(1.0), jr.scad(1.0))):
        assert jax.tree.structure(pair[0]) != jax.tree.structure(pair[1])
    with pytest.raises(ValueError, match="same kind of penalty"):
        jr.path(G, T, lambda lam: (jr.lasso if lam > 0.5 else jr.ridge)(lam), [1.0, 0.1])
