import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from conftest import DATA
from numpy.testing import assert_allclose, assert_array_equal
from oracles import convex_fit, cox_loss
from problems import H, correlated, fixed
from sklearn import metrics
from sklearn.linear_model import GammaRegressor
from sklearn.model_selection import KFold

import jaxreg as jr

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.GridEdgeWarning")

X, signal = correlated(90, 12)
rng = np.random.default_rng(1)
WEIGHTS, OFFSET = rng.integers(0, 4, 90).astype(float), rng.normal(size=90) / 3
RESPONSES = {
    "squared": np.c_[signal, X[:, 0] + rng.normal(size=90)],
    "huber": signal + 20 * (rng.random(90) < 0.1),
    "logistic": 1 * (signal > 0),
    "multinomial": np.digitize(signal, [-1, 1]),
    "poisson": rng.poisson(np.exp(signal / 3)),
}
SURVIVAL = np.c_[np.ceil(4 * rng.exponential(np.exp(-signal / 2))), rng.random(90) < 0.7]
GROUPS = np.arange(12) // 3
FACTORS = np.r_[0, np.ones(11)]
PENALTIES = {
    "elastic net": (
        jr.elastic_net(0.04, 0.9),
        lambda b: 0.036 * cp.sum(cp.abs(b)) + 0.002 * cp.sum_squares(b),
    ),
    "one feature free": (
        jr.elastic_net(0.04, 0.9, FACTORS),
        lambda b: 0.036 * cp.sum(cp.abs(b[1:])) + 0.002 * cp.sum_squares(b[1:]),
    ),
    "groups": (
        jr.group_lasso(0.04, GROUPS, np.ones(4)),
        lambda b: 0.04 * sum(cp.norm(cp.vec(b[3 * g : 3 * g + 3], "F")) for g in range(4)),
    ),
}


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", RESPONSES)
def test_fits_match_cvxpy(loss, penalty):
    y, (ours, theirs) = RESPONSES[loss], PENALTIES[penalty]
    offset = OFFSET[:, None] * [1, -1, 0] if loss == "multinomial" else OFFSET
    fit = jr.fit(X, y, ours, loss=fixed(loss), sample_weight=WEIGHTS, offset=offset)
    offset = offset[:, None] if loss == "squared" else offset
    coef, intercept = convex_fit(X, y, loss, theirs, WEIGHTS, offset)
    expected, actual = X @ coef + intercept, fit.linear_predictor(X, 0)
    if loss == "multinomial":  # only differences between classes are determined
        expected, actual = (eta - eta[:, :1] for eta in (expected, actual))
    assert fit.gap <= 1e-6
    assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("loss", [*RESPONSES, "cox"])
def test_fista_agrees_and_its_gap_bounds_its_error(loss):
    y = RESPONSES.get(loss, SURVIVAL)
    options = {"loss": loss, "sample_weight": WEIGHTS}
    exact = jr.fit(X, y, jr.elastic_net(0.05), **options)
    assert_allclose(
        jr.fit(X, y, jr.elastic_net(0.05), solver="fista", **options).coef, exact.coef, atol=1e-6
    )
    with pytest.warns(jr.ConvergenceWarning):
        early = jr.fit(X, y, jr.elastic_net(0.05), solver="fista", max_iter=8, **options)
    # The ridge term makes the objective's excess at least 0.025 / 2 times the squared distance.
    null = {"squared": y.var(axis=0).sum(), "huber": 10}.get(loss, 5)
    assert early.gap * null >= 0.0125 * ((early.coef - exact.coef) ** 2).sum() > 0


