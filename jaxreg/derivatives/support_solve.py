"""The derivative's linear system, factorized on each lane's support on the host."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np
import scipy

from jaxreg.penalties.jacobian import ProxJacobian
from jaxreg.problem import Problem, composite
from jaxreg.problem.newton import hessian
from jaxreg.problem.problem import in_double_precision

Solve: TypeAlias = Callable[[np.ndarray], np.ndarray]


class SupportSystem:
    """The rule's linear maps in NumPy, at a solution whose linear predictor is `eta`."""

    def __init__(
        self, problem: Problem, eta: np.ndarray, step: np.ndarray, jacobian: ProxJacobian
    ) -> None:
        self._problem = problem
        self._root = np.sqrt(np.asarray(step, float))
        self._jacobian = jacobian
        self._eta = np.asarray(eta, float)
        self._diagonal = np.take_along_axis(
            jacobian.responses, jacobian.colours[None, None, None], axis=0
        )[0].astype(float)
        if not problem.intercept_moves:  # its row and column of S are those of the identity
            self._diagonal[..., -1] = 0
        # One gather for all lanes, since X may be stored by rows.
        self._used = np.flatnonzero(self._diagonal[..., :-1].any(axis=(0, 1, 2)))
        design = self._problem.design.take(self._used)
        self._design = dataclasses.replace(design, matrix=design.matrix.by_column())
        self._solves: dict[tuple[int, int], Solve] = {}
        self._keeps = np.count_nonzero(self._diagonal) * len(self._used) < 2**25

    def hessian(self, u: np.ndarray) -> np.ndarray:
        problem, u = self._problem, self._root * u
        coef, intercept = u[..., :-1], u[..., -1:]
        inside = coef[..., self._used]
        if np.count_nonzero(inside) == np.count_nonzero(coef) and len(self._used):
            change = self._design.dot(inside)
        else:
            change = problem.design.dot(coef)
        y, w = problem.y, problem.weights
        change = change + intercept * problem.intercept_moves
        rows = w * problem.loss.hessian_map(self._eta, y, w)(change)
        last = rows.sum(axis=-1, keepdims=True) if problem.intercept_moves else intercept
        return self._root * np.concatenate([problem.design.transpose_dot(rows), last], axis=-1)

    def invert(self, right: np.ndarray) -> np.ndarray:
        """Apply ``P S^+ P``."""
        result = np.zeros(right.shape)
        if not self._problem.intercept_moves:
            result[..., -1] = right[..., -1]
        for fold, lane in np.ndindex(right.shape[:2]):
            support = np.nonzero(self._diagonal[fold, lane])
            wanted = right[fold, lane][support]
            if not wanted.any():
                continue
            solve = self._solves.get((fold, lane)) or self._factorize(fold, lane, *support)
            if self._keeps:  # for the other columns of a Jacobian
                self._solves[fold, lane] = solve
            result[fold, lane][support] = solve(wanted)
        return result

    def _factorize(self, fold: int, lane: int, outputs: np.ndarray, features: np.ndarray) -> Solve:
        responses, colours, blocks = self._jacobian
        prox = self._diagonal[fold, lane, outputs, features]
        if len(responses) > 1:
            prox = responses[:, fold, lane, outputs, features][colours[outputs, features]]
            prox = prox.astype(float) * (blocks[features, None] == blocks[features])

        problem, eta = self._problem.at([lane]), self._eta[fold, lane]
        loss, y, w = problem.loss, problem.y, problem.weights[fold, None]
        columns = self._columns(fold, features)
        if len(eta) == 1 and not loss.structure.couples_predictors:
            columns *= np.sqrt(w * loss.curvature(eta, y, w))[0, 0]
            if prox.ndim == 1 and len(columns) > 1.5 * columns.shape[1]:
                stiff = (prox < 1 - 1e-9) & (prox > 0)
                if (~stiff).sum() < columns.shape[1]:
                    return _through_rows(prox, columns, stiff)
            curvature = columns @ columns.T
        else:
            curvature = hessian(loss, eta[None, None], y, w, columns, outputs)[0, 0]

        if prox.ndim == 1:
            curvature[np.diag_indices(len(prox))] += (1 - prox) / prox
            return _symmetric_solve(curvature, 1e-13)
        # A Jacobian that mixes coefficients carries the rounding of the caller's precision.
        cutoff = max(1e-13, 4 * float(np.finfo(responses.dtype).eps))
        solve = _symmetric_solve(prox - prox @ (prox - curvature @ prox), cutoff)
        return lambda right: prox @ solve(prox @ right)

    def _columns(self, fold: int, features: np.ndarray) -> np.ndarray:
        is_feature = features < self._problem.design.n_features
        design = self._design.select([fold]).take(np.searchsorted(self._used, features[is_feature]))
        if is_feature.all():
            columns = design.columns()[0, 0]
        else:
            columns = np.ones((len(features), design.n_rows))
            columns[is_feature] = design.columns()[0, 0]
        columns *= self._root[fold, 0, 0, features, None]
        return columns


