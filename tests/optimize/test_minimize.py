import pickle

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import correlated

import jaxreg

X, y = correlated(20, 40, correlation=0.95)


def squared_error(x, X, y):
    return jnp.mean((X @ x["coef"] + x["intercept"] - y) ** 2) / 2


def distance(x, target):
    return ((x - target) ** 2).sum() / 2


def regress(lam, X=X, y=y, **options):
    x0, penalty = {"coef": np.zeros(40), "intercept": 0.0}, jaxreg.lasso(lam)
    return jaxreg.minimize(
        squared_error, x0, {"coef": penalty, "intercept": None}, (X, y), **options
    )


@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-6), (np.float32, 2e-3)])
def test_a_penalty_per_leaf_matches_fit_in_the_precision_of_the_input(dtype, atol):
    x0 = {"coef": jnp.zeros(40), "intercept": 0.0}
    penalty = {"coef": jaxreg.lasso(0.1), "intercept": None}
    result = jaxreg.minimize(squared_error, x0, penalty, (X.astype(dtype), y.astype(dtype)))
    expected = jaxreg.fit(X, y, jaxreg.lasso(0.1))
    assert result.converged and result.x["coef"].dtype == dtype
    assert isinstance(result.x["coef"], np.ndarray) == (dtype == np.float64)
    np.testing.assert_allclose(result.x["coef"], expected.coef, atol=atol)
    np.testing.assert_array_equal(result.x["coef"] == 0, expected.coef == 0)
    assert "converged" in repr(pickle.loads(pickle.dumps(result)))


def test_the_answer_does_not_depend_on_units():
    tiny, usual = regress(1e-7, y=y * 1e-6), regress(0.1)
    np.testing.assert_allclose(tiny.x["coef"] * 1e6, usual.x["coef"], atol=1e-6)


def test_one_penalty_for_a_whole_pytree_with_ista():
    result = jaxreg.minimize(
        lambda x: distance(x[0], 3.0) + distance(x[1], 4.0),
        (0.0, 0.0),
        jaxreg.group_lasso(1.0, [0, 0], weights=[1.0]),
        solver="ista",
    )
    np.testing.assert_allclose(result.x, (2.4, 3.2), atol=1e-8)
    assert result.value == pytest.approx(4.5)


def test_derivative_matches_that_of_fit_on_correlated_wide_data(x64):
    slope = jax.jacrev(lambda lam: regress(lam).x["coef"])(0.1)
    expected = jax.jacfwd(lambda lam: jaxreg.fit(X, y, jaxreg.lasso(lam)).coef)(0.1)
    np.testing.assert_allclose(slope, expected, atol=1e-6 * abs(expected).max())


def test_closed_over_values_under_every_transformation_with_a_restricted_domain(x64):
    def solution(a):  # x - a log x + |x| is lowest at a / 2, and NaN below 0
        result = jaxreg.minimize(lambda x: x - a * jnp.log(x), 50.0, jaxreg.lasso(1.0))
        return result.x**3

    a = np.array([0.1, 3.0])
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.hessian(solution)))(a), 6 * a / 8, rtol=1e-6)


def test_a_sum_without_an_exact_prox(x64):
    target = np.array([3.0, -1.5, 0.25, 2.0])

    def solution(lam):
        left = jaxreg.group_lasso(lam, [0, 0, 1, 1], weights=[1, 1])
        right = jaxreg.group_lasso(0.3, [0, 1, 1, 2], weights=[1, 1, 1])
        return jaxreg.minimize(distance, np.zeros(4), left + right, (target,)).x

    b = cp.Variable(4)
    norms = 0.5 * (cp.norm(b[:2]) + cp.norm(b[2:]))
    norms += 0.3 * (cp.abs(b[0]) + cp.norm(b[1:3]) + cp.abs(b[3]))
    cp.Problem(cp.Minimize(cp.sum_squares(b - target) / 2 + norms)).solve()
    below, at, above = (solution(0.5 + step) for step in (-1e-3, 0, 1e-3))
    np.testing.assert_allclose(at, b.value, atol=1e-4)
    first = jax.jacfwd(solution)
    slope, bend = jax.jit(lambda lam: jax.jvp(first, (lam,), (1.0,)))(0.5)
    np.testing.assert_allclose(slope, (above - below) / 2e-3, atol=1e-5)
    np.testing.assert_allclose(bend, (above - 2 * at + below) / 1e-6, atol=2e-3)


def test_stopping_early_warns_and_gives_no_derivative(x64):
    with pytest.warns(jaxreg.ConvergenceWarning, match="max_iter=3"):
        assert not regress(0.1, max_iter=3).converged
        assert np.isnan(jax.jacrev(lambda lam: regress(lam, max_iter=3).x["coef"])(0.1)).all()


def test_a_closure_is_read_anew_and_stays_usable_in_32_bits():
    target, scale = np.array([1 + 1e-8, 2.0]), 1.0

    def fun(x):
        return distance(x, scale * target) + 0 * (x - target).sum()

    np.testing.assert_allclose(jaxreg.minimize(fun, np.zeros(2)).x, target, rtol=1e-9)
    scale = 2.0
    np.testing.assert_allclose(jaxreg.minimize(fun, np.zeros(2)).x, 2 * target, rtol=1e-9)
    assert jax.jit(lambda x: x - target)(jnp.ones(2)).dtype == np.float32


def test_new_values_do_not_compile(caplog):
    regress(0.1)
    with jax.log_compiles():
        regress(0.2, X + 1, tol=1e-8)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"fun": lambda x: x}, ValueError, "one number"),
        ({"fun": lambda x: jnp.log(x).sum()}, ValueError, "not finite at x0"),
        ({"x0": "a"}, TypeError, "x0"),
        ({"x0": {}}, ValueError, "x0"),
        ({"penalty": 0.1}, TypeError, "penalty"),
        ({"penalty": {"a": None}}, ValueError, "structure"),
        ({"penalty": jaxreg.lasso(1.0, [1, 1, 1])}, ValueError, "3 entries"),
        ({"args": np.ones(2)}, TypeError, "args"),
        ({"solver": "newton"}, ValueError, "solver"),
    ],
)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        jaxreg.minimize(**{"fun": jnp.sum, "x0": np.zeros(2), **change})
