"""Norms with their duals, and the nonconvex penalties with their derivatives."""

import numpy as np

from benchmarks.problem import CONCAVITY, GROUP_SIZE, Problem


def norm(problem: Problem, coef: np.ndarray) -> float:
    """The norm that `lam * l1_ratio` multiplies."""
    if problem.penalty == "group_lasso":
        return np.sqrt(GROUP_SIZE) * _group_norms(coef).sum()
    if problem.penalty == "slope":
        return problem.slope_weights @ _decreasing(coef)
    return np.abs(coef).sum()


def dual_norm(problem: Problem, gradient: np.ndarray) -> float:
    if problem.penalty == "group_lasso":
        return _group_norms(gradient).max() / np.sqrt(GROUP_SIZE)
    if problem.penalty == "slope":
        return np.max(_decreasing(gradient).cumsum() / problem.slope_weights.cumsum())
    return np.abs(gradient).max()


def nonconvex(name: str, lam: float, size: np.ndarray) -> tuple[float, np.ndarray]:
    """The value of MCP or SCAD at coefficients of absolute value `size`, and its slopes there."""
    # Both have slope lam up to a knee, then a slope that falls linearly to 0 at gamma * lam.
    knee = lam if name == "scad" else 0.0
    flat = CONCAVITY[name] * lam
    past_knee = np.clip(size, knee, flat) - knee
    slopes = lam * (1 - past_knee / (flat - knee))
    return np.sum(lam * np.minimum(size, knee) + past_knee * (lam + slopes) / 2), slopes


def _group_norms(values: np.ndarray) -> np.ndarray:
    return np.linalg.norm(values.reshape(-1, GROUP_SIZE), axis=1)


def _decreasing(values: np.ndarray) -> np.ndarray:
    return np.sort(np.abs(values))[::-1]
