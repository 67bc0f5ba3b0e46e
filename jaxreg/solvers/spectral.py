"""Ridge and least squares without iteration: one decomposition serves every lambda.

With the Gram matrix ``G = V diag(s) V'``, the fit is ``V diag(1 / (s + lam)) V' X' y``. With more
features than rows, the rows' Gram takes its place (Hastie and Tibshirani, 2004). An SVD of X itself
takes over where forming a Gram would lose the answer to rounding.
"""

import functools
import math
from typing import Any

import numpy as np

from jaxreg.linalg.cholesky import SMALLEST_PIVOT, solve_positive
from jaxreg.linalg.svd import graded_svd, shortest_fit
from jaxreg.operators import Matrix
from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Problem
from jaxreg.problem.grams import fold_grams, with_correlation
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
            coef = np.stack(
                [_solve(own.select(slice(i, i + 1)), each) for i, each in enumerate(rates[folds])]
            )
            # Projecting the dual point, where no feature is penalized, would cost a second fit.
            found = certified(own, own_penalty, coef, own.null_intercept, settings, project=False)
            parts.append(found)
            settings.progress(found.status.size)
        return Solution.concatenate(parts)


def ridge_rates(penalty: Any) -> np.ndarray:
    """Infinite for an excluded feature."""
    excluding, rates = penalty.coordinatewise().rates()
    return rates + excluding


class Spectrum:
    """One fold's smaller Gram matrix, of its columns times `unit` or of its rows."""

    def __init__(self, problem: Problem, unit: np.ndarray) -> None:
        weights, self.columns = problem.raw_weights[0], None  # kept only for the rows' Gram
        if problem.design.n_features > problem.design.n_rows:
            self.columns, self.right = weighted_rows(problem, weights, unit)
            self.gram = self.columns.T @ self.columns
        else:
            problem = with_correlation(problem) if problem.correlation is None else problem
            self.gram = (fold_grams(problem) if problem.grams is None else problem.grams)[0] * unit
            self.gram *= unit[:, None]
            self.right = problem.correlation[0, 0] * unit

    @functools.cached_property
    def eigen(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The values, the vectors, and each output's right side in their basis."""
        values, vectors = np.linalg.eigh(self.gram)
        return np.maximum(values, 0), vectors, self.right @ vectors

    def loses(self, shifts: np.ndarray) -> np.ndarray:
        """Whether rounding in the eigenvalues swamps the answer."""
        return self.eigen[0][0] + shifts < SMALLEST_PIVOT * self.eigen[0][-1]

    def fits(self, shifts: np.ndarray, dtype: Any = float) -> np.ndarray:
        """For `shifts` of shape (lambdas, outputs or 1, 1). The last product is in `dtype`."""
        values, vectors, rotated = self.eigen
        shrunk = rotated / (values + shifts)
        factors = [shrunk.reshape(-1, len(values)), vectors.T]
        if self.columns is not None and len(factors[0]) > len(values):
            factors[1] = vectors.T @ self.columns.T
        elif self.columns is not None:
            factors = [factors[0] @ vectors.T, self.columns.T]
        return np.matmul(*factors, dtype=dtype).reshape(*shrunk.shape[:2], -1)

    def one_fit(self, shift: float) -> np.ndarray | None:
        """Eigenvalues are lost where columns differ in scale, but a Cholesky factor is not."""
        system = self.gram + shift * np.eye(len(self.gram))
        solved, pivots = solve_positive(system, self.right.T)
        if not (pivots >= SMALLEST_PIVOT * system.diagonal()).all():
            return None
        return (solved if self.columns is None else self.columns @ solved).T


def weighted_rows(
    problem: Problem, weights: np.ndarray, unit: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One fold's columns times `unit`, and its responses, on the rows that have `weights`."""
    rows = np.flatnonzero(weights)
    root = np.sqrt(weights[rows] / weights.sum())
    columns, target = problem.design.take_rows(rows).columns()[0, 0], problem.y[:, rows]
    columns *= root
    columns *= unit[:, None]
    target -= problem.null_intercept[0, 0]
    target *= root
    return columns, target


def _solve(problem: Problem, rates: np.ndarray) -> np.ndarray:
    """One fold's coefficients, of shape (lambdas, outputs, features), for its `rates`."""
    p, weights = problem.design.n_features, problem.raw_weights[0]
    kept = np.broadcast_to(np.isfinite(rates[0, 0]), p) & (problem.design.gain[0, 0, 0] > 0)
    shifts = np.where(np.isinf(rates), 0, rates).max(axis=-1, keepdims=True)
    coef, ridged = np.zeros((len(rates), problem.n_outputs, p)), shifts[:, 0, 0] > 0
    if not kept.any():
        return coef
    if ridged.any():
        unit = kept * np.sqrt(shifts[0, 0] / np.where(kept, rates[0, 0], 1))
        coef[ridged] = _ridged(problem, unit, shifts[ridged]) * unit
    if not ridged.all():
        columns, target = weighted_rows(problem, weights, np.ones(p))
        coef[np.ix_(~ridged, range(len(target)), kept)] = shortest_fit(columns[kept], target)
    return coef


def _ridged(problem: Problem, unit: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    spectrum, kept = Spectrum(problem, unit), unit > 0
    coef, lost = np.zeros((len(shifts), problem.n_outputs, len(unit))), np.ones(len(shifts), bool)
    if shifts.size > 1:
        coef, lost = spectrum.fits(shifts), spectrum.loses(shifts.min(axis=(1, 2)))
    for lane in np.flatnonzero(lost & (shifts.shape[1] == 1)):
        if (found := spectrum.one_fit(shifts[lane].item())) is not None:
            coef[lane], lost[lane] = found, False
    if lost.any() and _may_be_dense(problem.design.matrix):
        columns, target = weighted_rows(problem, problem.raw_weights[0], unit)
        left, singular, right = graded_svd(columns[kept].T)
        shrunk = (target @ left) * singular / (singular**2 + shifts[lost])
        coef[np.ix_(lost, np.arange(len(target)), kept)] = shrunk @ right.T
    return coef


def _may_be_dense(matrix: Matrix) -> bool:
    return math.prod(matrix.shape) <= 2**23 + matrix.cost
