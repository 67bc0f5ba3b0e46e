"""Ridge and least squares without iteration: one decomposition serves every lambda."""

import math

import numpy as np
import scipy

from jaxreg.designs import Matrix
from jaxreg.linalg import graded_svd
from jaxreg.penalties import Penalty
from jaxreg.solvers.host.hessians import Factored
from jaxreg.solvers.host.models import LeastSquares

_MAX_DECOMPOSITION = 5000
_SMALLEST_SHARE = 1e-8  # of a Gram matrix's scale; a smaller eigenvalue has under eight digits


def decomposable_rates(model: LeastSquares, penalty: Penalty, n_lams: int) -> np.ndarray | None:
    """The ridge rates, of shape (folds, lambdas, 1, 1 or features), if one decomposition fits all.

    That needs each lambda's rates to be a multiple of one positive vector.
    """
    matrix = model.problem.design.matrix
    n, p = matrix.shape
    rates = penalty.ridge_rates()
    if rates is None or rates.shape[2] > 1 or min(n, p) > _MAX_DECOMPOSITION:
        return None
    needs_dense_columns = p > n or not rates.all()
    if needs_dense_columns and not _may_be_dense(matrix):
        return None
    rates = np.broadcast_to(rates, (model.problem.n_folds, n_lams, 1, rates.shape[-1]))
    finite = np.where(np.isinf(rates), 0, rates)
    largest = finite.max(axis=-1, keepdims=True)
    shape = finite[:, :1] / np.maximum(largest[:, :1], 1e-300)
    uniform = ((rates > 0) | (largest == 0)).all()
    return rates if uniform and np.allclose(finite, largest * shape, rtol=1e-12, atol=0) else None


def solve_ridge(model: LeastSquares, fold: int, rates: np.ndarray) -> np.ndarray:
    """One fold's coefficients, of shape (lambdas, outputs, features), for its `rates`."""
    problem = model.problem.select([fold])
    p = problem.design.n_features
    kept = np.broadcast_to(np.isfinite(rates[0, 0]), p) & (problem.design.gain[0, 0, 0] > 0)
    strengths = np.where(np.isinf(rates), 0, rates).max(axis=-1, keepdims=True)
    root_weights = np.sqrt(problem.weights[0, 0])
    target = root_weights * (problem.y - problem.null_intercept[0, 0])
    coef = np.zeros((len(rates), len(target), p))
    ridged = strengths.ravel() > 0
    if not kept.any():
        return coef

    def columns() -> np.ndarray:
        return problem.design.take(np.flatnonzero(kept)).columns()[0, 0] * root_weights

    if ridged.any():
        unit = kept * np.sqrt(strengths[0, 0] / np.where(kept, rates[0, 0], 1))
        hessian, shifts = model.whole_hessian(fold), strengths[ridged]
        if isinstance(hessian, Factored):
            factor = hessian.factor[0] * unit[:, None]
            dual, lost = _shifted_solves(factor.T @ factor, target, shifts)
            solved = (dual.reshape(-1, dual.shape[-1]) @ factor.T).reshape(len(dual), -1, p)
        else:
            gram = hessian.matrix[0] * unit * unit[:, None]
            solved, lost = _shifted_solves(gram, model.null_pull[fold, 0] * unit, shifts)
        if lost.any() and _may_be_dense(problem.design.matrix):
            left, singular, right = graded_svd(columns().T * unit[kept])
            shrunk = (target @ left) * singular / (singular**2 + shifts[lost])
            solved[np.ix_(lost, np.arange(len(target)), kept)] = shrunk @ right.T
        coef[ridged] = solved * unit
    if not ridged.all():
        coef[np.ix_(~ridged, range(len(target)), kept)] = _least_squares(columns(), target)
    return coef


def _may_be_dense(matrix: Matrix) -> bool:
    return math.prod(matrix.shape) <= 2**23 + matrix.n_stored


def _shifted_solves(
    gram: np.ndarray, right: np.ndarray, shifts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Solve with ``gram + shift * I`` for each shift; also say where rounding swamps the answer."""
    lost, solved = np.ones(len(shifts), bool), np.zeros((len(shifts), *right.shape))
    if len(shifts) > 1:
        values, vectors = np.linalg.eigh(gram)
        shifted = np.maximum(values, 0) + shifts
        rotated = (right @ vectors) / shifted
        solved = (rotated.reshape(-1, len(gram)) @ vectors.T).reshape(rotated.shape)
        lost = shifted[:, 0, 0] < _SMALLEST_SHARE * values[-1]
    # Eigenvalues are lost where columns differ in scale, but a Cholesky factor is not.
    for lane in np.flatnonzero(lost):
        system = gram + shifts[lane] * np.eye(len(gram))
        try:
            upper = np.linalg.cholesky(system).T
        except np.linalg.LinAlgError:
            continue
        solved[lane] = scipy.linalg.cho_solve((upper, False), right.T, check_finite=False).T
        lost[lane] = (upper.diagonal() ** 2 < _SMALLEST_SHARE * system.diagonal()).any()
    return solved, lost


def _least_squares(columns: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The shortest least-squares solution, with a rank that does not depend on column units."""
    size = np.linalg.norm(columns, axis=1)
    left, values, right = np.linalg.svd(columns / size[:, None], full_matrices=False)
    rank = int((values > values[0] * np.finfo(float).eps * max(*columns.shape, 500)).sum())
    coef = (target @ right[:rank].T / values[:rank]) @ left[:, :rank].T / size
    if rank < len(columns):
        basis, _ = np.linalg.qr(left[:, :rank] * size[:, None])
        coef = coef @ basis @ basis.T
    return coef
