"""Every built-in penalty beside its definition, written again for cvxpy or NumPy."""

import cvxpy as cp
import numpy as np

import jaxreg

P = 6
WEIGHTS = np.array([1.0, 0.0, 2.0, 0.5, 1.5, 1.0])
RANKS = np.array([2.0, 1.5, 1.5, 1.0, 0.5, 0.2])
GROUPS = np.array(["b", "a", "b", "c", "a", "b"])
ENCLOSING = np.array([0, 1, 0, 1, 1, 0])
OVERLAPPING = np.array([0, 0, 0, 1, 1, 1])
LOWER = np.array([-0.2, -np.inf, 0.1, -1.0, 0.0, -0.5])
UPPER = np.array([0.3, 0.4, np.inf, -0.1, 1.0, 0.5])
DIFFERENCES = np.diff(np.eye(P), axis=0)


def _groups(b, labels):
    members = [np.flatnonzero(labels == label) for label in set(labels)]
    return sum(
        np.sqrt(len(rows)) * cp.norm(b[rows], "fro" if b.ndim > 1 else 2) for rows in members
    )


def _slope(b):
    return cp.dotsort(cp.abs(b), RANKS)


def _within(b, lower, upper):
    return [b >= np.maximum(lower, -1e3), b <= np.minimum(upper, 1e3)]


# name: (the family, its cvxpy form at lam = 1: an expression, or a list of constraints)
CONVEX = {
    "ridge": (jaxreg.ridge, lambda b: cp.sum_squares(b) / 2),
    "weighted ridge": (lambda lam: jaxreg.ridge(lam, WEIGHTS), lambda b: WEIGHTS @ b**2 / 2),
    "lasso": (jaxreg.lasso, cp.norm1),
    "weighted lasso": (lambda lam: jaxreg.lasso(lam, WEIGHTS), lambda b: WEIGHTS @ cp.abs(b)),
    "lq 1.5": (lambda lam: jaxreg.lq(lam, 1.5), lambda b: cp.sum(cp.abs(b) ** 1.5)),
    "weighted lq 3": (lambda lam: jaxreg.lq(lam, 3, WEIGHTS), lambda b: WEIGHTS @ cp.abs(b) ** 3),
    "group": (lambda lam: jaxreg.group_lasso(lam, GROUPS), lambda b: _groups(b, GROUPS)),
    "enclosing": (lambda lam: jaxreg.group_lasso(lam, ENCLOSING), lambda b: _groups(b, ENCLOSING)),
    "overlapping": (
        lambda lam: jaxreg.group_lasso(lam, OVERLAPPING),
        lambda b: _groups(b, OVERLAPPING),
    ),
    "slope": (lambda lam: jaxreg.slope(lam, RANKS), _slope),
    "tv": (jaxreg.total_variation, lambda b: cp.norm1(DIFFERENCES @ b)),
    "quadratic": (
        lambda lam: jaxreg.quadratic(lam, DIFFERENCES.T @ DIFFERENCES),
        lambda b: cp.sum_squares(DIFFERENCES @ b) / 2,
    ),
    "nuclear": (jaxreg.nuclear, lambda b: cp.normNuc(b) if b.ndim > 1 else cp.norm(b)),
    "nonnegative": (lambda lam: jaxreg.nonnegative(), lambda b: [b >= 0]),
    "uniform box": (lambda lam: jaxreg.box(-0.3, 0.6), lambda b: [b >= -0.3, b <= 0.6]),
    "box": (lambda lam: jaxreg.box(LOWER, UPPER), lambda b: _within(b, LOWER, UPPER)),
    "l1 ball": (
        lambda lam: jaxreg.constrained(jaxreg.lasso(1.0), 1.2),
        lambda b: [cp.norm1(b) <= 1.2],
    ),
}


def _scad(x, lam, gamma=3.7):
    middle = (2 * gamma * lam * x - x * x - lam * lam) / (2 * (gamma - 1))
    return np.where(x <= lam, lam * x, np.where(x <= gamma * lam, middle, lam**2 * (gamma + 1) / 2))


def _mcp(x, lam, gamma=3.0):
    return np.where(x <= gamma * lam, lam * x - x * x / (2 * gamma), gamma * lam**2 / 2)


# name: (the family, its value for each size at lam)
NONCONVEX = {
    "mcp": (jaxreg.mcp, _mcp),
    "scad": (jaxreg.scad, _scad),
    "l0": (lambda lam: jaxreg.lq(lam, 0), lambda x, lam: lam * (x != 0)),
    "lq 0.5": (lambda lam: jaxreg.lq(lam, 0.5), lambda x, lam: lam * np.sqrt(x)),
}


def minimizer(smooth, forms, lam, shape=(P,)):
    """Minimize ``smooth(b)`` plus `lam` times the cvxpy `forms`; return b and the objective."""
    b = cp.Variable(shape)
    parts = [form(b) for form in forms]
    costs = sum(lam * part for part in parts if not isinstance(part, list))
    limits = [limit for part in parts if isinstance(part, list) for limit in part]
    problem = cp.Problem(cp.Minimize(smooth(b) + costs), limits)
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    return b.value, problem.value


def nearest(v):
    return lambda b: cp.sum_squares(b - v) / 2


def least_squares(X, y):
    X, y = X - X.mean(axis=0), y - y.mean(axis=0)
    return lambda b: cp.sum_squares(y - X @ b) / (2 * len(y))
