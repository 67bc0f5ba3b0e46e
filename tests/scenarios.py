"""Random problems over every loss, penalty and kind of design, and NumPy oracles for them."""

import dataclasses
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from problems import correlated, fixed
from scipy.special import expit, softmax

import jaxreg as jr

LOSSES = ["squared", "huber", "logistic", "multinomial", "poisson", "cox"]


class Columns(NamedTuple):
    """What a penalty may know of each column."""

    weights: np.ndarray
    groups: np.ndarray
    other_groups: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def _ranks(c):
    return np.linspace(1.5, 0.5, len(c.weights))


def _differences(c):
    return np.diff(np.eye(len(c.weights)), axis=0)


def _l1(b, weights=1.0):
    return cp.sum(cp.multiply(np.reshape(weights, (-1, 1)), cp.abs(b)))


def _groups(b, labels):
    members = [np.flatnonzero(labels == label) for label in set(labels)]
    return sum(np.sqrt(len(rows)) * cp.norm(b[rows], "fro") for rows in members)


# name: (the penalty at lam, its cvxpy value at lam = 1 for b of shape (features, outputs))
CONVEX = {
    "lasso": (lambda lam, c: jr.lasso(lam), lambda b, c: _l1(b)),
    "ridge": (lambda lam, c: jr.ridge(lam), lambda b, c: cp.sum_squares(b) / 2),
    "weighted lasso": (lambda lam, c: jr.lasso(lam, c.weights), lambda b, c: _l1(b, c.weights)),
    "elastic net": (
        lambda lam, c: jr.elastic_net(lam, 0.8, c.weights),
        lambda b, c: 0.8 * _l1(b, c.weights) + 0.1 * cp.sum(c.weights @ b**2),
    ),
    "lq 1.5": (lambda lam, c: jr.lq(lam, 1.5), lambda b, c: cp.sum(cp.abs(b) ** 1.5)),
    "group": (lambda lam, c: jr.group_lasso(lam, c.groups), lambda b, c: _groups(b, c.groups)),
    "sparse group": (
        lambda lam, c: jr.sparse_group_lasso(lam, c.groups),
        lambda b, c: (_l1(b) + _groups(b, c.groups)) / 2,
    ),
    "overlapping groups": (
        lambda lam, c: jr.group_lasso(lam / 2, c.groups) + jr.group_lasso(lam / 2, c.other_groups),
        lambda b, c: (_groups(b, c.groups) + _groups(b, c.other_groups)) / 2,
    ),
    "slope": (
        lambda lam, c: jr.slope(lam, _ranks(c)),
        lambda b, c: sum(cp.dotsort(cp.abs(b[:, k]), _ranks(c)) for k in range(b.shape[1])),
    ),
    "total variation": (lambda lam, c: jr.total_variation(lam), lambda b, c: _l1(cp.diff(b))),
    "fused": (lambda lam, c: jr.fused_lasso(lam), lambda b, c: (_l1(b) + _l1(cp.diff(b))) / 2),
    "quadratic": (
        lambda lam, c: jr.quadratic(lam, _differences(c).T @ _differences(c)),
        lambda b, c: cp.sum_squares(cp.diff(b)) / 2,
    ),
    "nonnegative lasso": (lambda lam, c: jr.lasso(lam) + jr.nonnegative(), lambda b, c: _l1(b)),
    "bounded lasso": (lambda lam, c: jr.lasso(lam) + jr.box(c.lower, c.upper), lambda b, c: _l1(b)),
    "box": (lambda lam, c: jr.box(c.lower, c.upper), lambda b, c: 0),
    "l1 ball": (lambda lam, c: jr.constrained(jr.lasso(1.0), 1.5), lambda b, c: 0),
}
# name: (the penalty at lam, its slope at a coefficient's size)
NONCONVEX = {
    "mcp": (lambda lam, c: jr.mcp(lam), lambda size, lam: np.maximum(lam - size / 3, 0)),
    "scad": (
        lambda lam, c: jr.scad(lam),
        lambda size, lam: np.clip((3.7 * lam - size) / 2.7, 0, lam),
    ),
    "lq 0.5": (
        lambda lam, c: jr.lq(lam, 0.5),
        lambda size, lam: lam / 2 / np.sqrt(np.maximum(size, 1e-300)),
    ),
}


