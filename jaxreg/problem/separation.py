"""Fits that have run off to where both the loss and the penalty are flat.

The certificate sees this coming along features that are never penalized. MCP, SCAD, one-sided
bounds and total variation are flat only in places, which just the finished fit shows.
"""

import numpy as np

from jaxreg.penalties import Penalty
from jaxreg.problem.newton import hessian
from jaxreg.problem.problem import Problem

_FLAT = 1e-6  # the loss's curvature, as a share of that at the null fit
_SATURATED = 12.0  # the spread of predictors that it takes to flatten a loss so much
_OUTLYING = 1e3  # median distances from a column's median
_FAR = 2.0**20
_MAX_ENTRIES = 2**25


def runs_away(
    problem: Problem,
    penalty: Penalty,
    coef: np.ndarray,
    intercept: np.ndarray,
    kept: np.ndarray | None,
) -> np.ndarray:
    """For each fold and lambda, whether nothing holds some combination of its coefficients.

    `coef` is over the features `kept`, or over all.
    """
    if kept is not None:
        problem = problem.with_design(problem.design.take(kept))
        penalty = penalty.take(np.broadcast_to(kept, (len(coef), 1, 1, len(kept))))
    found = np.zeros(coef.shape[:2], bool)
    loose, all_loose = _unrestrained(problem, penalty, coef)
    suspect = (loose & ~penalty.unpenalized()).any(axis=(2, 3)) | all_loose
    for fold in np.flatnonzero(suspect.any(axis=1)):
        own, lams = problem.select([fold]), np.flatnonzero(suspect[fold])
        etas = own.predict(coef[None, fold, lams], intercept[None, fold, lams])[0]
        for lam, eta in zip(lams, etas, strict=True):
            outputs, features = np.nonzero(loose[fold, lam])
            saturated = np.ptp(eta[:, own.weights.ravel() > 0]) > _SATURATED
            if not saturated or len(features) * eta.shape[1] > _MAX_ENTRIES:
                continue
            used, position = np.unique(features, return_inverse=True)
            parts: list[tuple[np.ndarray, np.ndarray]] = [
                (own.design.take(used).columns()[0, 0, position], outputs)
            ]
            if all_loose[fold, lam]:
                parts.append(
                    (own.design.dot(coef[None, None, fold, lam])[0, 0], np.arange(len(eta)))
                )
            if own.fit_intercept:
                parts.append((np.ones_like(eta), np.arange(len(eta))))
            columns, outputs = map(np.concatenate, zip(*parts, strict=True))
            found[fold, lam] = _has_flat_direction(own, eta, columns, outputs)
    return found


def _unrestrained(
    problem: Problem, penalty: Penalty, coef: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients that could each grow for free, and the lanes that could as a whole."""
    if penalty.structure.coupling == "entry":
        proximal = penalty.proximal_map(1 / problem.curvature)
        loose = (coef != 0) & (proximal(coef) == coef) & (proximal(_FAR * coef) == _FAR * coef)
        return loose, np.zeros(coef.shape[:2], bool)
    costs = penalty.value(2 * coef) - penalty.value(coef)
    free = (costs <= 1e-12 * problem.null_objective)[..., 0, 0] & coef.any(axis=(2, 3))
    if free.any():
        free &= np.isfinite(penalty.value(_FAR * coef))[..., 0, 0]
    return np.zeros(coef.shape, bool), free


def _has_flat_direction(
    problem: Problem, eta: np.ndarray, columns: np.ndarray, outputs: np.ndarray
) -> bool:
    """Compare with the null fit, since collinear columns make directions that are always flat."""
    null_eta = problem.null_intercept[0, 0] + np.zeros_like(eta)
    null_eta = null_eta if problem.offset is None else null_eta + problem.offset
    weights = problem.weights[0, 0]
    here = hessian(problem.loss, eta, problem.y, weights, columns, outputs)
    # One far outlier would make the null fit's curvature huge, and any sound fit flat beside it.
    counted = columns[:, weights[0] > 0]
    distance = abs(columns - np.median(counted, axis=1, keepdims=True))
    usual = np.median(distance[:, weights[0] > 0], axis=1, keepdims=True)
    weights = weights * ~((distance > _OUTLYING * usual) & (usual > 0)).any(axis=0)
    null = hessian(problem.loss, null_eta, problem.y, weights, columns, outputs)
    unit = 1 / np.sqrt(np.maximum(null.diagonal(), 1e-300))
    values, vectors = np.linalg.eigh(null * unit * unit[:, None])
    real = values > 1e-7 * values[-1]
    basis = vectors[:, real] / np.sqrt(values[real]) * unit[:, None]
    flattest = np.linalg.eigvalsh(np.nan_to_num(basis.T @ here @ basis)).min(initial=1.0)
    # Counts in the millions make the null fit's curvature huge, and not the others' small.
    return bool(flattest * max(problem.null_curvature.item(), 1) < _FLAT)
