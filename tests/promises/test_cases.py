"""Small hard inputs with known answers, through every way of fitting."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from problems import H, W, Y
from scipy.special import expit

import jaxreg as jr
from jaxreg import elastic_net, lasso
from jaxreg.estimators import PenalizedClassifier, PenalizedRegressor

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.GridEdgeWarning")

h1, h2, h3 = H.T
Z = (H + 1) / 2
BASE = [2.5, -1, 0]
WEIGHTED = [2.2261905, -0.5535714, 0]


def through_fit(X, y, family, lam, **options):
    return jr.fit(X, y, family(lam), **options)


def through_path(X, y, family, lam, **options):
    return jr.path(X, y, family, [lam, 4 * lam + 1], **options)[0]


def through_cv(X, y, family, lam, **options):
    rows = np.arange(np.shape(X)[0])
    return jr.cross_validate(X, y, family, [lam], cv=[(rows, rows)], **options).best


def through_jit(X, y, family, lam, **options):
    with jax.enable_x64(True):
        fit = jax.jit(lambda y, lam: jr.fit(X, y, family(lam), **options))(np.asarray(y), lam)
        return jax.tree.map(np.asarray, fit)


def through_vmap(X, y, family, lam, **options):
    with jax.enable_x64(True):
        fits = jax.vmap(lambda lam: jr.fit(X, y, family(lam), **options))(np.array([lam + 1, lam]))
        return jax.tree.map(lambda leaf: np.asarray(leaf)[1], fits)


def through_estimator(X, y, family, lam, sample_weight=None, offset=None, **options):
    model = PenalizedClassifier if options.get("loss") == "logistic" else PenalizedRegressor
    return model(family, lam=lam, **options).fit(X, y, sample_weight, offset).model_


def sparse_group(lam):
    return lasso(lam, (1, 0, 1)) + jr.group_lasso(lam, [0, 0, 1], (1, 1))


CASES = {
    "base": (H, Y, lasso, 0.5, {}, BASE, 5),
    "weights": (H, Y, lasso, 0.5, {"sample_weight": W}, WEIGHTED, 5.6904762),
    "huge weights": (H, Y, lasso, 0.5, {"sample_weight": 1e12 * W}, WEIGHTED, 5.6904762),
    "repeated rows": (
        H.repeat(W.astype(int), 0),
        Y.repeat(W.astype(int)),
        lasso,
        0.5,
        {},
        WEIGHTED,
        5.6904762,
    ),
    "binary": (Z, Y, lasso, 0.5, {}, [4, -1, 0], 3.5),
    "sparse": (scipy.sparse.csr_array(Z), Y, lasso, 0.5, {}, [4, -1, 0], 3.5),
    "uint8": ((200 * Z).astype(np.uint8), Y, lasso, 50.0, {}, [0.025, -0.01, 0], 3.5),
    "bool": (Z > 0, Y, lasso, 0.5, {}, [4, -1, 0], 3.5),
    "list": (H.tolist(), Y.tolist(), lasso, 0.5, {}, BASE, 5),
    "fortran": (np.asfortranarray(H), Y, lasso, 0.5, {}, BASE, 5),
    "nullable": (pd.DataFrame(H).astype("Int64"), Y, lasso, 0.5, {}, BASE, 5),
    "far from zero": (H + np.array([1e9, 0, 0]), Y, lasso, 0.5, {}, BASE, 5 - 2.5e9),
    "ridge end": (H, Y, lambda lam: elastic_net(lam, 0), 1.0, {}, [1.5, -0.75, 0.125], 5),
    "constant y": (H, np.full(8, 4.2), lasso, 0.5, {}, [0, 0, 0], 4.2),
    "collinear": (np.c_[h1, h1 + 0.01 * h2], Y, lasso, 0.0, {}, [153, -150], 5),
    "one column": (H[:, :1], Y, lasso, 0.5, {}, [2.5], 5),
    "one row": (H[:1], Y[:1], lasso, 0.5, {}, [0, 0, 0], 7.25),
    "duplicate": (np.c_[H, h1], Y, elastic_net, 1.0, {}, [1, -2 / 3, 0, 1], 5),
    "free feature": (H, Y, lambda lam: lasso(lam, (1, 1, 0)), 0.5, {}, [2.5, -1, 0.25], 5),
    "excluded": (H, Y, lambda lam: lasso(lam, (1, np.inf, 1)), 0.5, {}, [2.5, 0, 0], 5),
    "sparse group": (H, Y, sparse_group, 0.5, {}, [2.0712535, -1.2427521, 0], 5),
    "tiny y": (H, 1e-6 * Y, lasso, 5e-7, {}, 1e-6 * np.array(BASE), 5e-6),
    "constant column": (
        np.c_[H, np.full(8, 7.7)],
        Y,
        lasso,
        0.5,
        {"standardize": True},
        [*BASE, 0],
        5,
    ),
    "mixed column": (np.c_[h1, h2, (h1 + h3) / 2], Y, lasso, 0.5, {}, BASE, 5),
    "no intercept": (H, Y, lasso, 0.5, {"fit_intercept": False}, BASE, 0),
    "offset": (H, Y + 3 * h2, lasso, 0.5, {"offset": 3 * h2}, BASE, 5),
    "poisson, large x": (
        np.c_[[0, 0, 0, 4000, 4000, 4000]],
        [0, 1, 2, 30, 50, 70.0],
        lasso,
        0.0,
        {"loss": "poisson"},
        [np.log(50) / 4000],
        0,
    ),
    "poisson": (
        np.c_[[0, 0, 0, 1, 1, 1]],
        [0, 1, 2, 30, 50, 70.0],
        lasso,
        0.5,
        {"loss": "poisson"},
        [np.log(24.5)],
        np.log(2),
    ),
    "logistic": (H[:, :1], h1 > 0, lasso, 0.1, {"loss": "logistic"}, [np.log(9)], 0),
}


def check(fit, coef, intercept):
    assert fit.converged
    assert fit.coef.shape == np.shape(coef)
    assert_allclose(fit.coef, coef, rtol=1e-5)  # relative, so zeros must be exact
    assert_allclose(fit.intercept, intercept, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize(
    "entry",
    [
        through_fit,
        through_path,
        through_cv,
        through_estimator,
        *(pytest.param(each, marks=pytest.mark.slow) for each in (through_jit, through_vmap)),
    ],
)
@pytest.mark.parametrize("case", CASES)
def test_known_answer(case, entry):
    X, y, family, lam, options, coef, intercept = CASES[case]
    check(entry(X, y, family, lam, **options), coef, intercept)


@pytest.mark.parametrize("case", CASES)
def test_known_answer_through_its_score(case):
    X, y, family, lam, options, coef, intercept = CASES[case]
    dense = X.toarray() if scipy.sparse.issparse(X) else np.asarray(X, float)
    eta = dense @ coef + intercept + options.get("offset", 0)
    mean = {"poisson": np.exp, "logistic": expit}.get(options.get("loss"), np.asarray)(eta)
    rows = np.arange(len(eta))
    score = jr.cv_score(X, y, family(lam), cv=[(rows, rows)], score="mse", **options)
    expected = np.average((mean - y) ** 2, weights=options.get("sample_weight"))
    assert_allclose(score, expected, rtol=1e-5, atol=1e-20)


@pytest.mark.parametrize("solver", ["ista", "fista"])
@pytest.mark.parametrize(
    "case", ["weights", "tiny y", "sparse", "free feature", "constant y", "poisson, large x"]
)
def test_known_answer_from_the_general_solvers(case, solver):
    X, y, family, lam, options, coef, intercept = CASES[case]
    check(jr.fit(X, y, family(lam), solver=solver, **options), coef, intercept)


@pytest.mark.parametrize("solver", ["auto", "fista"])
def test_float32_far_from_zero(solver):
    fit = jr.fit((H + np.array([1e4, 0, 0])).astype("float32"), Y, lasso(0.5), solver=solver)
    assert fit.converged and fit.coef.dtype == np.float32
    assert_allclose(fit.coef, BASE, rtol=1e-4)


@pytest.mark.parametrize("solver", ["auto", "fista"])
@pytest.mark.parametrize("sign", [1, -1])
def test_duplicate_columns_share_one_coefficient(sign, solver):
    X = np.c_[H, sign * h1]
    fit = jr.fit(X, Y, lasso(0.5), solver=solver)
    assert_allclose(fit.predict(X), 5 + H @ BASE, rtol=1e-7)
    assert_allclose(abs(fit.coef).sum(), 3.5, rtol=1e-7)


@pytest.mark.parametrize(("weights", "lam_max"), [(None, 3), (W, 2.5416667)])
def test_the_default_grid_starts_at_the_exact_lam_max(weights, lam_max):
    path = jr.path(H, Y, lasso, sample_weight=weights)
    assert path.lams.shape == (100,)
    assert_allclose(path.lams[0], lam_max, rtol=1e-7)
    assert not path.coef[0].any() and path.coef[1].any()


def test_the_ridge_grid_spans_null_to_unpenalized():
    path = jr.path(H, Y, lambda lam: elastic_net(lam, 0))
    assert abs(path.coef[0]).max() < 0.01
    assert_allclose(path.coef[-1], [3, -1.5, 0.25], rtol=1e-3)


def test_a_constant_column_gets_exactly_zero():
    options = {"sample_weight": W, "standardize": True}
    fit = jr.fit(np.c_[H, np.full(8, 7.7)], Y, lasso(0.5), **options)
    assert_allclose(fit.coef, [*jr.fit(H, Y, lasso(0.5), **options).coef, 0], rtol=1e-9)


def test_a_column_constant_in_one_fold_is_ignored_there():
    split = [(np.arange(6), np.array([6, 7]))]
    X = np.c_[H, [7.7] * 6 + [1, 30]]
    scores = [jr.cv_score(X[:, :p], Y, lasso(0.1), cv=split, standardize=True) for p in (3, 4)]
    assert_allclose(*scores, rtol=1e-9)


def test_constant_y_through_default_grids():
    cv = jr.cross_validate(H, np.full(8, 4.2), elastic_net, cv=4, grid={"l1_ratio": [0, 1]})
    assert cv.converged and np.isfinite(cv.lams).all()
    assert not cv.mean.any() and not cv.path.coef.any()
    assert_allclose(cv.best.intercept, 4.2)


def test_null_fits_score_the_spread_of_y():
    cv = jr.cross_validate(H, Y, lasso, [100, 50], cv=[0, 1, 1, 0, 1, 0, 0, 1])
    assert_allclose(cv.scores, np.full((2, 2), 12.3125))


def test_a_fold_without_held_out_weight_is_left_out():
    cv = jr.cross_validate(H, Y, lasso, [0.5], cv=[0, 2, 1, 0, 1, 2, 0, 1], sample_weight=W)
    assert np.isnan(cv.scores[2, 0])
    assert_allclose(cv.mean, np.average(cv.scores[:2], axis=0, weights=[9, 3]))


def test_a_column_of_y_keeps_its_axis():
    fit = jr.fit(H, Y[:, None], lasso(0.5))
    assert_allclose(fit.coef, np.c_[BASE])
    assert fit.intercept.shape == (1,) and fit.predict(H).shape == (8, 1)


@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fista_stays_at_the_optimum(dtype):
    X = H + 0.1 * Z[:, ::-1]
    fit = jr.fit(X.astype(dtype), Y, lasso(0.5), solver="fista", tol=0, max_iter=100_000)
    assert fit.n_iter == 100_000
    assert_allclose(fit.coef, jr.fit(X, Y, lasso(0.5)).coef, rtol=1e-5)


def test_inputs_are_left_alone_and_results_pickle():
    X, y, w = H + 100, Y.copy(), W.copy()
    for array in (X, y, w):
        array.flags.writeable = False
    cv = jr.cross_validate(X, y, lasso, cv=3, sample_weight=w, standardize=True)
    restored = pickle.loads(pickle.dumps(cv))
    assert_allclose(restored.predict(X), cv.predict(X), rtol=0)
    assert repr(restored) == repr(cv) and "lam_min" in repr(cv)


def with_value(array, position, value):
    changed = np.array(array)
    changed[position] = value
    return changed


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"X": with_value(H, (2, 1), np.nan)}, ValueError, "X has a missing.*row 2, column 1"),
        (
            {"X": scipy.sparse.csr_array(with_value(H, (2, 1), np.inf))},
            ValueError,
            "X.*inf.*row 2, column 1",
        ),
        (
            {"X": pd.DataFrame({"a": h1, "b": with_value(h2, 3, np.nan)})},
            ValueError,
            "row 3, column 'b'",
        ),
        ({"X": pd.DataFrame({"a": h1, "team": list("xyxyxyxy")})}, TypeError, "team"),
        ({"X": H.astype(str)}, TypeError, "X must hold numbers"),
        ({"X": H + 1j}, TypeError, "X must hold real"),
        ({"X": h1}, ValueError, "X must have shape"),
        ({"y": with_value(Y, 5, np.inf)}, ValueError, "y has.*row 5"),
        ({"y": Y[:7]}, ValueError, "y has 7 rows, but X has 8"),
        ({"sample_weight": with_value(W, 4, np.nan)}, ValueError, "sample_weight.*row 4"),
        ({"sample_weight": with_value(W, 4, -1)}, ValueError, "sample_weight is negative at row 4"),
        ({"sample_weight": 0 * W}, ValueError, "sample_weight is zero"),
        ({"offset": Y[:3]}, ValueError, "offset has 3 rows"),
        ({"lams": [1, -1]}, ValueError, "lams must be"),
        ({"family": lasso(1)}, TypeError, "family must be a function"),
        ({"family": lambda lam: lasso(lam, [1, 1])}, ValueError, "2 entries, but there are 3"),
        ({"family": lambda lam: lasso(-lam)}, ValueError, "lam must be"),
        ({"family": lambda lam: lasso(lam, [1, -1, 1])}, ValueError, "weights must be at least 0"),
        ({"cv": 9}, ValueError, "9 folds, but there are only 8 rows"),
        ({"cv": [0, 1]}, ValueError, "2 fold labels"),
        ({"cv": [([0, 1], [8])]}, ValueError, "fold 0 of cv has a row index outside"),
        ({"grid": {"l1_ratio": 0.5}}, ValueError, "grid"),
        ({"solver": "newton"}, ValueError, "solver must be"),
        ({"loss": "hinge"}, ValueError, "loss must be"),
        ({"score": "auc"}, ValueError, "does not suit the squared loss"),
        ({"max_iter": 0}, ValueError, "max_iter"),
        ({"standardise": True}, TypeError, "standardise"),
    ],
)
def test_bad_input_names_its_cause(changes, error, message):
    with pytest.raises(error, match=message):
        jr.cross_validate(**{"X": H, "y": Y, "family": lasso, "cv": 2, **changes})


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    "penalty", [jr.total_variation(0.5), jr.box(1, 2), jr.fused_lasso(0.1, 0.1)]
)
def test_the_intercept_makes_up_for_a_constant_columns_coefficient(penalty, standardize):
    X = np.c_[H, np.full(8, 7.7)]
    fit = jr.fit(X, Y, penalty, standardize=standardize)
    assert_allclose(fit.predict(X).mean(), 5)
    assert fit.coef[3] != 0


@pytest.mark.parametrize("standardize", [False, True])
def test_a_fold_is_scored_by_its_own_fit_where_a_column_is_constant(standardize):
    X, penalty = np.c_[H, [7.7] * 6 + [1, 30]], jr.total_variation(0.5)
    fit = jr.fit(X[:6], Y[:6], penalty, standardize=standardize)
    score = jr.cv_score(X, Y, penalty, cv=[(np.arange(6), [6, 7])], standardize=standardize)
    assert_allclose(score, fit.mse(X[6:], Y[6:]))
