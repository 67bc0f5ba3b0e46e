"""Batches of small fits in float32, beside hand-written JAX, jaxopt and a scikit-learn loop."""

import statistics
from importlib.util import find_spec
from typing import NamedTuple

import jax
import numpy as np

import jaxreg
from benchmarks.batches import solvers
from benchmarks.timing import first_and_warm, seconds

_CHECKED = 20  # elements whose errors are measured, and from which the loop's time is scaled
_RIDGE = "data sets, ridge's gradient"


class Batch(NamedTuple):
    kind: str
    size: int
    n: int
    p: int
    correlation: float

    def arguments(self):
        """X, y, weights and lambda, and the axis of each that is mapped."""
        rng, own_x = np.random.default_rng(0), self.kind.startswith("data sets")
        X = rng.standard_normal((self.size,) * own_x + (self.n, self.p))
        for j in range(1, self.p):
            X[..., j] = (
                self.correlation * X[..., j - 1] + (1 - self.correlation**2) ** 0.5 * X[..., j]
            )
        own_y = own_x or self.kind == "responses"
        y = X[..., :: self.p // 5].sum(axis=-1) + rng.standard_normal(
            (self.size,) * own_y + (self.n,)
        )
        w = (
            rng.multinomial(self.n, np.ones(self.n) / self.n, self.size)
            if self.kind == "bootstrap"
            else None
        )
        lam = np.geomspace(1, 0.01, self.size) if self.kind == "lambdas" else 0.05
        axes = [0 if flag else None for flag in (own_x, own_y, w is not None, np.ndim(lam))]
        return jax.device_put(jax.tree.map(np.float32, (X, y, w, lam))), tuple(axes)


BATCHES = [
    Batch(kind, *shape, correlation)
    for kind, shape in [
        ("data sets", (1000, 100, 20)),
        ("data sets", (200, 300, 80)),
        ("data sets", (200, 60, 120)),
        ("bootstrap", (500, 500, 50)),
        ("lambdas", (1000, 500, 50)),
        ("responses", (1000, 500, 50)),
        (_RIDGE, (1000, 100, 20)),
    ]
    for correlation in (0.5, 0.98)
]


def slope_of(solve):
    """The derivative in lambda of the squared length of the fit."""
    return jax.grad(lambda *arguments: (solve(*arguments) ** 2).sum(), argnums=3)


def _exact_slope(X, y, w, lam):
    X = np.float64(X) - np.float64(X).mean(axis=0)
    system = X.T @ X / len(X) + float(lam) * np.eye(X.shape[1])
    coef = np.linalg.solve(system, X.T @ y / len(X))
    return -2 * coef @ np.linalg.solve(system, coef)


def _row(batch):
    arguments, axes = batch.arguments()
    chosen = np.linspace(0, batch.size - 1, _CHECKED).astype(int)
    host = jax.device_get(arguments)
    each = [
        [a if axis is None else a[i] for a, axis in zip(host, axes, strict=True)] for i in chosen
    ]
    if batch.kind == _RIDGE:
        exact, loop = [_exact_slope(*one) for one in each], ""
        contenders = (
            solvers.ours(jaxreg.ridge),
            solvers.handwritten_ridge,
            solvers.with_jaxopt("prox_ridge"),
        )
        contenders = list(map(slope_of, contenders))
    else:
        exact = [solvers.scikit_learn(*one, tol=1e-14) for one in each]
        taken = seconds(lambda: [solvers.scikit_learn(*one) for one in each])[0]
        loop = f"{taken * batch.size / _CHECKED * 1e3:.0f}"
        contenders = (
            solvers.ours(jaxreg.lasso),
            solvers.handwritten_lasso,
            solvers.with_jaxopt("prox_lasso"),
        )

    times, cells = [], dict.fromkeys(("jaxreg", "hand-written", "jaxopt"), "missing")
    for name, solve in zip(list(cells)[: 2 + bool(find_spec("jaxopt"))], contenders, strict=False):
        first, warm, found = first_and_warm(jax.jit(jax.vmap(solve, axes)), *arguments)
        error = abs(np.asarray(found)[chosen] - exact).max() / abs(np.array(exact)).max()
        times.append((first - warm, warm))
        cells[name] = f"{warm * 1e3:.1f} ({error:.0e})"
    label = {
        "mapped over": batch.kind,
        "fits": f"{batch.size} of {batch.n} x {batch.p}, {batch.correlation}",
    }
    ratio = times[1][1] / times[0][1]
    return label | cells | {
        "scikit-learn": loop,
        "ratio": f"{ratio:.2f}",
        "compiling, s": f"{times[0][0]:.1f}",
    }, ratio


def beside_peers():
    """Milliseconds, with the error of the coefficients. The ratio is hand-written over jaxreg."""
    jaxreg.fit(np.eye(3), np.arange(3), jaxreg.ridge(1.0), solver="fista")  # starts the compiler
    ratios = []
    for batch in BATCHES:
        row, ratio = _row(batch)
        ratios.append(ratio)
        yield row
    mean = f"{statistics.geometric_mean(ratios):.2f}"
    yield dict.fromkeys(row, "") | {"mapped over": "geometric mean", "ratio": mean}