@pytest.mark.parametrize("shape", [(150, 10), (50, 400)])
@pytest.mark.parametrize("loss", ["huber", "logistic", "multinomial", "poisson", "cox"])
def test_default_cross_validation_converges_from_the_exact_lam_max(loss, shape):
    X, signal = correlated(*shape)
    y = {
        "huber": signal,
        "logistic": signal > 0,
        "multinomial": np.digitize(signal, [-1, 1]),
        "poisson": np.round(np.exp(signal / 2)),
        "cox": np.c_[np.round(-signal, 1), np.arange(len(X)) % 4 > 0],
    }[loss]
    cv = jr.cross_validate(
        X, y, jr.elastic_net, grid={"l1_ratio": [0, 1]}, loss=loss, cv=3, n_lams=25
    )
    assert cv.converged and cv.gap.max() <= 1e-6
    top = cv.lams[1, 0]
    at, below = jr.path(X, y, jr.lasso, [top, 0.999 * top], loss=loss).coef
    assert not at.any() and below.any()


@pytest.mark.parametrize("unit", [100, 1e4])
def test_huber_converges_when_nearly_every_residual_is_large(unit):
    path = jr.path(X, unit * signal, jr.lasso, loss=fixed("huber"), n_lams=15)
    coef, _ = convex_fit(X, unit * signal, "huber", lambda b: path.lams[7] * cp.norm1(b))
    assert path.converged.all()
    assert_allclose(path.coef[7], coef, atol=1e-3 * unit)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_cox_minimizes_the_partial_likelihood(ties):
    def objective(coef):
        eta = X @ coef + OFFSET
        return cox_loss(eta, *SURVIVAL.T, WEIGHTS, ties == "efron") + 0.05 * coef @ coef

    options = {"loss": jr.losses.cox(ties), "sample_weight": WEIGHTS, "offset": OFFSET}
    fit = jr.fit(X, SURVIVAL, jr.ridge(0.1), **options)
    assert abs(scipy.optimize.approx_fprime(fit.coef, objective, 1e-7)).max() < 1e-6
    assert fit.intercept == 0
    assert_allclose(fit.predict(X, 0), np.exp((X - np.average(X, 0, WEIGHTS)) @ fit.coef))


