"""What every loss must do: its derivatives, gap and structure follow from its value."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from new_loss import Expectile
from numpy.testing import assert_allclose
from problems import correlated

import jaxreg as jr
from jaxreg.fitting.inputs import check_response
from jaxreg.losses import resolve
from jaxreg.problem.newton import hessian

pytestmark = pytest.mark.usefixtures("x64")

N = 12
rng = np.random.default_rng(0)
NUMBERS, WEIGHTS = rng.standard_normal(N), rng.random(N) * (np.arange(N) > 0)
LOSSES = {
    "squared": (resolve("squared"), NUMBERS),
    "huber": (jr.losses.huber(0.7), NUMBERS),
    "logistic": (resolve("logistic"), NUMBERS > 0),
    "multinomial": (resolve("multinomial"), np.arange(N) % 3),
    "poisson": (resolve("poisson"), np.arange(N) % 4),
    "cox": (resolve("cox"), np.c_[np.arange(N) // 2, NUMBERS > -0.5]),
    "custom": (jr.losses.custom(lambda eta, y: jnp.cosh(eta - y)), NUMBERS),
    "subclass": (Expectile(0.8), NUMBERS),
}


def at_a_point(name):
    loss, given = LOSSES[name]
    response, w = check_response(given, loss, WEIGHTS), WEIGHTS / WEIGHTS.sum()
    eta = np.random.default_rng(1).standard_normal((1, 1, response.n_outputs, N))
    return loss, eta, response.y * 1.0, w[None, None, None]


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.usefixtures("usual_modes")
def test_derivatives_are_those_of_the_value(name):
    loss, eta, y, w = at_a_point(name)

    def value(eta):
        return loss.value(eta, jnp.asarray(y), w).sum()

    found = loss.value(eta, y, w), loss.derivative(eta, y, w), loss.prediction(eta)
    assert all(type(each) is np.ndarray for each in found)
    assert_allclose(found[0].item(), jax.jit(value)(eta))
    assert_allclose(w * found[1], jax.jit(jax.grad(value))(eta), atol=1e-12)
    second = jax.jit(jax.hessian(value))(eta).reshape(eta.size, -1)
    assert_allclose((w * loss.hessian_map(eta, y, w)(eta)).ravel(), second @ eta.ravel(), atol=1e-9)
    k = eta.shape[2]
    columns, outputs = np.tile(np.eye(N), (k, 1)), np.repeat(np.arange(k), N)
    assert_allclose(hessian(loss, eta, y, w, columns, outputs)[0, 0], second, atol=1e-9)
    assert loss.structure.couples_predictors == (abs(np.triu(second, 1)).max() > 0)


@pytest.mark.parametrize("name", LOSSES)
def test_the_gap_is_zero_at_the_gradient_and_positive_elsewhere(name):
    loss, eta, y, w = at_a_point(name)
    dual = loss.derivative(eta, y, w)
    exact, scaled = (
        loss.fenchel_gap(eta, y, w, dual, np.full((1, 1, 1, 1), s)) for s in (1.0, 0.5)
    )
    if loss.structure.has_gap:
        assert abs(exact) < 1e-12 < scaled
    else:
        assert np.isnan(scaled)


@pytest.mark.parametrize("name", LOSSES)
def test_declared_invariances_hold(name):
    loss, eta, y, w = at_a_point(name)
    structure, value = loss.structure, loss.value(eta, y, w)
    ignores_shift = structure.relative_outputs or not structure.has_intercept
    assert np.allclose(loss.value(eta + 1, y, w), value) == ignores_shift
    if structure.residual_only:
        assert_allclose(loss.value(eta + 1, y + 1, w), value)
    assert_allclose(loss.value(eta + 5 * (w == 0), y, w), value)


@pytest.mark.filterwarnings("ignore::jaxreg.GridEdgeWarning")
def test_a_subclass_fits_cross_validates_and_differentiates():
    X, y = correlated(60, 8)
    even, squared = (
        jr.cross_validate(X, y, jr.lasso, n_lams=6, cv=3, loss=each)
        for each in (Expectile(0.5), "squared")
    )
    assert_allclose(even.mean, squared.mean, rtol=1e-5)

    def intercept(tau):
        return jr.fit(X, y, jr.lasso(0.1), loss=Expectile(tau)).intercept

    expected = (intercept(0.8 + 1e-6) - intercept(0.8 - 1e-6)) / 2e-6
    assert_allclose(jax.grad(intercept)(0.8), expected, rtol=1e-4)


def test_a_loss_that_sums_its_rows_is_refused():
    with pytest.raises(ValueError, match="one value for each row"):
        jr.fit(*correlated(20, 2), jr.lasso(0.1), loss=lambda eta, y: ((eta - y) ** 2).sum())
