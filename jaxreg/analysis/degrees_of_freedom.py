"""The degrees of freedom of any fit, from the derivative of its penalty's proximal map."""

import numpy as np

from jaxreg.penalties import Penalty
from jaxreg.problem import Problem

_NUDGE = 1e-5


def degrees_of_freedom(
    problem: Problem, penalty: Penalty, coef: np.ndarray, intercept: np.ndarray
) -> float:
    """``trace(H inv(H + M))`` over the directions in which one lane's fit can move.

    H is the Hessian of the loss and M that of the penalty. The intercept is not counted.
    """
    support = np.flatnonzero(coef)
    if not len(support):
        return 0.0
    step = np.exp(-np.asarray(penalty.block_mean(np.log(problem.curvature))))
    # At lam_max a fused block is on the point of splitting: count it while it is still whole.
    reach = 1 - 1e-3 * (penalty.structure.coupling == "all")
    point = coef - reach * step * problem.gradient(coef, intercept)[0]
    slopes, directions = _prox_slopes(penalty, step, point, coef, support)
    columns = problem.design.take(support).columns()[0, 0] * np.sqrt(step[0, 0].T[support])
    columns = columns if directions is None else directions.T @ columns
    moving = slopes > 1e-12 if directions is None else slopes > 1e-7
    columns, rates = columns[moving], 1 / slopes[moving] - 1
    rates[abs(rates) < 1e-8] = 0  # the error of a difference quotient

    eta, weights = problem.predict(coef, intercept), problem.weights

    def hessian_times(vectors: np.ndarray) -> np.ndarray:
        product = problem.loss.hessian_map(eta, problem.y, weights)(vectors[None, :, None])
        return (weights * product)[0, :, 0]

    if problem.intercept_moves:
        along = hessian_times(np.ones((1, columns.shape[1])))[0]
        columns = columns - (columns @ along / along.sum())[:, None]
    return _trace(hessian_times(columns), columns, rates) if len(rates) else 0.0


def _prox_slopes(
    penalty: Penalty, step: np.ndarray, point: np.ndarray, coef: np.ndarray, support: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """The eigenvalues of the prox's Jacobian on the support, and its eigenvectors unless trivial.

    Differences stand in for autodiff, which would compile once for each size of the support.
    """
    prox = penalty.proximal_map(step)

    def change(nudge: np.ndarray) -> np.ndarray:
        return np.asarray(prox(point + nudge) - prox(point - nudge))[0, :, 0][:, support] / 2

    nudges = _NUDGE * abs(coef)
    sizes = nudges.ravel()[support]
    if penalty.structure.coupling == "entry":
        return change(nudges)[0] / sizes, None
    jacobian = change(nudges * (support[:, None, None] == np.arange(coef.size))) / sizes[:, None]
    values, vectors = np.linalg.eigh((jacobian + jacobian.T) / 2)
    return values, vectors


def _trace(curved: np.ndarray, columns: np.ndarray, rates: np.ndarray) -> float:
    m, n = columns.shape
    if m > n and (rates > 0).all():
        kernel = columns.T @ (curved / rates[:, None])
        return float(np.linalg.solve(kernel + np.eye(n), kernel).trace())
    hessian = curved @ columns.T
    scale = 1 / np.sqrt(hessian.diagonal() + abs(rates))
    # A pseudo-inverse, so that duplicate columns count once.
    total = (hessian + np.diag(rates)) * scale * scale[:, None]
    inverse = np.linalg.pinv(total, rtol=1e-11, hermitian=True)
    return float((inverse * hessian * scale * scale[:, None]).sum())
