"""A loss's second-order model known only by its products, so each lambda can have its own."""

import numpy as np

from jaxreg.penalties import Penalty
from jaxreg.problem import Problem
from jaxreg.problem.newton import pseudo_inverse
from jaxreg.solvers.host.effort import Effort
from jaxreg.solvers.host.hessians import MatrixFree, form_for
from jaxreg.solvers.host.products.budget import ProductBudget
from jaxreg.solvers.host.products.orthants import conjugate_gradients, is_piecewise_quadratic
from jaxreg.solvers.host.products.rows import Gradient, Rows
from jaxreg.solvers.host.subproblem import Outcome, Subproblem
from jaxreg.solvers.host.working_set import WorkingSet


def newton_step(
    rows: Rows, penalty: Penalty, here: Gradient, curvature: np.ndarray, effort: Effort
) -> tuple[Outcome, np.ndarray]:
    """The minimizer of the model around `here` plus the penalty, and the intercept's change."""
    problem, eta = rows.problem, rows.eta
    design, loss, w, k = problem.design, problem.loss, problem.weights, problem.n_outputs
    weights = w * curvature
    coupled = loss.hessian_map(eta, problem.y, w) if loss.couples_predictors else None

    def in_rows(change: np.ndarray) -> np.ndarray:
        return weights * change if coupled is None else w * coupled(change)

    def respond(change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        response = in_rows(change)
        return design.transpose_dot(response), response.sum(axis=-1)

    units = np.broadcast_to(np.eye(k, dtype=eta.dtype)[..., None], (k, *eta.shape[-2:]))
    columns, corner = zip(*map(respond, units), strict=True)
    coupling = np.stack(columns, axis=2, dtype=float).reshape(*eta.shape[:3], -1)
    inverse = pseudo_inverse(np.stack(corner, axis=2, dtype=float), loss, k) * problem.fit_intercept

    def shift_for(move: np.ndarray) -> np.ndarray:
        return -inverse @ (coupling @ move.reshape(*move.shape[:2], -1, 1))

    def product(move: np.ndarray) -> np.ndarray:
        response = in_rows(rows.change(move, shift_for(move)))
        return design.transpose_dot(response, balanced=True).astype(float, copy=False)

    own = weights * (1 - curvature) if loss.relative_outputs else weights
    diagonal = np.maximum(_diagonal(rows, own), 1e-6 * effort.curvature)
    hessian, alone = MatrixFree(product, diagonal), -inverse @ here.slope
    pull = here.pull - (alone.mT @ coupling).reshape(here.pull.shape)
    if is_piecewise_quadratic(penalty):
        outcome = conjugate_gradients(hessian, penalty, here.coef, pull, effort)
    else:
        start = WorkingSet(pull[:, 0, 0], here.coef, pull, here.intercept, 0 * pull[:, :1])
        subproblem = Subproblem(hessian, penalty, start, effort)
        outcome = subproblem.solve(pull + product(here.coef), effort)
    return outcome, alone + shift_for(outcome.coef - here.coef)


def least_squares_by_products(
    problem: Problem,
    penalty: Penalty,
    start: WorkingSet,
    null_pull: np.ndarray,
    effort: Effort,
    budget: ProductBudget,
) -> Outcome | None:
    """Solve on the working sets of `problem`'s folds, unless a stored Hessian looks cheaper."""
    (n, p), m = problem.design.matrix.shape, start.features.shape[1]
    if problem.design.matrix.n_stored == n * p or not is_piecewise_quadratic(penalty):
        return None
    design = problem.design.take_per_fold(start.features)
    limit = effort.max_iter
    if form_for(problem.design.matrix, m) is not MatrixFree:
        limit = min(
            limit, budget.allowance(problem.design.matrix, design.matrix, penalty, start.coef, m)
        )
    if not limit:
        return None

    def product(move: np.ndarray) -> np.ndarray:
        return design.transpose_dot(problem.weights * design.dot(move), balanced=True)

    coef, hessian = penalty.proximal_map(0.0)(start.coef), MatrixFree(product, effort.curvature)
    pull = null_pull - product(coef)
    outcome = conjugate_gradients(hessian, penalty, coef, pull, effort._replace(max_iter=limit))
    budget.record(outcome.n_iter, outcome.error)
    return outcome


def _diagonal(rows: Rows, weights: np.ndarray) -> np.ndarray:
    """Each column's weighted sum of squares, about its weighted mean if the design is centred."""
    problem, design = rows.problem, rows.problem.design
    total = weights.sum(axis=-1, keepdims=True, dtype=float)
    if design.matrix.n_stored in (size := design.n_rows * design.n_features, size * len(weights)):
        return total * design.variance  # close enough for full columns, and spares a copy of them
    first, second = (
        matrix.transpose_dot(weights).astype(float) for matrix in (design.matrix, rows.squares)
    )
    if problem.fit_intercept or not problem.loss.has_intercept:
        second -= first**2 / (total + 1e-300)
    return second * design.gain**2
