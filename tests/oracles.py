"""Checks written with NumPy and cvxpy alone, independent of the package."""

import cvxpy as cp
import numpy as np


def elastic_net_gap(X, y, coef, intercept, l1, l2=0.0, weights=None):
    """The duality gap of a least-squares fit, over the intercept-only objective."""
    w = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    w = w / w.sum()
    residual, centred = y - intercept - X @ coef, y - w @ y
    primal = w @ residual**2 / 2 + l1 * abs(coef).sum() + l2 * coef @ coef / 2
    theta = residual - w @ residual
    pull = abs((w * theta) @ (X - w @ X))

    def dual(scale):
        excess = np.maximum(scale * pull - l1, 0)
        conjugate = excess @ excess / (2 * l2) if l2 else 0
        return scale * (w * theta) @ centred - scale**2 * w @ theta**2 / 2 - conjugate

    scales = [min(1, l1 / max(pull.max(), 1e-300))] + [1] * bool(l2)
    return (primal - max(map(dual, scales))) / (w @ centred**2 / 2)


def cox_loss(eta, time, event, w, efron=True):
    """The weighted negative log partial likelihood over the total weight, by its definition."""
    total = 0.0
    for t in np.unique(time[(event > 0) & (w > 0)]):
        tied = (time == t) & (event > 0) & (w > 0)
        at_risk, tied_risk = (w * np.exp(eta))[time >= t].sum(), (w * np.exp(eta))[tied].sum()
        shares = np.arange(tied.sum()) / tied.sum() * efron
        total += w[tied].mean() * np.log(at_risk - shares * tied_risk).sum() - w[tied] @ eta[tied]
    return total / w.sum()


def convex_fit(X, y, loss, penalty, weights=None, offset=0.0):
    """Solve with cvxpy; `penalty` maps its coefficient variable to an expression."""
    n, p = X.shape
    w = np.full(n, 1 / n) if weights is None else weights / weights.sum()
    if loss == "multinomial":
        y = np.eye(y.max() + 1)[y]
    coef, intercept = cp.Variable((p, *y.shape[1:])), cp.Variable((1, *y.shape[1:]))
    eta = X @ coef + np.ones((n, 1)) @ intercept + offset
    rows = {
        "squared": lambda: cp.square(eta - y) / 2,
        "huber": lambda: cp.huber(eta - y, 1.345) / 2,
        "logistic": lambda: cp.logistic(eta) - cp.multiply(y, eta),
        "poisson": lambda: cp.exp(eta) - cp.multiply(y, eta),
        "multinomial": lambda: cp.log_sum_exp(eta, axis=1) - cp.sum(cp.multiply(y, eta), axis=1),
    }[loss]()
    problem = cp.Problem(cp.Minimize(cp.sum(w @ rows) + penalty(coef)))
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    return coef.value, intercept.value[0]
