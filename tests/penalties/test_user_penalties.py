"""Penalties written outside the package, as a subclass or as functions."""

import pickle

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import least_squares, minimizer
from new_penalty import Berhu
from numpy.testing import assert_allclose
from problems import correlated

import jaxreg as jr
from jaxreg.solvers import auto

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.GridEdgeWarning")

X, y = correlated(50, 400)
SCALES = np.linspace(0.5, 2, 400)
# Its functions hold a value for every feature, so they cannot be called on a working set.
weighted = jr.custom_penalty(
    lambda coef: (SCALES * abs(coef).T).sum(),
    lambda v, step: v - jnp.clip(v, -(SCALES * step.T).T, (SCALES * step.T).T),
    separable=True,
)


def test_a_subclass_matches_cvxpy_in_both_engines():
    def berhu(b):
        return cp.norm1(b) + cp.sum_squares(cp.pos(cp.abs(b) - 0.3)) / 0.6

    expected, _ = minimizer(least_squares(X[:, :80], y), [berhu], 0.2, (80,))
    penalty = pickle.loads(pickle.dumps(2 * Berhu(0.1, 0.3)))
    for solver in ("auto", "fista"):
        assert_allclose(jr.fit(X[:, :80], y, penalty, solver=solver).coef, expected, atol=1e-5)


def test_a_subclass_is_differentiable_in_its_fields(x64):
    def score(delta):
        return jr.cv_score(X[:, :20], y, Berhu(0.2, delta), cv=3)

    expected = (score(0.3 + 1e-6) - score(0.3 - 1e-6)) / 2e-6
    assert_allclose(jax.jit(jax.grad(score))(0.3), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("loss", "target"),
    [("squared", y), ("squared", np.c_[y, X[:, 0]]), ("multinomial", np.digitize(y, [-1, 1]))],
)
def test_a_separable_penalty_gets_working_sets(loss, target, monkeypatch):
    options = {"lams": np.array([0.6, 0.3, 0.2]) * (1 if loss == "squared" else 0.3), "cv": 3}
    expected = jr.cross_validate(X, target, lambda lam: jr.lasso(lam, SCALES), loss=loss, **options)
    sizes, rule = [], auto.inner_methods

    def spy(subproblem, tolerance):
        sizes.append(subproblem.coef.shape[-1])
        return rule(subproblem, tolerance)

    monkeypatch.setattr(auto, "inner_methods", spy)
    found = jr.cross_validate(X, target, weighted, loss=loss, **options)
    assert 0 < max(sizes) < 200
    assert_allclose(found.scores, expected.scores, rtol=1e-4)
    assert ((found.best.coef == 0) == (expected.best.coef == 0)).all()


def test_working_sets_find_the_features_that_a_penalty_moves_off_zero():
    guess = np.where(np.arange(400) % 50 == 7, 0.5, 0)
    near = jr.custom_penalty(
        lambda coef, guess: abs(coef - guess).sum(),
        lambda v, step, guess: v - jnp.clip(v - guess, -step, step),
        separable=True,
    )
    expected = guess + jr.fit(X, y - X @ guess, jr.lasso(0.3)).coef
    assert_allclose(jr.fit(X, y, near(0.3, guess=guess)).coef, expected, atol=1e-7)


def test_mistakes_in_a_subclass_are_named():
    class Summed(Berhu):
        def value(self, coef):
            return abs(coef).sum()

    class NoProx(jr.Penalty):
        def value(self, coef):
            return 0 * coef

    with pytest.raises(ValueError, match=r"Summed\.value must give one number for each lane"):
        jr.fit(X, y, Summed(0.1))
    with pytest.raises(TypeError, match="proximal_map"):
        NoProx()
    with pytest.raises(TypeError, match="list its numbers as fields"):

        class Plain(jr.Penalty):
            def __init__(self, lam):
                self.lam = lam


def test_a_prox_that_disagrees_with_its_value_is_refused():
    class Doubled(Berhu):
        def value(self, coef):
            return 2 * super().value(coef)

    squares = jr.custom_penalty(lambda coef: (coef**2).sum(), lambda v, step: v / (1 + step))
    for penalty in (Doubled(1e-6), squares(0.1)):
        with pytest.raises(ValueError, match="does not agree with its value"):
            jr.fit(X, y, penalty)
        with pytest.raises(ValueError, match="does not agree with its value"):
            jr.minimize(lambda x: (x**2).sum(), np.ones(3), penalty)


def test_mistakes_in_a_structure_or_a_strength_are_named():
    class Misspelt(Berhu):
        structure = jr.Structure(coupling="entries")

    with pytest.raises(TypeError, match="coupling is one of"):
        jr.fit(X, y, Misspelt(0.1))
    with pytest.raises(ValueError, match="strength must be at least 0"):
        jr.fit(X, y, Berhu(-0.1))
    with pytest.raises(TypeError, match="without an annotation"):

        class Annotated(Berhu):
            structure: jr.Structure = jr.Structure()


def test_the_tutorial_penalty_is_differentiable_at_zero_strength(x64):
    def coef(lam):
        return jr.fit(X[:, :5], y, Berhu(lam, 9.0)).coef

    expected = jax.jacfwd(lambda lam: jr.fit(X[:, :5], y, jr.lasso(lam)).coef)(0.0)
    assert_allclose(jax.jacfwd(coef)(0.0), expected, rtol=1e-5)
