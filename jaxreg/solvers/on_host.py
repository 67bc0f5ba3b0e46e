"""The NumPy engine behind traced code, for one request or for a `vmap` of them.

A batch that shares X is solved as the engine's own kinds of batch: its penalties as a path, its
weights as folds, or its responses together.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.backend import Array, as_floats, lane_sum
from jaxreg.penalties import Penalty, lanes
from jaxreg.penalties.sum import coordinatewise_part
from jaxreg.problem import Evaluation, Problem, Status, certify
from jaxreg.problem.problem import in_double_precision
from jaxreg.solvers.base import Settings, Solver
from jaxreg.solvers.engine import Engine
from jaxreg.solvers.solution import Request, Solution


class OnHost(NamedTuple):
    asked: Solver | None
    folds: slice
    settings: Settings
    engine: Engine | None  # if it may be shared

    def solve(
        self, problem: Problem, penalty: Penalty, start: Solution | None, positions: Array, *_: Any
    ) -> list[Array]:
        penalty, start, positions = as_floats((penalty, start, positions), np, np.float64)
        problem, settings = (
            in_double_precision(problem),
            self.settings._replace(positions=positions),
        )
        if not (problem.is_valid() and penalty.is_valid()):
            shapes = [each.shape for each in Solution.shapes(problem, self.folds, settings)]
            return list(map(np.full, shapes, [np.nan] * 3 + [Status.INVALID, 0, 0]))
        parts = (self.engine or Engine(problem, self.asked)).solve(
            Request(penalty, positions, start, self.folds, loss=problem.loss),
            settings,
            lambda _, part: part.over_all_features(problem.design.n_features),
        )
        return list(Solution.concatenate(parts).arrays)

    def solve_batch(self, batched: Any, *arguments: Any) -> list[Array] | None:
        """None if the elements have too little in common, or if any is invalid."""
        if batched[0].design.matrix.values:
            return None
        # JAX batches whatever a batch has touched, even if it is the same in every element.
        varies = jax.tree.map(lambda flag, a: flag and not (a == a[:1]).all(), batched, arguments)
        size = next(
            len(a)
            for flag, a in zip(*map(jax.tree.leaves, (batched, arguments)), strict=True)
            if flag
        )
        problem, penalty, start, positions, _ = jax.tree.map(
            lambda flag, differs, a: a[0] if flag and not differs else a, batched, varies, arguments
        )
        in_problem, in_penalty, _, in_positions, _ = varies
        if in_positions or _any((in_problem.design, in_problem.loss, in_problem.offset)):
            return None
        batch = _Batch(self, size, problem, penalty, in_penalty, start, positions)
        if in_problem.y:
            found = None if in_problem.raw_weights else batch.as_responses()
        elif in_problem.raw_weights:
            found = batch.as_folds()
        else:
            found = batch.as_path()
        return None if found is None or (found[3] == Status.INVALID).any() else found


def _any(flags: Any) -> bool:
    return any(jax.tree.leaves(flags))


class _Batch(NamedTuple):
    """Leaves that vary have the batch's axis in front."""

    host: OnHost
    size: int
    problem: Problem
    penalty: Penalty
    in_penalty: Any
    start: Solution | None
    positions: Array

    def _joined(self, tree: Any, varies: Any, axis: int, length: int) -> Any:
        """The elements one after another along `axis`, on which each has this `length`."""

        def join(leaf: Array, flag: bool) -> Array:
            if not flag and leaf.shape[axis] == 1:
                return leaf
            shape = [self.size, *leaf.shape[-4:]]
            shape[axis + 1] = length
            whole = np.moveaxis(np.broadcast_to(leaf, shape), 0, axis)
            return whole.reshape(*shape[1 : axis + 1], -1, *shape[axis + 2 :])

        return jax.tree.map(join, tree, varies)

    def as_path(self) -> list[Array] | None:
        """The answer to a convex problem does not depend on the start, so any order will do."""
        if len(self.positions) > 1 or not self.penalty.structure.convex:
            return None
        penalty = as_floats(self._joined(self.penalty, self.in_penalty, 1, 1), np, np.float64)
        probe = np.cos(np.arange(self.problem.design.n_features)) + np.zeros(
            (1, self.size, self.problem.n_outputs, 1)
        )
        probe = probe * ~np.isinf(coordinatewise_part(penalty).rates()[0])
        strength = np.nan_to_num(penalty.value(probe)[0, :, 0, 0], posinf=0)
        order = np.argsort(-strength, stable=True)
        positions = strength[order] if strength.all() else np.arange(self.size, 0.0, -1)
        found = self.host.solve(self.problem, lanes.select(penalty, lams=order), None, positions)
        return [field[:, np.argsort(order), None].swapaxes(0, 1) for field in found]

    def as_folds(self) -> list[Array] | None:
        weights = self.problem.raw_weights
        if self.host.folds != slice(None):
            return None
        problem = dataclasses.replace(self.problem, raw_weights=np.concatenate(weights))
        penalty = self._joined(self.penalty, self.in_penalty, 0, weights.shape[1])
        every = jax.tree.map(lambda _: True, self.start)
        start = self._joined(self.start, every, 0, weights.shape[1])
        found = self.host.solve(problem, penalty, start, self.positions)
        return [field.reshape(self.size, -1, *field.shape[1:]) for field in found]

    def as_responses(self) -> list[Array] | None:
        """They are solved together, and then certified one by one."""
        problem, structure, k = self.problem, self.penalty.structure, self.problem.n_outputs
        if not (problem.loss.structure.quadratic and structure.rearrangeable and structure.convex):
            return None
        outputs = np.zeros((1, 1, self.size * k, 1))
        joint = dataclasses.replace(problem, y=np.concatenate(problem.y), null_intercept=outputs)
        joint = in_double_precision(joint)
        penalty = as_floats(self._joined(self.penalty, self.in_penalty, 2, k), np, np.float64)
        coef, intercept, _, status, *others = self.host.solve(joint, penalty, None, self.positions)
        if status.any():
            return None

        def apart(leaf: Array) -> Array:
            split = leaf.reshape(*leaf.shape[:2], -1, min(k, leaf.shape[2]), leaf.shape[3])
            return np.moveaxis(split, 2, 0)

        joint, penalty = joint.select(self.host.folds), lanes.select(penalty, self.host.folds)
        rows = joint.y - joint.predict(coef, intercept)
        null = lane_sum(apart(joint.weights * (joint.y - joint.null_intercept) ** 2)) / 2
        loss = lane_sum(apart(joint.weights * rows**2)) / 2
        neg_grad = apart(joint.design.transpose_dot(joint.weights * rows))
        evaluation = Evaluation(neg_grad, lambda scale: (1 - scale) ** 2 * loss)
        own, tol = jax.tree.map(apart, penalty), self.host.settings.tol
        gap, residual, status = certify(own, apart(coef), evaluation, joint.curvature, null, tol)
        found = [apart(coef), apart(intercept), gap[..., 0, 0], status[..., 0, 0]]
        found += [np.repeat(field[None], self.size, 0) for field in others]
        # The tolerance was relative to all of them, which is too loose for a small one.
        for i in np.flatnonzero(((status != 0) | (residual > 1e-3 * tol)).any(axis=(1, 2, 3, 4))):
            pick = jax.tree.map(
                lambda a, flag, i=i: a[i] if flag else a, self.penalty, self.in_penalty
            )
            alone = dataclasses.replace(problem, y=problem.y[i])
            for field, value in zip(
                found, self.host.solve(alone, pick, None, self.positions), strict=True
            ):
                field[i] = value
        return found
