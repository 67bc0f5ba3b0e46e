"""One of everything that users may have pickled, and what each should still give.

A release adds its own folder under `stored/`, by running this file with that release installed:

    python tests/stored_objects.py tests/stored/format_N
"""

import pickle
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxreg as jr
from jaxreg import estimators

_rng = np.random.RandomState(0)
X = pd.DataFrame(_rng.standard_normal((24, 4)), columns=list("abcd"))
y = X["a"] - X["b"] + _rng.standard_normal(24) / 2
STAMPED = X.assign(d=1.7e9 + 3 * X["a"])
LABELS = np.where(y > 0, "yes", "no")
CLASSES = np.array(["low", "mid", "high"])[np.digitize(y, [-0.5, 0.5])]
COUNTS = _rng.poisson(np.exp(y / 2))
SURVIVAL = np.c_[np.exp(-y), np.arange(24) % 4 > 0]
POINT = np.array([3.0, -1.5, 0.25, 1.0])


def gamma_loss(eta, y):
    return y * jnp.exp(-eta) + eta


def exponential(eta):
    return jnp.exp(eta)


def distance(coef, guess):
    return jnp.abs(coef - guess).sum()


def towards(v, step, guess):
    return v - jnp.clip(v - guess, -step, step)


def quartic(coef):
    return (coef**4).sum()


def penalties():
    return {
        "lasso": jr.lasso(0.1),
        "lasso_by_name": jr.lasso(0.1, {"a": 0}),
        "ridge": jr.ridge(0.1, [1, 2, 0, np.inf]),
        "elastic_net": jr.elastic_net(0.1, 0.3),
        "adaptive_lasso": jr.adaptive_lasso(0.1, 0.5, jr.ridge(0.1)),
        "mcp": 2 * jr.mcp(0.1),
        "scad": jr.scad(0.1),
        "lq_convex": jr.lq(0.1, 1.5),
        "lq_concave": jr.lq(0.1, 0.5),
        "slope": jr.slope(0.1, jr.benjamini_hochberg(4)),
        "group_lasso": jr.group_lasso(0.1, ["u", "v", "u", "v"]),
        "group_lasso_by_name": jr.group_lasso(0.1, {"g": ["c", "d"]}, {"a": 0}),
        "row_groups": jr.group_lasso(0.1),
        "sparse_group_lasso": jr.sparse_group_lasso(0.1, [0, 0, 1, 1]),
        "nuclear": jr.nuclear(0.1),
        "total_variation": jr.total_variation(0.1),
        "fused_lasso": jr.fused_lasso(0.1),
        "quadratic": jr.quadratic(0.1, np.eye(4) + 1),
        "box": jr.box(-0.5, {"a": 0.5}),
        "nonnegative": jr.nonnegative(),
        "constrained": jr.constrained(jr.lasso(1.0), 1.0),
        "custom": jr.custom_penalty(distance, towards, separable=True)(0.1, guess=POINT),
        "smooth": jr.custom_penalty(quartic)(0.1),
    }


def losses():
    return {
        "huber": jr.losses.huber(),
        "cox": jr.losses.cox("breslow"),
        "custom": jr.losses.custom(gamma_loss, exponential),
    }


def results():
    small, search = jr.lasso(0.05), {"n_lams": 4, "min_ratio": 0.01}
    with jax.enable_x64(True):
        in_64_bit_mode = jr.cross_validate(STAMPED.drop(columns="a"), y, jr.lasso, cv=3, **search)
    return {
        "fit": jr.fit(X, y, small),
        "float32": jr.fit(X.astype("float32"), y.astype("float32"), small),
        "responses": jr.fit(X, np.c_[y, y**2], small),
        "huber": jr.fit(X, y, small, loss="huber"),
        "logistic": jr.fit(X, LABELS, small, loss="logistic"),
        "multinomial": jr.fit(X, CLASSES, small, loss="multinomial"),
        "poisson": jr.fit(X, COUNTS, small, loss="poisson", offset=X["c"] / 9),
        "cox": jr.fit(X, SURVIVAL, small, loss="cox"),
        "custom": jr.fit(X, np.exp(y), small, loss=losses()["custom"]),
        "path": jr.path(X, y, jr.lasso, **search),
        "cv": jr.cross_validate(X, y, jr.elastic_net, grid={"l1_ratio": [0.5, 1]}, cv=3, **search),
        "in_64_bit_mode": in_64_bit_mode,
        "relaxed": jr.relaxed_lasso(X, y, cv=3, **search),
        "tuned": jr.tune(X, y, jr.ridge, 1.0, cv=3, steps=2, outer_cv=2),
        "minimum": jr.minimize(lambda b: ((b["w"] - POINT) ** 2).sum(), {"w": 0 * POINT}, small),
        "criteria": jr.information_criteria(X, y, jr.lasso, **search),
        "diagnostics": jr.ridge_diagnostics(X, y, [1.0, 0.1]),
        "decomposition": jr.error_decomposition(X, POINT, jr.ridge, [1.0, 0.1], n_draws=3),
    }


def fitted_estimators():
    search = {"n_lams": 4, "min_ratio": 0.05, "cv": 3}
    models = [
        estimators.Lasso(0.1).fit(X, y),
        estimators.ElasticNet(0.1).fit(X, np.c_[y, y**2]),
        estimators.Ridge().fit(X, y),
        estimators.LassoCV(alphas=4, cv=3).fit(X, y),
        estimators.ElasticNetCV(alphas=4, cv=3, l1_ratio=[0.5, 1]).fit(X, y),
        estimators.RidgeCV().fit(X, y),
        estimators.PenalizedRegressor(jr.mcp(0.1), loss="huber").fit(X, y),
        estimators.PenalizedRegressorCV(**search).fit(X, y),
        estimators.PenalizedClassifier().fit(X, CLASSES),
        estimators.PenalizedClassifierCV(**search).fit(X, LABELS),
    ]
    return {type(model).__name__: model for model in models}


_READINGS = (
    *("coef", "intercept", "lams", "lam_min", "lam_1se", "mean", "se", "df", "aic", "bic", "loo"),
    *("gcv", "error", "variance", "value", "loss", "coef_", "intercept_", "alpha_", "lam_"),
)


def observe(name, stored):
    """The numbers that a user would get from a stored object."""
    if isinstance(stored, jr.Penalty):
        return jr.fit(X, y, stored).coef
    if isinstance(stored, jr.losses.Loss):
        target = {"loss-cox": SURVIVAL, "loss-custom": np.exp(y)}.get(name, y)
        return jr.fit(X, target, jr.lasso(0.05), loss=stored).coef
    values = [getattr(stored, reading, None) for reading in _READINGS]
    values = [value for value in values if isinstance(value, np.ndarray | jax.Array | float)]
    rows = STAMPED.drop(columns="a") if name == "result-in_64_bit_mode" else X
    if hasattr(stored, "predict"):
        values.append(getattr(stored, "predict_proba", stored.predict)(rows))
    return np.concatenate([np.ravel(np.asarray(value, float)) for value in values])


if __name__ == "__main__":
    # Imported by name, so that the pickles name this module's functions and not __main__'s.
    import stored_objects as own

    folder, observed = Path(sys.argv[1]), {}
    kinds = {"penalty": own.penalties, "loss": own.losses, "result": own.results}
    for kind, make in (kinds | {"estimator": own.fitted_estimators}).items():
        for label, made in make().items():
            (folder / f"{kind}-{label}.pkl").write_bytes(pickle.dumps(made))
            observed[f"{kind}-{label}"] = own.observe(f"{kind}-{label}", made)
    np.savez(folder / "observed.npz", **observed)
