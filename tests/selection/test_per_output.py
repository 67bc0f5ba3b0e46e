"""A lambda for each response must be what each response would choose alone."""

import pickle

import jax
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from problems import correlated
from sklearn.metrics import median_absolute_error

import jaxreg as jr

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.GridEdgeWarning")

LAMS = np.geomspace(1e-3, 30, 9)


def responses(X):
    """From no noise to nothing else, in unequal units."""
    rng = np.random.default_rng(1)
    noise = rng.standard_normal((len(X), 4)) * [0, 0.5, 3, 1]
    return (X[:, :3] @ rng.standard_normal((3, 4)) * [1, 1, 1, 0] + noise) * [1, 1e3, 1, 1] + 5


def assert_as_alone(X, family, Y=None, call=jr.cross_validate, **options):
    Y = responses(X) if Y is None else Y
    cv = call(X, Y, family, LAMS, cv=4, per_output=True, **options)
    assert cv.converged
    for i, y in enumerate(Y.T):
        alone = jr.cross_validate(X, y, family, LAMS, cv=4, **options)
        assert_allclose(cv.scores[..., i], alone.scores, rtol=1e-4, atol=1e-12)
        assert_allclose(cv.se[..., i], alone.se, rtol=1e-3, atol=1e-12)
        assert_allclose([cv.lam_min[i], cv.lam_1se[i]], [alone.lam_min, alone.lam_1se])
        assert_allclose([cv.best.lam[i], cv.best_1se.lam[i]], [alone.lam_min, alone.lam_1se])
        assert {name: values[i] for name, values in cv.best_params.items()} == alone.best_params
        for ours, theirs in ((cv.best, alone.best), (cv.best_1se, alone.best_1se)):
            assert_allclose(ours.predict(X)[:, i], theirs.predict(X), rtol=1e-5, atol=1e-6)
    return cv


DESIGNS = {
    "tall": correlated(60, 8)[0],
    "wide": correlated(24, 50)[0],
    "tied eigenvalues": np.tile(scipy.linalg.hadamard(8)[:, 1:] * 1.0, (8, 1)),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_ridge_needs_no_fit_in_any_fold(name, monkeypatch):
    X = DESIGNS[name]
    options = (
        {"sample_weight": 1 + np.arange(len(X)) % 3, "standardize": True} if name == "tall" else {}
    )
    cv = assert_as_alone(X, jr.ridge, **options)
    assert np.isnan(cv.gap).all() and cv.solver == ("Spectral",)
    assert "4 responses" in repr(pickle.loads(pickle.dumps(cv)))


@pytest.mark.parametrize(
    ("family", "options"),
    [
        (jr.elastic_net, {"grid": {"l1_ratio": [0.0, 1.0]}}),
        (jr.ridge, {"score": "r2"}),
        (jr.lasso, {"score": median_absolute_error}),
        (jr.ridge, {"loss": "poisson"}),
    ],
)
def test_any_separable_family_loss_and_score(family, options):
    X = DESIGNS["tall"]
    counts = np.random.default_rng(0).poisson(np.exp(X[:, :3] * [1, 0.3, 0]))
    assert_as_alone(X, family, counts if "loss" in options else None, **options)


def test_under_jit(x64):
    def call(X, Y, *others, **options):
        return jax.jit(lambda Y: jr.cross_validate(X, Y, *others, **options))(Y)

    assert_as_alone(DESIGNS["tall"], jr.ridge, call=call)


def test_a_default_grid_reaches_a_response_in_small_units():
    X = DESIGNS["tall"]
    Y = np.c_[responses(X)[:, 1] * 1e3, X[:, 0] + 0.1 * np.sin(np.arange(60))]
    assert_allclose(jr.cross_validate(X, Y, jr.lasso, per_output=True).best.coef[0, 1], 1, 0.05)


def test_what_ties_responses_together_is_refused():
    X = DESIGNS["tall"]
    with pytest.raises(ValueError, match="ties the responses together"):
        jr.cross_validate(X, responses(X), jr.group_lasso, per_output=True)
    for y, loss in ((X[:, 0], "squared"), (np.arange(60) % 3, "multinomial")):
        with pytest.raises(ValueError, match="a column for each response"):
            jr.cross_validate(X, y, jr.ridge, loss=loss, per_output=True)
