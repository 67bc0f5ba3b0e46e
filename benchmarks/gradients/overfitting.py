"""Whether more hyperparameters predict better, at 100 rows and 300 features over 10 seeds."""

import numpy as np

import jaxreg
from benchmarks.gradients.shared import signals, simulate

N, P = 100, 300
SEEDS = range(200, 210)  # not those that the defaults were chosen on
SPREAD, CLUSTERED = np.arange(0, P, 30), np.arange(0, 30, 3)
CASES = {
    "300 per-feature weights": (P, SPREAD),
    "10 blocks, signal spread evenly": (10, SPREAD),
    "10 blocks, signal in one": (10, CLUSTERED),
}


def error_on_new_data():
    for name, case in CASES.items():
        means = np.mean([_errors(*case, seed) for seed in SEEDS], axis=0)
        columns = ("one lambda", "default", "`shrinkage=0`")
        cells = (f"{error:.2f} (CV {loss:.2f})" for error, loss in means)
        yield {"tuned": name, **dict(zip(columns, cells, strict=True))}


def _errors(n_blocks, positions, seed):
    rng = np.random.default_rng(seed)
    data = simulate(N, signals(P, positions, rng), 0.5, rng)
    blocks, (X, y) = np.arange(P) * n_blocks // P, data[:2]
    single = jaxreg.cross_validate(X, y, jaxreg.lasso, cv=5)
    results = [(data.error(single.best), single.mean.min())]
    for shrinkage in ("auto", 0):
        init = np.full(n_blocks, 0.3)
        tuned = jaxreg.tune(X, y, lambda w: jaxreg.lasso(1.0, w[blocks]), init, shrinkage=shrinkage)
        results.append((data.error(tuned.best), tuned.loss))
    return results
