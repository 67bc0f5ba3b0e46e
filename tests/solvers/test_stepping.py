"""ISTA and FISTA by hand, against their textbook forms."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import correlated

import jaxreg as jr
from jaxreg.solvers import FISTA, ISTA

X, y = correlated(30, 6)
STEP = 0.8 * 30 / np.linalg.norm(X, 2) ** 2


def error(x, y):
    return ((X @ x - y) ** 2).mean() / 2


def unrolled(solver, penalty, n_steps, y=y):
    def step(state, _):
        return solver.step(error, state, penalty, (y,)), None

    return jax.lax.scan(step, solver.init(error, np.zeros(6), penalty, (y,)), length=n_steps)[0]


def textbook(step, lam, y, accelerate):
    x = ahead = jnp.zeros(6)
    t = 1.0
    for _ in range(4):
        v = ahead - step * X.T @ (X @ ahead - y) / 30
        new, following = (
            jnp.sign(v) * jnp.maximum(abs(v) - step * lam, 0),
            0.5 + (0.25 + t * t) ** 0.5,
        )
        x, ahead, t = new, new + accelerate * (t - 1) / following * (new - x), following
    return (x**2).sum()


@pytest.mark.parametrize("kind", [ISTA, FISTA])
def test_fixed_steps_and_their_derivatives_are_the_textbook_ones(kind, x64):
    def ours(step, lam, y):
        return (unrolled(kind(step), jr.lasso(lam), 4, y).x ** 2).sum()

    found = jax.value_and_grad(ours, (0, 1, 2))(STEP, 0.1, y)
    wanted = jax.value_and_grad(textbook, (0, 1, 2))(STEP, 0.1, y, kind is FISTA)
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-9, atol=1e-12), found, wanted)


@pytest.mark.parametrize("split", [False, True])
def test_backtracking_converges_and_so_does_its_derivative(split, x64):
    def family(lam):
        groups = (jr.group_lasso(lam, np.arange(6) // k) for k in (2, 3))
        return sum(groups) if split else jr.lasso(lam)

    found = jax.value_and_grad(lambda lam: unrolled(FISTA(), family(lam), 400).x.sum())(0.1)
    exact = jax.value_and_grad(
        lambda lam: jr.fit(X, y, family(lam), fit_intercept=False).coef.sum()
    )
    assert_allclose(found, exact(0.1), rtol=1e-4)


def test_every_step_on_a_pytree_descends_however_steep_the_function():
    def steep(x):
        return 1e6 * error(x["coef"], y - x["bias"])

    solver, penalty = ISTA(), {"coef": jr.lasso(1e5), "bias": None}
    state, values = solver.init(steep, {"coef": np.zeros(6), "bias": 0.0}, penalty), []
    for _ in range(5):
        values.append(float(steep(state.x) + penalty["coef"](state.x["coef"])))
        state = solver.step(steep, pickle.loads(pickle.dumps(state)), penalty)
    assert (np.diff(values) < 0).all() and state.n_iter == 5


def test_bad_steps_and_states_are_refused():
    with pytest.raises(ValueError, match="step_size must be positive"):
        ISTA(0)
    with pytest.raises(TypeError, match="state must come from"):
        ISTA().step(error, np.zeros(6), None, (y,))
    assert repr(ISTA(step_size=0.5)) == "ISTA(step_size=0.5)"


def test_minimize_gives_the_aux_and_the_history_of_its_steps(x64):
    def both(x, y):
        return error(x, y), {"fitted": X @ x}

    def run(lam):
        options = {"solver": ISTA(STEP), "has_aux": True, "history": True, "max_iter": 5000}
        return jr.minimize(both, np.zeros(6), jr.lasso(lam), (y,), **options)

    found, third = run(0.1), unrolled(ISTA(STEP), jr.lasso(0.1), 3).x
    assert found.converged and len(found.history) == found.n_iter
    assert_allclose(found.history[2], error(third, y) + jr.lasso(0.1)(third))
    assert_allclose(found.aux["fitted"], X @ found.x)
    slopes, traced = jax.jit(
        jax.jacfwd(lambda lam: ((r := run(lam)).aux["fitted"], r), has_aux=True)
    )(0.1)
    assert_allclose(slopes, (run(0.1001).aux["fitted"] - found.aux["fitted"]) / 1e-4, atol=1e-4)
    assert traced.history.shape == (5000,)
    assert_allclose(traced.history[-1], found.value)
    with pytest.raises(ValueError, match="pass has_aux=True"):
        jr.minimize(both, np.zeros(6), None, (y,))
