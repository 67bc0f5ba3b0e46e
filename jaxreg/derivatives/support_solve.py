"""The derivative's linear system, factorized on each lane's support on the host."""

import numpy as np
import scipy.linalg

from jaxreg.problem import Problem
from jaxreg.problem.newton import hessian
from jaxreg.solvers.callback import in_double_precision
from jaxreg.solvers.host.hessians import Factored


def probes(blocks: np.ndarray, n_outputs: int, entrywise: bool) -> np.ndarray:
    """Colours for the entries of a (outputs, features) array, all distinct within a block.

    The prox's Jacobian is block diagonal, so one product per colour reveals all of it.
    """
    if entrywise:
        return np.zeros((n_outputs, len(blocks)), int)
    order = np.argsort(blocks, kind="stable")
    rank = np.empty_like(order)
    rank[order] = np.arange(len(blocks)) - np.searchsorted(blocks[order], blocks[order])
    return rank * n_outputs + np.arange(n_outputs)[:, None]


def solve_on_support(
    problem: Problem,
    x: np.ndarray,
    step: np.ndarray,
    responses: np.ndarray,
    colours: np.ndarray,
    blocks: np.ndarray,
    right: np.ndarray,
) -> np.ndarray:
    """Apply S^+ to `right`. ``responses[c]`` is the prox's Jacobian applied to colour c."""
    rounding = np.finfo(responses.dtype).eps
    problem = in_double_precision(problem)
    x, step, responses, right = (np.asarray(a, float) for a in (x, step, responses, right))
    diagonal = np.take_along_axis(responses, colours[None, None, None], axis=0)[0]
    result = np.zeros_like(right)
    if not problem.intercept_moves:  # its row and column of S are those of the identity
        result[..., -1], diagonal[..., -1] = right[..., -1], 0
    for fold, lane in np.ndindex(x.shape[:2]):
        outputs, features = np.nonzero(diagonal[fold, lane])
        wanted = right[fold, lane, outputs, features]
        if not wanted.any():
            continue
        prox = diagonal[fold, lane, outputs, features]
        if len(responses) > 1:
            prox = responses[:, fold, lane, outputs, features][colours[outputs, features]]
            prox = prox * (blocks[features, None] == blocks[features])
        root = np.sqrt(step[fold, 0, 0, features])
        curvature = _curvature(problem.select([fold]), x[fold, lane], outputs, features, root)
        result[fold, lane, outputs, features] = _solve(prox, curvature, wanted, rounding)
    return result


def _curvature(
    problem: Problem, x: np.ndarray, outputs: np.ndarray, features: np.ndarray, root: np.ndarray
) -> np.ndarray | Factored:
    """The scaled Hessian on the support, as a thin factor where that is much smaller."""
    loss, y, w = problem.loss, problem.y, problem.weights
    is_feature = features < problem.design.n_features
    columns = np.ones((len(features), problem.design.n_rows))
    columns[is_feature] = problem.design.take(features[is_feature]).columns()[0, 0]
    columns *= root[:, None]
    eta = (
        x[:, -1:]
        + (x[outputs, features] / root * (outputs == np.arange(len(x))[:, None])) @ columns
    )
    eta = eta if problem.offset is None else eta + problem.offset
    if len(x) == 1 and not loss.couples_predictors:
        columns *= np.sqrt(w * loss.curvature(eta, y, w))[0, 0]
        return (
            Factored(columns[None]) if len(columns) > 2 * columns.shape[1] else columns @ columns.T
        )
    return hessian(loss, eta[None, None], y, w, columns, outputs)[0, 0]


def _solve(
    prox: np.ndarray, curvature: np.ndarray | Factored, right: np.ndarray, rounding: float
) -> np.ndarray:
    if isinstance(curvature, Factored):
        if prox.ndim == 1 and prox.max() < 1 - 1e-9:  # S = P (H + R) P with R = (1 - P) / P
            metric = ((1 - prox) / prox)[None, None, None]
            scaled = (right / prox) / metric
            return (curvature.reflection(metric, 0.5, False)(scaled) + scaled / 2).ravel() / prox
        curvature = curvature.factor[0] @ curvature.factor[0].T
    if prox.ndim == 1:
        system = curvature * prox * prox[:, None] + np.diag(prox * (1 - prox))
    else:
        system = prox - prox @ (prox - curvature @ prox)
    if not np.isfinite(system).all() or not np.isfinite(right).all():
        return np.full_like(right, np.nan)
    unit = 1 / np.sqrt(np.maximum(abs(system.diagonal()), 1e-300))
    system *= unit * unit[:, None]
    # A Jacobian that mixes coefficients carries the rounding of the caller's precision.
    cutoff = 1e-13 if prox.ndim == 1 else max(1e-13, 4 * rounding)
    solved = _definite_solve(system, right * unit, cutoff)
    if solved is None:  # duplicate or fused columns: take the shortest solution
        solved = np.linalg.pinv(system, rtol=cutoff, hermitian=True) @ (right * unit)
    return solved * unit


def _definite_solve(system: np.ndarray, right: np.ndarray, cutoff: float) -> np.ndarray | None:
    try:
        factor = np.linalg.cholesky(system)
    except np.linalg.LinAlgError:
        return None
    if factor.diagonal().min() ** 2 < 1e3 * cutoff:
        return None
    return scipy.linalg.cho_solve((factor.T, False), right, check_finite=False)