def invert_on_support(
    problem: Problem,
    _: Any,
    x: np.ndarray,
    step: np.ndarray,
    jacobian: ProxJacobian,
    right: np.ndarray,
) -> np.ndarray:
    """`right` may have a batch in front, which then shares the factorizations."""
    problem = in_double_precision(problem)
    system = SupportSystem(problem, problem.predict(*composite.part(x)), step, jacobian)
    return np.stack(list(map(system.invert, right.reshape(-1, *x.shape)))).reshape(right.shape)


def invert_batch_on_support(batched: Any, *arguments: Any) -> np.ndarray | None:
    """For the columns of a Jacobian, and for elements that differ only in their fits."""
    if not any(jax.tree.leaves(batched[:-1])):
        return invert_on_support(*arguments)
    problem, _, x, step, (responses, *colouring), right = arguments
    _, _, in_x, in_step, in_jacobian, in_right = batched
    varies = any(jax.tree.leaves(batched[0])) or in_step or jax.tree.leaves(problem.loss)
    if varies or not (in_x and in_jacobian.responses and in_right):
        return None

    def as_lambdas(array: np.ndarray) -> np.ndarray:
        moved = np.moveaxis(array, 0, -4)
        return moved.reshape(*moved.shape[:-4], -1, *moved.shape[-2:])

    jacobian = ProxJacobian(as_lambdas(responses), *colouring)
    found = invert_on_support(problem, None, as_lambdas(x), step, jacobian, as_lambdas(right))
    return found.reshape(len(found), len(x), *x.shape[2:]).swapaxes(0, 1)


def _through_rows(prox: np.ndarray, columns: np.ndarray, stiff: np.ndarray) -> Solve:
    """Solve with ``Z Z' + diag((1 - P) / P)`` by the Woodbury identity, for a wide support.

    The few coefficients that are not `stiff` get a Schur complement of their own.
    """
    give, held, free = prox[stiff] / (1 - prox[stiff]), columns[stiff], columns[~stiff]
    scaled = held * np.sqrt(give)[:, None]
    in_rows = _symmetric_solve(scaled.T @ scaled + np.eye(columns.shape[1]), 0.0)
    rest = np.diag((1 - prox[~stiff]) / prox[~stiff])
    in_free = _symmetric_solve(free @ in_rows(free.T) + rest, 1e-13) if len(free) else None

    def solve(right: np.ndarray) -> np.ndarray:
        result, image = np.empty_like(right), (give * right[stiff]) @ held
        if in_free is not None:
            result[~stiff] = in_free(right[~stiff] - free @ in_rows(image))
            image = image + result[~stiff] @ free
        result[stiff] = give * (right[stiff] - held @ in_rows(image))
        return result

    return solve


def _symmetric_solve(system: np.ndarray, cutoff: float) -> Solve:
    if not np.isfinite(system).all():
        return lambda right: np.full_like(right, np.nan)
    unit = 1 / np.sqrt(np.maximum(abs(system.diagonal()), 1e-300))
    system *= unit
    system *= unit[:, None]
    try:
        upper = np.linalg.cholesky(system).T
    except np.linalg.LinAlgError:
        upper = np.zeros((1, 1))
    if upper.diagonal().min() ** 2 > 1e3 * cutoff:
        return lambda right: (
            (
                unit
                * scipy.linalg.cho_solve((upper, False), (unit * right.T).T, check_finite=False).T
            ).T
        )
    # Duplicate or fused columns: take the shortest solution.
    inverse = np.linalg.pinv(system, rtol=cutoff, hermitian=True) * unit * unit[:, None]
    return lambda right: inverse @ right
