"""Ridge and least squares without iteration: one decomposition serves every lambda.

With the Gram matrix ``G = V diag(s) V'``, the fit is ``V diag(1 / (s + lam)) V' X' y``. With more
features than rows, the rows' Gram takes its place (Hastie and Tibshirani, 2004). An SVD of X itself
takes over where forming a Gram would lose the answer to rounding.
"""

import math
from typing import Any

import numpy as np
import scipy

from jaxreg.linalg.cholesky import SMALLEST_PIVOT
from jaxreg.linalg.svd import graded_svd, shortest_fit
from jaxreg.operators import Matrix
from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Problem
from jaxreg.problem.grams import fold_grams
from jaxreg.solvers.base import Settings, Solver, certified
from jaxreg.solvers.solution import Solution

_MAX_DECOMPOSITION = 5000
_CHECKED_ENTRIES = 2**16  # coefficients that the certificate works on at once, to stay in cache


class Spectral(Solver):
    """For least squares under ridge, with up to 5,000 rows or features.

    Examples:
        >>> solver = jaxreg.solvers.Spectral()
        >>> fit = jaxreg.fit([[1], [-1]], [3, -3], jaxreg.ridge(2.0), solver=solver)
        >>> fit.coef.round(6).tolist()
        [1.0]
    """

    def supports(self, problem: Problem, penalty: Penalty) -> bool:
        """The rates of each lambda and response must be a multiple of one positive vector."""
        matrix, form = problem.design.matrix, penalty.coordinatewise()
        if not (problem.loss.structure.quadratic and form and form.is_ridge):
            return False
        rates, (n, p) = ridge_rates(penalty), matrix.shape
        needs_dense_columns = p > n or not rates.all()
        if min(n, p) > _MAX_DECOMPOSITION or (needs_dense_columns and not _may_be_dense(matrix)):
            return False
        finite = np.where(np.isinf(rates), 0, rates)
        largest = finite.max(axis=-1, keepdims=True)
        shape = finite[:, :1, :1] / np.maximum(largest[:, :1, :1], 1e-300)
        uniform = ((rates > 0) | ~largest.any(axis=2, keepdims=True)).all()
        uniform &= (np.isinf(rates) == np.isinf(rates[:, :1, :1])).all()
        return bool(uniform) and np.allclose(finite, largest * shape, rtol=1e-12, atol=0)

    def solve(
        self, problem: Problem, penalty: Penalty, init: Solution | None, settings: Settings
    ) -> Solution:
        rates = ridge_rates(penalty)
        rates = np.broadcast_to(rates, (problem.n_folds, settings.n_lams, *rates.shape[2:]))
        size = settings.n_lams * problem.n_outputs * problem.design.n_features
        batch, parts = max(_CHECKED_ENTRIES // size, 1), []
        for first in range(0, problem.n_folds, batch):
            folds = slice(first, first + batch)
            own, own_penalty = problem.select(folds), lanes.select(penalty, folds)
            coef = np.stack([_solve(own.select([i]), each) for i, each in enumerate(rates[folds])])
            # Projecting the dual point, where no feature is penalized, would cost a second fit.
            found = certified(own, own_penalty, coef, own.null_intercept, settings, project=False)
            parts.append(found)
            settings.progress(found.status.size)
        return Solution.concatenate(parts)


def ridge_rates(penalty: Any) -> np.ndarray:
    """Infinite for an excluded feature."""
    excluding, rates = penalty.coordinatewise().rates()
    return rates + excluding


def _solve(problem: Problem, rates: np.ndarray) -> np.ndarray:
    """One fold's coefficients, of shape (lambdas, outputs, features), for its `rates`."""
    p = problem.design.n_features
    kept = np.broadcast_to(np.isfinite(rates[0, 0]), p) & (problem.design.gain[0, 0, 0] > 0)
    strengths = np.where(np.isinf(rates), 0, rates).max(axis=-1, keepdims=True)
    root_weights = np.sqrt(problem.weights[0, 0])
    target = root_weights * (problem.y - problem.null_intercept[0, 0])
    coef = np.zeros((len(rates), len(target), p))
    ridged = strengths[:, 0, 0] > 0
    if not kept.any():
        return coef

    def columns() -> np.ndarray:
        return problem.design.take(np.flatnonzero(kept)).columns()[0, 0] * root_weights

    if ridged.any():
        unit = kept * np.sqrt(strengths[0, 0] / np.where(kept, rates[0, 0], 1))
        shifts = strengths[ridged]
        if p > problem.design.n_rows:
            factor = problem.design.columns()[0, 0]
            factor *= root_weights
            factor *= unit[:, None]
            dual, lost = _shifted_solves(factor.T @ factor, target, shifts)
            solved = (dual.reshape(-1, dual.shape[-1]) @ factor.T).reshape(len(dual), -1, p)
        else:
            gram = (fold_grams(problem) if problem.grams is None else problem.grams)[0] * unit
            gram *= unit[:, None]
            solved, lost = _shifted_solves(gram, problem.correlation[0, 0] * unit, shifts)
        if lost.any() and _may_be_dense(problem.design.matrix):
            left, singular, right = graded_svd(columns().T * unit[kept])
            shrunk = (target @ left) * singular / (singular**2 + shifts[lost])
            solved[np.ix_(lost, np.arange(len(target)), kept)] = shrunk @ right.T
        coef[ridged] = solved * unit
    if not ridged.all():
        coef[np.ix_(~ridged, range(len(target)), kept)] = shortest_fit(columns(), target)
    return coef


def _may_be_dense(matrix: Matrix) -> bool:
    return math.prod(matrix.shape) <= 2**23 + matrix.cost


def _shifted_solves(
    gram: np.ndarray, right: np.ndarray, shifts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Solve with ``gram + shift * I`` for each shift; also say where rounding swamps the answer."""
    lost, solved = np.ones(len(shifts), bool), np.zeros((len(shifts), *right.shape))
    if shifts.size > 1:
        values, vectors = np.linalg.eigh(gram)
        shifted = np.maximum(values, 0) + shifts
        rotated = (right @ vectors) / shifted
        solved = (rotated.reshape(-1, len(gram)) @ vectors.T).reshape(rotated.shape)
        lost = shifted[..., 0].min(axis=1) < SMALLEST_PIVOT * values[-1]
    # Eigenvalues are lost where columns differ in scale, but a Cholesky factor is not.
    for lane in np.flatnonzero(lost & (shifts.shape[1] == 1)):
        system = gram + shifts[lane] * np.eye(len(gram))
        try:
            upper = np.linalg.cholesky(system).T
        except np.linalg.LinAlgError:
            continue
        solved[lane] = scipy.linalg.cho_solve((upper, False), right.T, check_finite=False).T
        lost[lane] = (upper.diagonal() ** 2 < SMALLEST_PIVOT * system.diagonal()).any()
    return solved, lost
