"""One job for one contender: `python -m benchmarks.accelerator.jobs JOB jaxreg|peer`.

It prints a line of JSON for each measurement. On a CPU the problems shrink.
"""

import json
import sys
import warnings

import jax
import numpy as np
from sklearn.linear_model import ElasticNetCV, LogisticRegressionCV
from sklearn.model_selection import PredefinedSplit

import jaxreg
from benchmarks import judge
from benchmarks.batches import solvers
from benchmarks.batches.small import Batch
from benchmarks.problem import Problem, Solution
from benchmarks.timing import first_and_warm, seconds

DEVICE = jax.devices()[0]
ON_CPU = DEVICE.platform == "cpu"
PLACED = {"solver": "fista"} if ON_CPU else {"device": DEVICE}
# Rows, features, l1_ratios and the loss.
CROSS_VALIDATIONS = {
    "grid": (1000, 5000, np.arange(1, 12) / 11, "squared"),
    "tall": (100_000, 2000, np.ones(1), "squared"),
    "logistic": (20_000, 2000, np.ones(1), "logistic"),
}


def report(**measured):
    job = dict(zip(("job", "contender"), sys.argv[1:], strict=True))
    print(json.dumps(job | {"device": DEVICE.device_kind, "jax": jax.__version__} | measured))


def simulated(n, p):
    n, p = (n // 20, p // 20) if ON_CPU else (n, p)
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p), np.float32).astype(float)
    return X, X[:, : p // 100].sum(axis=1) + rng.standard_normal(n)


def cross_validation(n, p, ratios, loss, ours):
    """Ten folds and 100 lambdas, from NumPy arrays, so that the time includes the transfer."""
    X, y = simulated(n, p)
    y, folds = 1.0 * (y > 0) if loss == "logistic" else y, np.arange(len(y)) % 10
    if not ours:
        shared = {"cv": PredefinedSplit(folds), "n_jobs": -1, "max_iter": 10_000}
        model = ElasticNetCV(l1_ratio=ratios, eps=1e-2, tol=5e-6, **shared)
        if loss == "logistic":
            strongest = 1 / abs((y - y.mean()) @ X).max()
            Cs = strongest * np.geomspace(1, 100, 100)
            model = LogisticRegressionCV(Cs=Cs, l1_ratios=[1], solver="saga", **shared)
        return report(peer=type(model).__name__, seconds=seconds(model.fit, X, y)[0])

    options = {"grid": {"l1_ratio": ratios}, "cv": folds, "min_ratio": 1e-2, "loss": loss} | PLACED
    for dtype, limit in ((np.float64, 1e-6), (np.float32, 1e-4)):
        first, warm, cv = first_and_warm(
            lambda X: jaxreg.cross_validate(X, y, jaxreg.elastic_net, **options), X.astype(dtype)
        )
        path = (np.asarray(a, float) for a in (cv.path.lams, cv.path.coef, cv.path.intercept))
        ratio, unused = float(cv.best_params["l1_ratio"]), np.empty(0)
        problem = Problem(X, y, unused, unused, unused, loss, "elastic_net", ratio)
        gap = judge.assess(problem, Solution(*path)).error
        report(dtype=dtype.__name__, first=first, seconds=warm, gap=gap, solver=cv.solver)
        if not (cv.converged and gap <= limit):
            sys.exit("not accurate")


def batch(ours):
    arguments, axes = Batch("data sets", 500 if ON_CPU else 20_000, 100, 20, 0.9).arguments()
    solve = solvers.ours(jaxreg.lasso) if ours else solvers.handwritten_lasso
    first, warm, coef = first_and_warm(jax.jit(jax.vmap(solve, axes)), *arguments)
    X, y, _, lam = jax.device_get(arguments)
    error = float(abs(coef[0] - solvers.scikit_learn(X[0], y[0], None, lam, tol=1e-14)).max())
    report(first=first, seconds=warm, error=error)
    if ours and not error < 1e-5:
        sys.exit("not accurate")


def gradient(ours):
    """Of a five-fold score in lambda. The peer is the CPU engine's central difference."""
    X, y = simulated(1000, 5000)

    def score(lam, X, **options):
        return jaxreg.cv_score(X, y, jaxreg.lasso(lam), **options)

    if not ours:
        taken, slope = seconds(lambda: (score(0.200001, X) - score(0.199999, X)) / 2e-6)
        return report(seconds=taken, slope=float(slope))
    with jax.enable_x64(True):
        function = jax.jit(jax.grad(lambda lam, X: score(lam, X, **PLACED)))
        first, warm, slope = first_and_warm(function, 0.2, jax.device_put(X))
    report(first=first, seconds=warm, slope=float(slope))
    if not np.isfinite(slope):
        sys.exit("not finite")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    name, is_ours = sys.argv[1], sys.argv[2] == "jaxreg"
    if name in CROSS_VALIDATIONS:
        cross_validation(*CROSS_VALIDATIONS[name], is_ours)
    else:
        {"batch": batch, "gradient": gradient}[name](is_ours)
