"""Ridge's held-out squared errors for many responses, without forming any fit.

In the eigenvectors of a fold's Gram matrix, a fit is ``s * c``, with ``s_i = 1 / (e_i + lam)``. If
Z holds the held-out rows in that basis and ``M = Z'Z``, the error is

    y'y - 2 sum_i (Z'y)_i c_i s_i + sum_ij M_ij c_i c_j s_i s_j.

By partial fractions, ``s_i s_j = (s_i - s_j) / (e_j - e_i)``. So the last sum needs one product
with M for all lambdas together, where predictions would need one for each.
"""

import numpy as np

from jaxreg import threads
from jaxreg.linalg.cholesky import SMALLEST_PIVOT
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem
from jaxreg.solvers.spectral import Spectral, ridge_rates

_CLOSE = 1e-5  # eigenvalues this near, relatively, count as equal, with an error of its square
_CANCELLED = 1e-4  # an error under this share of y'y has lost digits, and is computed directly


def ridge_errors(problem: Problem, penalty: Penalty, held_out: np.ndarray) -> np.ndarray | None:
    """Shape (folds, lambdas, outputs), or None if this is no ridge or rounding would spoil it."""
    if not Spectral().supports(problem, penalty) or problem.design.matrix.density < 1:
        return None
    rates = ridge_rates(penalty)
    if len(rates) > 1 or rates.shape[2] > 1 or not (np.isfinite(rates) & (rates > 0)).all():
        return None
    lams = rates[0, :, 0].max(axis=-1)
    unit = np.sqrt(lams[0] / rates[0, 0, 0])

    def of_fold(fold: int) -> np.ndarray | None:
        return _errors(problem.select([fold]), held_out[fold], lams, unit)

    found = threads.run(of_fold, range(len(held_out)), threads.available())
    return None if any(each is None for each in found) else np.array(found)


def _errors(
    problem: Problem, held_out: np.ndarray, lams: np.ndarray, unit: np.ndarray
) -> np.ndarray | None:
    def weighted(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = np.flatnonzero(weights)
        root = np.sqrt(weights[rows] / weights.sum())
        target = problem.y.T[rows] - problem.null_intercept[0, 0].T
        target *= root[:, None]
        return problem.design.take_rows(rows).columns()[0, 0] * unit[:, None] * root, target

    if not held_out.any():
        return np.full((len(lams), problem.n_outputs), np.nan)
    (columns, target), (new, truth) = weighted(problem.raw_weights[0]), weighted(held_out)
    wide = len(columns) > len(target)
    values, vectors = np.linalg.eigh(columns.T @ columns if wide else columns @ columns.T)
    if values[0] + lams.min() < SMALLEST_PIVOT * values[-1]:
        return None
    if wide:
        z, c = (new.T @ columns) @ vectors, vectors.T @ target
    else:
        z, c = new.T @ vectors, (vectors.T @ columns) @ target

    s, m, apart = 1 / (values + lams[:, None]), z.T @ z, values - values[:, None]
    close = abs(apart) <= _CLOSE * (np.maximum(values, values[:, None]) + lams.min())
    linear = np.divide(m, apart, out=np.zeros_like(m), where=~close) @ c - z.T @ truth
    square = m.diagonal()[:, None] * c
    np.fill_diagonal(close, False)
    tied = np.flatnonzero(close.any(axis=0))
    square[tied] += (m * close)[np.ix_(tied, tied)] @ c[tied]
    total = np.einsum("ij,ij->j", truth, truth)
    errors = total + (2 * s) @ (c * linear) + (s * s) @ (c * square)
    if len(small := np.flatnonzero(errors.min(axis=0) < _CANCELLED * total)):
        errors[:, small] = [
            (((z * each) @ c[:, small] - truth[:, small]) ** 2).sum(0) for each in s
        ]
    return errors