def test_cox_with_a_free_feature_has_a_gap():
    X, risk = correlated(60, 5)
    y = np.c_[np.argsort(np.argsort(-risk)) // 2, np.arange(60) % 4 > 0]
    path = jr.path(X, y, lambda lam: jr.lasso(lam, [0, 1, 1, 1, 1]), n_lams=5, loss="cox", tol=1e-9)
    assert (path.gap <= 1e-9).all()


def test_the_brain_cancer_cox_table():
    """Chapter 11 of An Introduction to Statistical Learning with Python."""
    frame = pd.get_dummies(pd.read_csv(DATA / "BrainCancer.csv").dropna(), drop_first=True)
    fit = jr.fit(
        frame.drop(columns=["time", "status"]), frame[["time", "status"]], jr.lasso(0), loss="cox"
    )
    published = {
        "sex_Male": 0.183748,
        "diagnosis_LG glioma": -1.23953,
        "diagnosis_Meningioma": -2.154566,
        "diagnosis_Other": -1.26887,
        "loc_Supratentorial": 0.441195,
        "ki": -0.054955,
        "gtv": 0.034293,
        "stereo_SRT": 0.177778,
    }
    assert fit.converged
    assert_allclose(fit.coef, [published[name] for name in fit.feature_names], atol=2e-5)


def gamma(eta, y):
    return y * jnp.exp(-eta) + eta


def test_a_users_loss_gives_gamma_regression():
    y, loss = 1e3 * np.exp(signal / 4), jr.losses.custom(gamma, mean=jnp.exp)
    expected = GammaRegressor(alpha=0.1, tol=1e-10, solver="newton-cholesky").fit(X, y, WEIGHTS)
    for solver in ("auto", "fista"):
        fit = jr.fit(X, y, jr.ridge(0.1), loss=loss, sample_weight=WEIGHTS, solver=solver)
        assert_allclose(fit.predict(X), expected.predict(X), rtol=1e-6)
    assert jr.cross_validate(X, y, jr.lasso, loss=loss, cv=3, n_lams=10).converged


@pytest.mark.parametrize(
    "labels", [["no", "yes"], [-1, 1], [False, True], ["a", "b", "c"], [0.5, 2.0]]
)
def test_labels_of_any_type(labels):
    loss = "logistic" if len(labels) == 2 else "multinomial"
    fit = jr.fit(X, pd.Series(np.array(labels)[RESPONSES[loss]]), jr.lasso(0.01), loss=loss)
    plain = jr.fit(X, RESPONSES[loss], jr.lasso(0.01), loss=loss)
    assert fit.classes == tuple(labels)
    assert_allclose(fit.predict(X), plain.predict(X))
    assert_array_equal(fit.predict_class(X), np.array(labels)[plain.predict_class(X)])


@pytest.mark.parametrize("solver", ["auto", "fista"])
@pytest.mark.parametrize("y", [H[:, 0] > 0, (H[:, 0] > 0) | (H[:, 1] > 0)], ids=["all", "some"])
def test_separable_classes_without_a_penalty_are_reported(y, solver):
    with pytest.warns(jr.ConvergenceWarning, match="separable"):
        assert not jr.fit(H[:, :1], y, jr.lasso(0), loss="logistic", solver=solver).converged


@pytest.mark.parametrize(
    ("penalty", "separating"),
    [
        (jr.mcp(0.05), [1, 0, 0, 0]),
        (jr.lq(0.02, 0), [1, 0, 0, 0]),
        (jr.nonnegative(), [1, 0, 0, 0]),
        (jr.total_variation(0.1), [1, 1, 1, 1]),
    ],
)
@pytest.mark.parametrize("solver", ["auto", "fista"])
@pytest.mark.slow
def test_separable_classes_are_reported_where_the_penalty_is_flat(penalty, separating, solver):
    X, _ = correlated(60, 4)
    with pytest.warns(jr.ConvergenceWarning, match="separable"):
        assert not jr.fit(
            X, X @ separating > 0, penalty, loss="logistic", solver=solver, max_iter=10_000
        ).converged
    assert jr.fit(X, X @ separating > 0, jr.box(0, 500), loss="logistic").converged


def test_one_level_without_a_count_is_reported_but_one_with_small_counts_is_not():
    level = np.eye(3)[np.arange(30) % 3, :2]
    with pytest.warns(jr.ConvergenceWarning, match="count of zero"):
        jr.fit(level, level @ [-5, 2] + 5, jr.mcp(1e-3), loss="poisson")
    fit = jr.fit(level, level @ [1 - 1e7, 1e7] + 1e7, jr.box(upper=5), loss="poisson")
    assert_allclose(fit.coef, np.log([1e-7, 2]), rtol=1e-4)


def test_folds_are_stratified_and_a_fold_with_one_class_is_named():
    rare = np.arange(90) < 2
    assert all(
        np.isfinite(jr.cv_score(X, rare, jr.ridge(1), loss="logistic", cv=2, seed=s))
        for s in range(8)
    )
    with pytest.raises(ValueError, match=r"fold 0.*one class"):
        jr.cv_score(X, rare, jr.ridge(1), loss="logistic", cv=KFold(3))


def test_an_overflowing_held_out_row_harms_no_training_fit():
    x, y = np.c_[[0, 1, 0, 1, 0, 1, 0, 1, 900.0]], np.array([0, 30, 1, 50, 2, 70, 1, 40, 3])
    labels = np.array([0, 0, 1, 1, 2, 2, 0, 1, 2])
    cv = jr.cross_validate(x, y, jr.lasso, [20, 1, 0.1], loss="poisson", cv=labels)
    assert cv.converged and not np.isnan(cv.mean).any() and cv.lam_min == 20


def c_index(y, risk, w):
    time, event = y.T
    comparable = (time[:, None] < time) | ((time[:, None] == time) & (event == 0))
    pairs = comparable * (w * event)[:, None] * w
    return (pairs * (1 + np.sign(risk[:, None] - risk))).sum() / pairs.sum() / 2


SCORES = [
    ("logistic", "deviance", lambda y, p, w: 2 * metrics.log_loss(y, p, sample_weight=w)),
    ("logistic", "auc", lambda y, p, w: metrics.roc_auc_score(y, p, sample_weight=w)),
    ("logistic", "misclassification", lambda y, p, w: np.average((p > 0.5) != y, weights=w)),
    ("multinomial", "deviance", lambda y, p, w: 2 * metrics.log_loss(y, p, sample_weight=w)),
    (
        "multinomial",
        "auc",
        lambda y, p, w: metrics.roc_auc_score(y, p, sample_weight=w, multi_class="ovr"),
    ),
    ("multinomial", "misclassification", lambda y, p, w: np.average(p.argmax(1) != y, weights=w)),
    ("poisson", "deviance", lambda y, p, w: metrics.mean_poisson_deviance(y, p, sample_weight=w)),
    ("poisson", "mae", lambda y, p, w: metrics.mean_absolute_error(y, p, sample_weight=w)),
    ("squared", "mse", lambda y, p, w: metrics.mean_squared_error(y, p, sample_weight=w)),
    ("cox", "c_index", c_index),
]


@pytest.mark.parametrize(("loss", "score", "metric"), SCORES)
@pytest.mark.slow
def test_scores_match_their_definitions(x64, loss, score, metric):
    y, splits, lams = RESPONSES.get(loss, SURVIVAL), list(KFold(3).split(X)), [5, 0.05]
    options = {"loss": loss, "cv": splits, "score": score, "sample_weight": WEIGHTS}
    cv = jr.cross_validate(X, y, jr.lasso, lams, **options)
    for scores, (train, test) in zip(cv.scores, splits, strict=True):
        path = jr.path(X[train], y[train], jr.lasso, lams, loss=loss, sample_weight=WEIGHTS[train])
        expected = [metric(y[test], p, WEIGHTS[test]) for p in np.asarray(path.predict(X[test]))]
        assert_allclose(scores, expected, rtol=1e-5)
    assert cv.lam_min == 0.05
    traced = jax.jit(lambda lam: jr.cv_score(X, y, jr.lasso(lam), **options))(0.05)
    assert_allclose(traced, cv.mean[1], rtol=1e-5)


def test_the_cox_score_is_what_a_fold_adds_to_the_partial_likelihood():
    train, ones = np.arange(90) >= 3, np.ones(90)
    lams = [0.2, 0.02]
    cv = jr.cross_validate(X, SURVIVAL, jr.lasso, lams, loss="cox", cv=[(train, ~train)])
    added = [
        90 * cox_loss(X @ b, *SURVIVAL.T, ones) - 87 * cox_loss(X @ b, *SURVIVAL.T, 1.0 * train)
        for b in jr.path(X[train], SURVIVAL[train], jr.lasso, lams, loss="cox").coef
    ]
    assert_allclose(np.diff(cv.mean), 2 * np.diff(added) / 3, rtol=1e-4)


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("logistic", np.arange(8) % 3, "3 classes"),
        ("logistic", np.ones(8), "only one class"),
        ("logistic", [0, 1, None, 0, 1, 0, 1, 0], "missing.*row 2"),
        ("multinomial", np.arange(8) / 3, "continuous"),
        ("poisson", np.arange(8) - 1, "negative at row 0"),
        ("poisson", np.zeros(8), "every count is zero"),
        ("cox", np.arange(8), "time and event"),
        ("cox", np.c_[np.ones(8), np.arange(8)], "row 2"),
        ("cox", np.c_[np.arange(8), np.zeros(8)], "no event"),
    ],
)
def test_a_response_that_does_not_suit_the_loss(loss, y, message):
    with pytest.raises(ValueError, match=message):
        jr.fit(H, y, jr.lasso(0.1), loss=loss)


def test_convergence_when_the_loss_is_tiny_beside_its_terms():
    y = RESPONSES["multinomial"]
    lopsided = np.where(y == 0, 1e3, 1e-4)
    assert jr.path(
        X, y, jr.lasso, loss="multinomial", sample_weight=lopsided, n_lams=9
    ).converged.all()
    counts = np.random.default_rng(0).poisson(1e7 * np.exp(signal / 1e3))
    assert jr.path(X, counts, jr.lasso, loss="poisson", n_lams=9).converged.all()
