"""`init` and the estimators' `warm_start`."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from problems import G, S, T

import jaxreg as jr
from jaxreg import estimators

X = G * [1, 10, 0.1, 1, 1] + [0, 50, 0, 3, 0]
RESPONSES = {
    "squared": T + 7,
    "logistic": T > 0.5,
    "multinomial": np.digitize(T, [-1, 1]),
    "poisson": np.round(np.exp(T / 3)),
    "cox": S,
}


@pytest.mark.parametrize("loss", RESPONSES)
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    "penalty",
    [jr.lasso(0.02), jr.ridge(0.1), jr.group_lasso(0.02, [0, 0, 1, 1, 2]) + jr.box(-0.5, 0.5)],
    ids=repr,
)
def test_a_convex_fit_is_the_same_from_any_start(loss, standardize, penalty):
    def fit(penalty, init=None):
        return jr.fit(X, RESPONSES[loss], penalty, loss=loss, standardize=standardize, init=init)

    cold, other = fit(penalty), fit(jr.ridge(0.01))
    for init in (cold, other, other.coef, 1e6 + other.coef):
        assert_allclose(fit(penalty, init).predict(X), cold.predict(X), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_a_start_at_the_answer_needs_hardly_any_iterations(loss, convert):
    problem = (convert(X), RESPONSES[loss], jr.lasso(0.01))
    answer = jr.fit(*problem, loss=loss, standardize=True)
    brief = dict(loss=loss, standardize=True, solver="ista", max_iter=2)
    assert jr.fit(*problem, **brief, init=answer).converged
    assert jr.path(*problem[:2], jr.lasso, [0.01], **brief, init=answer).converged.all()
    with pytest.warns(jr.ConvergenceWarning):
        jr.fit(*problem, **brief)


def test_the_start_picks_a_nonconvex_solution_and_is_matched_by_name():
    twins = pd.DataFrame({"a": G[:, 0], "b": G[:, 0] + 0.05 * G[:, 2]})
    for name in twins:
        earlier = jr.fit(twins[[name]], G[:, 0] + G[:, 1], jr.lasso(0.0))
        for init in (earlier, {name: 1.0}):
            assert jr.fit(twins, G[:, 0] + G[:, 1], jr.mcp(0.1), init=init).selected == (name,)


@pytest.mark.parametrize("solver", ["auto", "fista"])
def test_a_traced_start_leaves_the_derivative_as_it_is(solver):
    def first(lam, warm):
        init = jr.fit(X, T, jr.lasso(2 * lam), solver=solver) if warm else None
        return jr.fit(X, T, jr.lasso(lam), solver=solver, init=init).coef[0]

    warm = jax.jit(jax.value_and_grad(first), static_argnums=1)(0.1, True)
    assert_allclose(warm, jax.value_and_grad(first)(0.1, False), rtol=1e-3)


@pytest.mark.parametrize(
    "init, message",
    [
        (np.zeros(4), r"shape \(5,\), not \(4,\)"),
        (np.full(5, np.nan), "finite"),
        ({"a": 1.0}, "no column names"),
        (jr.path(X, T, jr.lasso, [1.0]), "one fit"),
    ],
)
def test_an_unusable_start_is_refused(init, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jr.fit(X, T, jr.lasso(0.1), init=init)


@pytest.mark.parametrize(
    "model, y",
    [
        (estimators.Lasso(0.05), T),
        (estimators.ElasticNet(0.05), T[:, None]),
        (estimators.ElasticNet(0.05), np.c_[T, -T]),
        (estimators.PenalizedRegressor(), T),
        (estimators.PenalizedClassifier(), RESPONSES["logistic"]),
        (estimators.PenalizedClassifier(), RESPONSES["multinomial"]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_an_estimator_resumes_where_it_stopped(model, y):
    coef = model.fit(X, y).coef_
    model.set_params(warm_start=True, max_iter=2)
    assert_allclose(model.fit(X, y).coef_, coef, atol=1e-6)
    model.set_params(max_iter=None)
    assert model.fit(X[:, :3], y).coef_.shape[-1] == 3  # other columns start afresh
