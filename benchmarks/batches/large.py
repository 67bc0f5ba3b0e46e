"""Batches that share one large X."""

import warnings

import jax
import numpy as np

import jaxreg
from benchmarks.gradients.shared import signals, simulate
from benchmarks.timing import first_and_warm


def beside_eager():
    """`jit(vmap(fit))` beside the eager call that does the same work."""
    for n, p in [(500, 100), (200, 400), (500, 3000)]:
        yield from _shared(n, p)


def _shared(n, p):
    rng = np.random.default_rng(0)
    X, y = simulate(n, signals(p, np.arange(0, p, p // 20), rng), 0.7, rng)[:2]
    lams, Y = np.geomspace(1, 0.05, 100), y + rng.standard_normal((20, n))
    folds, penalty = np.arange(n) % 20, jaxreg.lasso(0.1)
    pairs = {
        "100 lambdas; path": (
            lambda lam: jaxreg.fit(X, y, jaxreg.lasso(lam)).coef,
            lams,
            lambda: jaxreg.path(X, y, jaxreg.lasso, lams).coef,
        ),
        "20 weights; cv_score": (
            lambda w: jaxreg.fit(X, y, penalty, sample_weight=w).coef,
            1.0 * (folds != np.arange(20)[:, None]),
            lambda: jaxreg.cv_score(X, y, penalty, cv=folds),
        ),
        "20 responses; fit": (
            lambda y: jaxreg.fit(X, y, penalty).coef,
            Y,
            lambda: jaxreg.fit(X, Y.T, penalty).coef,
        ),
    }
    for name, (one, batch, eager) in pairs.items():
        mapped, usual = first_and_warm(jax.jit(jax.vmap(one)), batch)[1], first_and_warm(eager)[1]
        times = {"vmap, ms": f"{mapped * 1e3:.1f}", "eager, ms": f"{usual * 1e3:.1f}"}
        yield {"X": f"{n} x {p}", "mapped over; eager call": name} | times


def beside_himalaya():
    """Five folds and 20 lambdas, with one chosen for each response, and a refit."""
    for shape in [(1000, 500, 3000), (500, 2000, 3000)]:
        for dtype in (np.float64, np.float32):
            yield _race(*shape, dtype)


def _race(n, p, k, dtype):
    from himalaya.kernel_ridge import KernelRidgeCV
    from himalaya.ridge import RidgeCV

    rng = np.random.default_rng(0)
    X = simulate(n, np.zeros(p), 0.7, rng).X
    Y = X @ (rng.standard_normal((p, k)) * np.geomspace(0.003, 0.3, k)) + rng.standard_normal(
        (n, k)
    )
    X, Y, lams = X.astype(dtype), Y.astype(dtype), np.geomspace(1e-2, 1e3, 20)
    folds = np.arange(n) * 5 // n

    def ours():
        with warnings.catch_warnings(action="ignore", category=jaxreg.GridEdgeWarning):
            return jaxreg.cross_validate(X, Y, jaxreg.ridge, lams, cv=folds, per_output=True)

    # Its alpha is set against a summed loss, and its kernel form is the one for wide data.
    options = {"cv": 5, "fit_intercept": True, "solver_params": {"conservative": False}}
    peer = (KernelRidgeCV if p > n else RidgeCV)(alphas=lams * 0.8 * n, **options)
    (_, own, cv), (_, theirs, _) = (
        first_and_warm(ours),
        first_and_warm(lambda: peer.fit(X, Y).best_alphas_),
    )
    same = np.isclose(peer.best_alphas_ / (0.8 * n), np.asarray(cv.lam_min), rtol=1e-3).mean()
    return {
        "rows x features x responses": f"{n} x {p} x {k}, {dtype.__name__}",
        "jaxreg, s": f"{own:.2f}",
        "himalaya, s": f"{theirs:.2f}",
        "ratio": f"{theirs / own:.1f}",
        "same lambda": f"{same:.1%}",
    }
