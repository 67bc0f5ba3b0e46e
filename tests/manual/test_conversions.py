"""The conversion table of docs/objective.md, evaluated from the page itself."""

import re
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from sklearn import linear_model

import jaxreg

PAGE = (Path(__file__).parents[2] / "docs" / "objective.md").read_text(encoding="utf-8")
TABLE = dict(re.findall(r"^\| (.+?) \| `(.+?)` \|$", PAGE, re.MULTILINE))
TIGHT = {"tol": 1e-12, "max_iter": 100_000}


@pytest.fixture
def data(boston):
    return boston[0][["crim", "chas", "rm", "lstat"]].to_numpy(), boston[1].to_numpy()


def converted(row, X, y, **values):
    """The intercept and coefficients that the table's `row` gives."""
    names = vars(jaxreg) | {"n": len(y), "p": X.shape[1], "s": np.std(y)} | values
    fit = eval(f"fit(X, y, {TABLE[row]})", names | {"X": X, "y": np.asarray(y)})
    return np.append(fit.intercept, fit.coef)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Lasso", {"alpha": 0.5}),
        ("Ridge", {"alpha": 70.0}),
        ("ElasticNet", {"alpha": 0.5, "l1_ratio": 0.3}),
        ("LogisticRegression", {"C": 0.05, "l1_ratio": 0.3}),
    ],
)
@pytest.mark.filterwarnings("ignore:'C' was deprecated")
def test_scikit_learn(data, name, values):
    X, y = data
    model = getattr(linear_model, name)(**values, **TIGHT)
    if name == "LogisticRegression":
        X, y = X / X.std(axis=0) - 2, y > 25
        model.set_params(solver="saga", random_state=0, tol=1e-9)
    model.fit(X, y)
    found = converted(f"scikit-learn `{name}({', '.join(values)})`", X, y, **values)
    np.testing.assert_allclose(found, np.append(model.intercept_, model.coef_), atol=1e-5)


GAUSSIAN = 'glmnet `family="gaussian"`'
OTHER = 'glmnet `family="binomial"`'
OBJECT = "glmnet `family=gaussian()`"


# From glmnet 5.0 in R: coef(glmnet(x, y, alpha=, lambda=, control=list(thresh=1e-20))).
@pytest.mark.parametrize(
    ("row", "alpha", "lam", "expected"),
    [
        (GAUSSIAN, 1, 0.5, [0.525314, -0.056791365, 2.2405045, 4.6452217, -0.56395721]),
        (GAUSSIAN, 0.3, 2, [1.9206868, -0.069471664, 1.7560088, 4.288317, -0.49069622]),
        (OTHER, 0.3, 0.05, [-9.4928846, -0.00059573593, 0.45218934, 1.5034902, -0.13110874]),
        (OBJECT, 0.3, 2, [9.8037977, -0.080140834, 1.1466008, 2.6141277, -0.27578678]),
    ],
)
def test_glmnet(data, row, alpha, lam, expected):
    X, y = data
    found = converted(row, X, y > 25 if row == OTHER else y, alpha=alpha, lam=lam)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-7)


def test_glmnet_penalty_factors(data):
    row = 'glmnet `family="gaussian", penalty.factor=f`'
    found = converted(row, *data, alpha=0.3, lam=2, f=np.array([1, 0, 2, 3]))
    np.testing.assert_allclose(
        found, [-1.3978886, -0.14356737, 4.4482742, 4.49427, -0.3242734], 1e-5
    )


def test_published_ridge_fit_of_hitters(hitters):
    """An Introduction to Statistical Learning, chapter 6 lab: the intercept and six slopes."""
    expected = [407.3560502, 0.036957182, 0.138180344, 0.524629976, 0.230701523, 0.239841459]
    found = converted(GAUSSIAN, *hitters, alpha=0, lam=11497.57)
    np.testing.assert_allclose(found[:7], [*expected, 0.289618741], rtol=1e-4)


def test_textbook(data):
    X, y = data
    intercept, w = cp.Variable(), cp.Variable(4)
    cost = cp.sum_squares(y - intercept - X @ w) + 200 * cp.norm1(w) + 40 * cp.sum_squares(w)
    cp.Problem(cp.Minimize(cost)).solve(solver="CLARABEL")
    found = converted("textbook `RSS + C1 * sum(abs(w)) + C2 * sum(w**2)`", X, y, C1=200, C2=40)
    np.testing.assert_allclose(found, np.append(intercept.value, w.value), atol=1e-4)