@dataclasses.dataclass(frozen=True)
class Scenario:
    X: Any
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    columns: Columns
    loss: str
    penalty: str
    lam: float
    fit_intercept: bool
    standardize: bool

    def __repr__(self):
        shown = (self.loss, self.penalty, self.X.shape, self.lam)
        return f"{shown}, intercept={self.fit_intercept}, standardize={self.standardize}"

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    def rows(self, index):
        names = ("X", "y", "weights", "offset")
        return self.but(**{name: getattr(self, name)[index] for name in names})

    def family(self, lam):
        return (CONVEX | NONCONVEX)[self.penalty][0](lam, self.columns)

    @property
    def options(self):
        return {
            # Efron's correction counts rows, so there a weight is not a number of repeats.
            "loss": jr.losses.cox("breslow") if self.loss == "cox" else fixed(self.loss),
            "sample_weight": self.weights,
            "offset": self.offset,
            "fit_intercept": self.fit_intercept,
            "standardize": self.standardize,
        }

    def fit(self, **options):
        return jr.fit(self.X, self.y, self.family(self.lam), **self.options, **options)

    @property
    def shares(self):
        return self.weights / self.weights.sum()

    @property
    def scale(self):
        """What the penalty sees of each coefficient, as a column."""
        spread = np.sqrt(self.shares @ (self.X - self.shares @ self.X) ** 2)
        return np.where(self.standardize & (spread > 1e-9), spread, 1.0)[:, None]

    def coef(self, fit):
        return np.reshape(np.asarray(fit.coef), (self.X.shape[1], -1))

    def eta(self, fit):
        return self.X @ self.coef(fit) + np.asarray(fit.intercept) + self.offset[:, None]

    def slopes(self, eta):
        """The loss's derivative in each predictor. All minimizers of a convex problem share it."""
        y = self.y.reshape(len(eta), -1)
        if self.loss == "cox":
            risks, at_risk = np.exp(eta - eta.max()), y[:, 0] >= y[:, :1]
            totals = at_risk @ (self.weights[:, None] * risks)
            jumps = self.weights[:, None] * y[:, 1:] / np.maximum(totals, 1e-300)
            return risks * (at_risk.T @ jumps) - y[:, 1:]
        return {
            "squared": lambda: eta - y,
            "huber": lambda: np.clip(eta - y, -1.345, 1.345),
            "logistic": lambda: expit(eta) - y,
            "multinomial": lambda: softmax(eta, axis=1) - (y == np.arange(3)),
            "poisson": lambda: np.exp(eta) - y,
        }[self.loss]()

    def gradient(self, fit):
        """The loss's gradient in the penalized coefficients, and in the intercept."""
        counted = self.rows(self.weights > 0)
        rows = counted.shares[:, None] * counted.slopes(counted.eta(fit))
        return counted.X.T @ rows / self.scale, rows.sum(axis=0) * self.fit_intercept

    def limits(self, b):
        """The penalty's constraints on the penalized coefficients `b`, for cvxpy."""
        lower, upper = (bound[:, None] * self.scale for bound in self.columns[-2:])
        return {
            "nonnegative lasso": [b >= 0],
            "bounded lasso": [b >= lower, b <= upper],
            "box": [b >= lower, b <= upper],
            "l1 ball": [_l1(b) <= 1.5],
        }.get(self.penalty, [])


def scenario(seed, penalties=CONVEX, shape=None, loss=None):
    """Consecutive seeds go through the penalties, and the losses shift against them."""
    rng = np.random.default_rng(seed)
    penalty = list(penalties)[seed % len(penalties)]
    loss = loss or LOSSES[(seed + seed // np.lcm(len(penalties), 6)) % 6]
    n, p = shape or (rng.integers(45, 90), rng.choice([2, 7, 20, 100], p=[0.15, 0.35, 0.3, 0.2]))
    X, y = correlated(n, p, rng.choice([0, 0.5, 0.9]), n_signals=3, seed=seed)
    X = _untidy(X, rng)
    y = _response((y - y.mean()) / y.std() + rng.standard_normal(n) / 2, loss, rng)
    columns = Columns(
        np.r_[rng.choice([0, 1]), rng.uniform(0.5, 2, p - 1)],
        rng.integers(0, p // 4 + 2, p),
        rng.integers(0, p // 4 + 2, p),
        -rng.choice([0, 0.05, 0.5], p) / p**0.5,
        rng.uniform(0.05, 1, p) / p**0.5,
    )
    weights = rng.choice([0, 1, 2, 3], n, p=[0.1, 0.5, 0.2, 0.2]) * 1.0
    offset = rng.choice([0, 0.3]) * rng.standard_normal(n)
    flags = bool(rng.random() < 0.8), bool(rng.random() < 0.5)
    made = Scenario(X, y, weights, offset, columns, loss, penalty, 1.0, *flags)
    slopes = made.slopes(np.zeros((n, 3 if loss == "multinomial" else 1)))
    pull = (X - made.shares @ X).T @ (made.shares[:, None] * slopes) / made.scale
    return made.but(lam=float(abs(pull).max() * 10 ** rng.uniform(-1.5, 0)))


def _untidy(X, rng):
    """Leave the first column alone, and make others sparse, binary, constant or repeated."""
    n, p = X.shape
    X[:, 1:] *= rng.random((n, p - 1)) < rng.choice([0.4, 1])
    X[:, 1:] *= 10 ** (rng.choice([0, 1]) * rng.uniform(-1, 1, p - 1))
    if p > 5:
        binary, constant, repeated, original = 1 + rng.permutation(p - 1)[:4]
        X[:, binary] = X[:, binary] > 0
        X[:, constant] = rng.choice([0, 0.7])
        X[:, repeated] = X[:, original]
    return X


def _response(signal, loss, rng):
    n, ranks = len(signal), np.argsort(np.argsort(signal))
    return {
        "logistic": ranks * 2 // n,
        "multinomial": ranks * 3 // n,
        "poisson": rng.poisson(np.exp(signal / 2 + 0.5)),
        "cox": np.c_[n - ranks // 3 + rng.integers(0, 9, n), rng.random(n) < 0.7],
    }.get(loss, 2 * signal + 1)
