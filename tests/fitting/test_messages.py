"""Errors and warnings that name their cause."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from problems import G, H, S, T, Y

import jaxreg as jr
from jaxreg import estimators

DATES = pd.date_range("2020-01-01", periods=8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": pd.DataFrame({"day": DATES})}, r"dates or durations: \['day'\].*dt\.days"),
        ({"y": pd.Series(DATES - DATES[0])}, "dates or durations"),
        ({"X": pl.DataFrame(H).lazy()}, r"X\.collect\(\)"),
        ({"y": pl.DataFrame({"y": Y > 5}).lazy(), "loss": "logistic"}, r"y\.collect\(\)"),
        ({"l1_ratio": 0.3}, r"elastic_net\(lam, l1_ratio"),
        ({"weights": Y}, "sample_weight for rows"),
        ({"standardise": True}, "Is standardise standardize"),
        ({"loss": "binomial"}, "called 'logistic'"),
        ({"loss": "gaussian"}, "called 'squared'"),
        ({"family": "binomial"}, "called loss"),
        ({"score": "nonsense"}, "score must be one of"),
        ({"y": [*"aaabbbb", "rare"], "loss": "multinomial"}, "class 'rare', of which y has 1 row"),
        ({"y": [*"aaaaaaa", "rare"], "loss": "logistic"}, "class 'rare', of which y has 1 row"),
        ({"y": Y, "loss": "logistic"}, "proportions between 0 and 1"),
        ({"y": Y / 10, "loss": "multinomial"}, 'proportions: use loss="logistic"'),
        ({"y": S[:8, ::-1], "loss": "cox"}, "order time, event"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jr.cross_validate(**{"X": H, "y": Y, "family": jr.lasso, "cv": 2, **changes})


def test_an_estimator_names_a_lazy_frame():
    with pytest.raises(TypeError, match="collect"):
        estimators.Lasso().fit(pl.DataFrame(H).lazy(), Y)


def test_a_kink_in_users_code_is_named():
    with pytest.warns(jr.ConvergenceWarning, match="custom loss must be smooth") as caught:
        jr.fit(G, T, jr.lasso(0.01), loss=lambda eta, y: jnp.abs(eta - y))
    assert "rounding" not in str(caught[0].message)
    kinked = jr.custom_penalty(lambda coef: jnp.abs(coef).sum())
    with pytest.warns(jr.ConvergenceWarning, match="without a prox must be smooth"):
        jr.fit(G, T, kinked(0.1), max_iter=500)


def test_a_drop_in_names_its_own_keywords():
    with pytest.warns(jr.GridEdgeWarning, match="pass alphas"):
        estimators.LassoCV(alphas=np.array([0.5, 0.4])).fit(G, T)
