import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from problems import seeds
from sklearn.linear_model import lasso_path

import jaxreg as jr
from jaxreg.selection import stability


def problem(seed=0, n=120, p=80):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    return X, X[:, :3] @ [1.5, -1.0, 1.0] + rng.standard_normal(n)


def test_probabilities_and_the_bound_are_those_of_scikit_learns_fits(monkeypatch):
    (X, y), lams, halves, job = problem(), [0.9, 0.5, 0.3], [], stability.Job
    monkeypatch.setattr(
        stability, "Job", lambda *given: halves.extend(given[-1][:-1]) or job(*given)
    )
    found = jr.stability_selection(X, y, jr.lasso, lams[::-1], n_subsamples=10, threshold=0.7)
    assert (np.sum(halves, axis=0) == 5).all() and (np.sum(halves, axis=1) == 60).all()
    centred = ([a[half > 0] - a[half > 0].mean(axis=0) for a in (X, y)] for half in halves)
    supports = np.array([lasso_path(*each, alphas=lams, tol=1e-10)[1].T != 0 for each in centred])
    assert_allclose(found.paths, supports.mean(axis=0))
    assert_allclose(
        found.false_selections, supports.any(axis=1).sum(axis=1).mean() ** 2 / (0.4 * 80)
    )


def test_false_selections_stay_under_their_bound_and_true_ones_are_found():
    found = [jr.stability_selection(*problem(seed), jr.lasso, n_subsamples=40) for seed in seeds(8)]
    assert all(each.converged and 0.5 < each.false_selections <= 1 for each in found)
    assert np.mean([each.support[3:].sum() for each in found]) <= 1
    assert np.mean([each.support[:3] for each in found]) > 0.9


def test_classes_names_and_unpenalized_features():
    X, y = problem(n=300, p=60)
    frame = pd.DataFrame(X).add_prefix("gene ")
    kept = {f"gene {j}": 0 for j in range(50, 60)}
    found = jr.stability_selection(
        frame, y > 0, lambda lam: jr.lasso(lam, kept), loss="logistic", n_subsamples=20
    )
    assert found.selected == ("gene 0", "gene 1", "gene 2", *kept)
    assert "13 of 60" in repr(pickle.loads(pickle.dumps(found)))


def test_under_jit(x64):
    def run(y):
        return jr.stability_selection(X, y, jr.lasso, [0.9, 0.3], n_subsamples=6)

    X, y = problem(n=40, p=10)
    assert_allclose(jax.jit(run)(y).paths, run(y).paths, rtol=1e-6)


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        (jr.ridge, {}, "must set coefficients to zero"),
        (jr.lasso, {"threshold": 0.5}, "over 0.5"),
        (jr.lasso, {"n_subsamples": 7}, "must be even"),
    ],
)
def test_what_has_no_bound_is_refused(family, options, message):
    with pytest.raises(ValueError, match=message):
        jr.stability_selection(*problem(), family, **options)
