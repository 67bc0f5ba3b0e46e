"""A second look at fits whose columns are too nearly collinear for the certificate.

A Gram matrix squares the condition number, and a gradient is known only to rounding. Powers of a
year, say, have directions that neither can see, along which the loss may still fall far. Such fits
give themselves away by large coefficients that cancel. Newton steps in an orthonormal basis of
their columns then find what was hidden, or show that nothing was.
"""

import numpy as np

from jaxreg.backend import Array, lane_max, lane_sum, namespace
from jaxreg.linalg.svd import graded_svd
from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Problem, Status
from jaxreg.problem.newton import newton_step
from jaxreg.solvers.solution import Solution

CANCELLING = 30  # a column's effect over the whole spread of y
_MAX_ENTRIES = 2**25
_MAX_STEPS = 30
_LENGTHS = 0.5 ** np.arange(30).reshape(1, -1, 1, 1)


def recheck(problem: Problem, penalty: Penalty, solution: Solution, tol: float) -> None:
    """Correct the doubtful lanes of `solution`, in place."""
    columns = slice(None) if solution.columns is None else solution.columns
    units = np.sqrt(problem.curvature[..., columns] / (2 * problem.null_objective))
    if not max(solution.coef.max(), -solution.coef.min()) * units.max() > CANCELLING:
        return
    effects, p = abs(solution.coef) * units, problem.design.n_features
    for fold, lam in np.argwhere(lane_max(effects)[..., 0, 0] > CANCELLING):
        own, here = problem.select([fold]).at([lam]), lanes.select(penalty, [fold], [lam])
        fit = solution.select([fold], [lam]).over_all_features(p)
        here = here.majorizer(fit.coef)  # which a nonconvex penalty's local solution also minimizes
        if fit.status != Status.UNBOUNDED and is_doubtful(own, here, fit.coef, fit.gap, tol):
            better = _improved(own, here, fit, tol)
            coef, *others = (better if penalty.structure.convex else better._replace(gap=fit.gap))[
                :4
            ]
            for field, value in zip(solution[:4], [coef[..., columns], *others], strict=True):
                field[fold, lam] = value[0, 0]


def is_doubtful(problem: Problem, penalty: Penalty, coef: Array, gap: Array, tol: Array) -> Array:
    """Large effects, without a penalty that outweighs the gradient's rounding and gives a gap."""
    xp, null = namespace(coef), problem.null_objective
    effects = abs(coef) * xp.sqrt(problem.curvature / (2 * null))
    rounding = np.finfo(float).eps * lane_sum(effects) ** 2 * null
    outweighs = (penalty.value(coef) > 100 * rounding) & ~lane_max(
        xp.broadcast_to(penalty.unpenalized(), coef.shape)
    )
    return (lane_max(effects) > CANCELLING) & ~(outweighs & (gap <= tol))


def _improved(problem: Problem, penalty: Penalty, fit: Solution, tol: float) -> Solution:
    loss, y, w, null = problem.loss, problem.y, problem.weights, problem.null_objective.item()
    varies = problem.design.gain.ravel() > 0
    support = np.flatnonzero(fit.coef.any(axis=(0, 1, 2)) & varies)
    size = len(support) * problem.n_outputs
    if not 0 < size < np.count_nonzero(w) or size * problem.design.n_rows > _MAX_ENTRIES:
        return fit
    columns = problem.design.take(support).columns()[0, 0] * (w[0, 0] > 0)
    _, singular, right = graded_svd((columns * np.sqrt(w[0, 0])).T)
    to_coef = (right / singular).T
    basis = np.vstack([to_coef @ columns, np.full(columns.shape[1], 1.0 * problem.fit_intercept)])

    coef, intercept = fit[:2]
    eta = problem.predict(coef, intercept)
    first = lowest = (loss.value(eta, y, w) + penalty.value(coef)).item()
    for _ in range(_MAX_STEPS):
        rows = w * loss.derivative(eta, y, w)
        step = newton_step(loss, eta, y, w, rows, basis)
        change, move = step @ basis, np.zeros_like(coef)
        move[..., support] = step[..., :-1] @ to_coef
        values = loss.value(eta + _LENGTHS * change, y, w) + penalty.value(coef + _LENGTHS * move)
        best = np.nan_to_num(values.ravel(), nan=np.inf).argmin()
        if not values.flat[best] < lowest - 1e-6 * tol * null:
            break
        length, lowest = _LENGTHS.flat[best], values.flat[best]
        coef, intercept = coef + length * move, intercept + length * step[..., -1:]
        eta = eta + length * change

    # With every column in use, the loss can fall by about half the Newton decrement at most, and
    # the penalty by no more than its value.
    gap = (abs(lane_sum(rows * change)) + penalty.value(coef))[..., 0, 0] / null
    settled = not loss.structure.log_scale or abs(change).max() < 0.3
    if len(support) == varies.sum() and settled and gap <= tol:
        return Solution(coef, intercept, gap, 0 * fit.status + Status.CONVERGED, fit.n_iter)
    if first - lowest > tol * null and settled:
        return Solution(
            coef, intercept, gap * np.nan, 0 * fit.status + Status.COLLINEAR, fit.n_iter
        )
    return fit
