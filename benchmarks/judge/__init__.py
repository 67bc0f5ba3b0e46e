"""Judges solutions with NumPy and SciPy alone, trusting nothing a contender says of itself."""

from typing import NamedTuple

import numpy as np

from benchmarks.judge import penalties
from benchmarks.judge.losses import LOSSES, Loss
from benchmarks.problem import CONCAVITY, Matrix, Problem, Solution


class Verdict(NamedTuple):
    error: float
    """The worst over lambdas of the duality gap over the intercept-only objective. For nonconvex
    penalties, of the stationarity residual over lam_max; for leave-one-out, of the relative error.
    """
    objective: float | None = None
    """For nonconvex penalties, the mean over lambdas, relative to the intercept-only objective."""


def assess(problem: Problem, solution: Solution) -> Verdict:
    if solution.loo is not None:
        return Verdict(float(np.max(np.abs(solution.loo / _leave_one_out(problem) - 1))))
    if len(solution.coef) != len(solution.lams) or not np.isfinite(solution.coef).all():
        return Verdict(np.inf)  # the path stopped early or diverged

    loss = LOSSES[problem.loss](problem.y)
    null_objective = loss.value(loss.null_predictor())
    etas = predict(problem.X, solution)
    if problem.penalty in CONCAVITY:
        objectives, residuals = _stationarity(problem, loss, solution, etas)
        return Verdict(
            float(np.max(residuals) / lam_max(problem)), float(np.mean(objectives) / null_objective)
        )
    return Verdict(float(np.max(_gaps(problem, loss, solution, etas)) / null_objective))


def lam_max(problem: Problem) -> float:
    """The smallest lambda at which every coefficient is zero."""
    loss = LOSSES[problem.loss](problem.y)
    gradient = problem.X.T @ loss.gradient(loss.null_predictor())
    return penalties.dual_norm(problem, gradient) / problem.l1_ratio


def predict(X: Matrix, solution: Solution) -> np.ndarray:
    """Linear predictors, with lambda on the leading axis."""
    return _apply(X, solution.coef) + solution.intercept[:, None]


def _apply(matrix: Matrix, stack: np.ndarray) -> np.ndarray:
    """`matrix @ item` for every item of the stack, as one product."""
    columns = np.moveaxis(stack, 0, -1)
    product = matrix @ columns.reshape(len(columns), -1)
    return np.moveaxis(product.reshape(-1, *columns.shape[1:]), -1, 0)


def _coef_gradients(problem: Problem, loss: Loss, etas: np.ndarray) -> np.ndarray:
    return _apply(problem.X.T, np.array([loss.gradient(eta) for eta in etas]))


def _gaps(problem: Problem, loss: Loss, solution: Solution, etas: np.ndarray) -> list[float]:
    dual_etas = np.array([loss.refit_intercept(eta) for eta in etas])
    gradients = _coef_gradients(problem, loss, dual_etas)
    gaps = []
    for lam, coef, eta, dual_eta, gradient in zip(
        solution.lams, solution.coef, etas, dual_etas, gradients, strict=True
    ):
        l1, l2 = lam * problem.l1_ratio, lam * (1 - problem.l1_ratio)
        primal = loss.value(eta) + l1 * penalties.norm(problem, coef) + l2 / 2 * np.sum(coef**2)
        violation = penalties.dual_norm(problem, gradient + l2 * coef)
        feasible_scale = l1 / violation if violation > l1 else 1.0
        # With a ridge term the unscaled gradient is feasible too, and usually the better bound.
        duals = [
            -loss.conjugate(dual_eta, scale) - _penalty_conjugate(scale * gradient, l1, l2)
            for scale in ([feasible_scale, 1.0] if l2 else [feasible_scale])
        ]
        gaps.append(primal - max(duals))
    return gaps


def _penalty_conjugate(gradient: np.ndarray, l1: float, l2: float) -> float:
    return np.sum(np.maximum(np.abs(gradient) - l1, 0) ** 2) / (2 * l2) if l2 else 0.0


def _stationarity(
    problem: Problem, loss: Loss, solution: Solution, etas: np.ndarray
) -> tuple[list[float], list[float]]:
    """For each lambda, the objective and the distance from zero to its subdifferential."""
    objectives, residuals = [], []
    gradients = _coef_gradients(problem, loss, etas)
    for lam, coef, eta, gradient in zip(solution.lams, solution.coef, etas, gradients, strict=True):
        value, slopes = penalties.nonconvex(problem.penalty, lam, np.abs(coef))
        distance = np.abs(gradient + np.sign(coef) * slopes) - lam * (coef == 0)
        objectives.append(loss.value(eta) + value)
        residuals.append(max(distance.max(), abs(loss.gradient(eta).sum())))
    return objectives, residuals


def _leave_one_out(problem: Problem) -> np.ndarray:
    """Ridge's mean squared leave-one-out errors, with the summed-loss strength held at n * lam."""
    X, y, n = problem.X - problem.X.mean(axis=0), problem.y - problem.y.mean(), len(problem.y)
    U, singular_values, _ = np.linalg.svd(X, full_matrices=False)
    shrinkage = singular_values**2 / (singular_values**2 + n * problem.lams[:, None])
    residuals = y - (shrinkage * (y @ U)) @ U.T
    leverages = 1 / n + shrinkage @ (U**2).T
    return np.mean((residuals / (1 - leverages)) ** 2, axis=1)
