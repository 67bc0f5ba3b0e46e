"""A loss's second-order model known only by its products, so each lambda can have its own.

The intercept is eliminated by its Schur complement: each move of the coefficients carries the
change of intercept that is best for it.
"""

import numpy as np

from jaxreg.penalties import Penalty
from jaxreg.problem import Problem
from jaxreg.problem.newton import pseudo_inverse
from jaxreg.solvers.base import Settings
from jaxreg.solvers.prox_newton.line_search import Point
from jaxreg.solvers.quadratic.base import Outcome, QuadraticTerm, Start
from jaxreg.solvers.quadratic.hessians import MatrixFree
from jaxreg.solvers.quadratic.subproblem import Subproblem
from jaxreg.solvers.quadratic.tolerance import Tolerance


def step_by_products(
    problem: Problem,
    penalty: Penalty,
    here: Point,
    eta: np.ndarray,
    curvature: np.ndarray,
    tolerance: Tolerance,
    settings: Settings,
) -> tuple[Outcome, np.ndarray]:
    """The minimizer of the model around `here` plus the penalty, and the intercept's change.

    `problem` may be in float32, since the model only steers.
    """
    design, loss, w, k = problem.design, problem.loss, problem.weights, problem.n_outputs
    eta, curvature = (each.astype(w.dtype, copy=False) for each in (eta, curvature))
    weights = w * curvature
    coupled = loss.hessian_map(eta, problem.y, w) if loss.structure.couples_predictors else None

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
        change = design.dot(*(each.astype(w.dtype, copy=False) for each in (move, shift_for(move))))
        return design.transpose_dot(in_rows(change), balanced=True).astype(float, copy=False)

    own = weights * (1 - curvature) if loss.structure.relative_outputs else weights
    centred = problem.fit_intercept or not loss.structure.has_intercept
    hessian, alone = MatrixFree(product, design.diagonal(own, centred)), -inverse @ here.slope
    neg_grad = here.neg_grad - (alone.mT @ coupling).reshape(here.neg_grad.shape)
    subproblem = Subproblem(hessian, penalty, Start(here.coef, neg_grad, neg_grad), settings)
    outcome = subproblem.solve(QuadraticTerm(hessian, neg_grad, here.coef), tolerance)
    return outcome, alone + shift_for(outcome.coef - here.coef)
