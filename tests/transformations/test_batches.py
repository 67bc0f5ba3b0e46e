"""`vmap`: compiled for small problems, and shared in NumPy for large ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import correlated

import jaxreg as jr
from jaxreg.solvers import auto, engine
from jaxreg.tracing import routine

X, y = (a.astype(np.float32) for a in correlated(40, 12))
RANDOM = np.random.default_rng(0)
BATCHES = {
    "lam": np.float32([0.1, 0.5, 0.02, 0.3, 0.2]),
    "w": RANDOM.poisson(1.0, (5, 40)).astype(np.float32),
    "y": np.float32((y + RANDOM.standard_normal((5, 40))) * np.c_[[1, 1e4, 1, 1, 3]]),
    "X": X + RANDOM.standard_normal((5, 40, 12)).astype(np.float32),
}
ONE = {"lam": np.float32(0.1), "w": np.ones(40, np.float32), "y": y, "X": X}


def fitted(family):
    return lambda a: jr.fit(a["X"], a["y"], family(a["lam"]), sample_weight=a["w"])


def mapped(function, *names):
    """The batch's results, and each element's arguments in float64."""
    given = ONE | {name: BATCHES[name] for name in names}
    axes = {name: 0 if name in names else None for name in ONE}
    each = [ONE | {name: BATCHES[name][i] for name in names} for i in range(5)]
    return jax.jit(jax.vmap(function, (axes,)))(given), jax.tree.map(np.float64, each)


@pytest.fixture
def engine_calls(monkeypatch):
    """Treat every problem as large, and record the folds, lambdas and outputs of each solve."""
    calls, solve = [], engine.Engine.solve

    def spy(self, request, settings, digest):
        calls.append((self._problem.n_folds, settings.n_lams, self._problem.n_outputs))
        return solve(self, request, settings, digest)

    monkeypatch.setattr(auto, "most_sharing", lambda *_: 0)
    monkeypatch.setattr(engine.Engine, "solve", spy)
    monkeypatch.setattr("jaxreg.problem.problem._COPIED_ENTRIES", 0)
    return calls


@pytest.mark.parametrize("name", BATCHES)
@pytest.mark.gpu
def test_a_small_batch_is_compiled_and_equals_a_loop(name, monkeypatch):
    monkeypatch.setattr(routine, "CPU_ENTRIES", 700)  # chunks of two, and the last overlaps
    fits, each = mapped(fitted(jr.elastic_net), name)
    assert fits.converged.all() and fits.solver[0] == "DouglasRachford"
    assert_allclose(fits.coef, [fitted(jr.elastic_net)(a).coef for a in each], 1e-5, 1e-6)


@pytest.mark.parametrize("family", [jr.lasso, jr.ridge])
@pytest.mark.parametrize(
    ("names", "first_call"),
    [
        (["lam"], (1, 5, 1)),
        (["w"], (5, 1, 1)),
        (["w", "lam"], (5, 1, 1)),
        (["y", "lam"], (1, 1, 5)),
        (["X"], (1, 1, 1)),
    ],
)
def test_a_large_batch_with_one_x_is_one_call_of_the_engine(
    family, names, first_call, engine_calls
):
    fits, each = mapped(fitted(family), *names)
    assert fits.converged.all() and engine_calls[0] == first_call
    assert len(engine_calls) == 5 if names == ["X"] else len(engine_calls) < 5
    assert_allclose(fits.coef, [fitted(family)(a).coef for a in each], 1e-5, 1e-6)


@pytest.mark.parametrize("large", [False, True])
def test_derivatives_of_a_batch_match_the_closed_form(large, request):
    if large:
        request.getfixturevalue("engine_calls")
    centred = np.float64(X) - X.mean(axis=0)
    inverses = np.linalg.inv(centred.T @ centred / 40 + BATCHES["lam"][:, None, None] * np.eye(12))
    slopes = jax.vmap(jax.jacfwd(lambda lam: jr.fit(X, y, jr.ridge(lam)).coef))(BATCHES["lam"])
    assert_allclose(slopes, -inverses @ inverses @ centred.T @ y / 40, rtol=1e-3, atol=1e-4)
    hat = jax.jit(jax.jacrev(lambda y: jr.fit(X, y, jr.ridge(0.1)).coef))(y)
    assert_allclose(hat, inverses[0] @ centred.T / 40, atol=1e-5)


@pytest.mark.parametrize("large", [False, True])
def test_one_bad_element_spoils_no_other(large, request):
    if large:
        request.getfixturevalue("engine_calls")
    spoiled, w = X.copy(), np.ones((3, 40), np.float32)
    spoiled[7, 2], w[:2, 7], w[1, 0] = np.nan, 0, -1
    fits = jax.jit(jax.vmap(fitted(jr.lasso), ({"w": 0, "X": None, "y": None, "lam": None},)))(
        ONE | {"X": spoiled, "w": w}
    )
    assert fits.converged.tolist() == [True, False, False]
    assert_allclose(fits.coef[0], fitted(jr.lasso)(ONE | {"w": w[0]}).coef, atol=1e-6)


def test_nested_and_empty_batches():
    def coef(y, lam):
        return jr.fit(X, y, jr.ridge(lam)).coef

    grid = jax.vmap(jax.vmap(coef, (None, 0)), (0, None))
    found = grid(BATCHES["y"], BATCHES["lam"])
    assert_allclose(found[2, 3], coef(BATCHES["y"][2], BATCHES["lam"][3]), atol=1e-6)
    assert jax.eval_shape(grid, BATCHES["y"], jnp.zeros(0)).shape == (5, 0, 12)


@pytest.mark.parametrize("large", [False, True])
def test_standardizing_without_an_intercept_keeps_the_scale_of_a_far_column(large, request, x64):
    if large:
        request.getfixturevalue("engine_calls")
    far = np.float64(X[:, :3]) + np.array([1e6, 0, 0])
    rows = np.vstack([far, np.diag(far.std(axis=0)) * (40 * 0.1) ** 0.5])
    expected = np.linalg.lstsq(rows, np.r_[y, 0, 0, 0] + 0.0)[0]
    fit = jax.jit(lambda X: jr.fit(X, y, jr.ridge(0.1), fit_intercept=False, standardize=True))(far)
    assert_allclose(fit.coef, expected, rtol=1e-6)
