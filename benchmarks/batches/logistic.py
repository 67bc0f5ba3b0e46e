"""Batches of logistic lassos in float32, beside hand-written JAX."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit
from sklearn.datasets import load_breast_cancer

import jaxreg
from benchmarks.batches.solvers import handwritten_logistic
from benchmarks.timing import first_and_warm


def _ours(X, y, w, lam):
    fit = jaxreg.fit(X, y, jaxreg.lasso(lam), loss="logistic", sample_weight=w)
    return jnp.append(fit.coef, fit.intercept)


def _violation(coef, X, y, w, lam):
    """Of the KKT conditions, as a share of lambda."""
    gradient, coef = (w * (expit(X @ coef[:-1] + coef[-1]) - y)) @ X / w.sum() / lam, coef[:-1]
    return np.where(coef == 0, abs(gradient) - 1, abs(gradient + np.sign(coef))).max(initial=0)


def beside_handwritten():
    rng, (X, y) = np.random.default_rng(0), load_breast_cancer(return_X_y=True)
    X, many = (X - X.mean(axis=0)) / X.std(axis=0), rng.standard_normal((300, 200, 15))
    labels = many[..., :3].sum(axis=-1) > rng.logistic(size=(300, 200))
    batches = {
        "200 bootstraps of breast cancer, 569 x 30": (X, y, rng.poisson(1.0, (200, 569)), 0.01),
        "200 lambdas on breast cancer": (X, y, np.ones(569), np.geomspace(0.3, 0.001, 200)),
        "300 uncorrelated data sets of 200 x 15": (many, labels, np.ones(200), 0.02),
    }
    for name, given in batches.items():
        given = jax.tree.map(np.float32, given)
        axes = [0 if a.ndim > usual else None for a, usual in zip(given, (2, 1, 1, 0), strict=True)]
        row, times = {"fits": name}, []
        for label, solve in (("jaxreg", _ours), ("hand-written", handwritten_logistic)):
            _, warm, found = first_and_warm(jax.jit(jax.vmap(solve, axes)), *given)
            judge = np.vectorize(_violation, signature="(q),(n,p),(n),(n),()->()")
            times.append(warm)
            row[label] = f"{warm * 1e3:.0f} ({judge(np.float64(found), *given).max():.0e})"
        yield row | {"ratio": f"{times[1] / times[0]:.2f}"}
