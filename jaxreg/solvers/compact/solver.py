"""The compact method as a solver object, and its settings for one request."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxreg.backend import Array
from jaxreg.losses import Loss
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem, dense, free_features
from jaxreg.solvers.base import Settings, Solver
from jaxreg.solvers.compact.method import Compact, Limits
from jaxreg.solvers.first_order.solver import FISTA
from jaxreg.solvers.solution import Solution
from jaxreg.tracing.closures import closes_over_tracers
from jaxreg.tracing.routine import Routine, entries_at_once

_SHARING = 4  # times as many elements in a chunk, where they share a Gram matrix
_MOST_UNKNOWNS = 4096
_MOST_ENTRIES = 2**27


class SemismoothNewton(Solver):
    """Cheap steps with a second-order finish, compiled in float64. Ridge is a direct solve.

    It supports every loss and penalty, with up to 4,096 coefficients and X stored on one device.

    Examples:
        >>> solver = jaxreg.solvers.SemismoothNewton()
        >>> jaxreg.fit([[1], [-1]], [3, -3], jaxreg.ridge(2.0), solver=solver).solver
        ('Cholesky',)
    """

    compiled = True

    def supports(self, problem: Problem, penalty: Penalty) -> bool:
        matrix, m = problem.design.matrix, n_unknowns(problem, penalty)
        fits = m <= _MOST_UNKNOWNS and m * matrix.shape[0] * problem.n_folds <= _MOST_ENTRIES
        if not (fits and matrix.forms_grams and matrix.on_one_device):
            return False
        if problem.loss.structure.portable and penalty.structure.portable:
            return True

        # A user's function is traced again when the program is lowered, too late for its tracers.
        def values(loss: Loss, penalty: Penalty, coef: Array, y: Array) -> tuple[Array, Array]:
            eta, weights = coef[..., :1] + 0 * y[:1], 1 + 0 * y[None, None, :1]
            return loss.value(eta, y, weights), penalty.value(coef)

        coef = np.zeros((1, 1, problem.n_outputs, matrix.shape[1]), np.float32)
        return not closes_over_tracers(values, problem.loss, penalty, coef, problem.y)

    def solve(
        self, problem: Problem, penalty: Penalty, init: Solution | None, settings: Settings
    ) -> Solution:
        routine = compact_routine(self, problem, penalty, slice(None), settings)
        arguments = problem, penalty, init, settings.positions, limits_of(self, settings)
        return Solution(*routine(Solution.shapes(problem, slice(None), settings), *arguments))


@dataclasses.dataclass(frozen=True)
class Footprint:
    """The numbers that one element of a batch works on: with Grams of its own, or without."""

    own: int
    shared: int

    def __call__(self, batched: Any) -> int:
        problem = batched[0]
        return self.own if problem.design.matrix.values or problem.raw_weights else self.shared


def n_unknowns(problem: Problem, penalty: Penalty) -> int:
    """The size of one linear system."""
    outputs = problem.n_outputs // dense.n_systems(problem, penalty)
    return outputs * (problem.design.n_features + 1)


def entries_per_lam(problem: Problem, penalty: Penalty) -> int:
    """In the Hessians of all folds, and in the columns that they are formed from."""
    m, rows = n_unknowns(problem, penalty), problem.design.n_rows
    rows //= 4 if problem.loss.structure.quadratic else 1  # once, and not at every step
    return problem.n_folds * m * (m * dense.n_systems(problem, penalty) + rows)


def limits_of(solver: Solver | None, settings: Settings) -> Limits:
    """A float32 result cannot hold the last two digits of a polished one."""
    depth = 1e-5 if settings.polish or not isinstance(solver, FISTA) else 0.1
    aim = settings.tol * (depth if settings.dtype == np.float64 else 1e-3)
    return Limits(np.float64(settings.tol), np.float64(aim), np.int32(settings.max_iter))


def compact_routine(
    solver: Solver | None, problem: Problem, penalty: Penalty, folds: slice, settings: Settings
) -> Routine:
    """For the arguments problem, penalty, start, positions and limits."""
    name, first_steps, newton_after = settings.compact_steps(solver, problem, penalty, settings)
    per_lam = entries_per_lam(problem, penalty)
    room = entries_at_once(jax.default_backend() == "cpu")
    # A nonconvex fit must start from the one before it, to stay on one branch of solutions.
    width = max(room // per_lam, 1) if penalty.structure.convex else 1
    width = -(-settings.n_lams // -(-settings.n_lams // width))
    method = Compact(
        name,
        first_steps,
        newton_after,
        folds.indices(problem.n_folds),
        tuple(free_features(penalty, problem).tolist()),
        settings.n_lams,
        width,
    )
    # Elements that share a Gram matrix are multiplied by it together, which pays for more of them.
    shared = width * per_lam // (_SHARING if name == "DouglasRachford" else 1)
    return Routine(method, entries=Footprint(width * per_lam, max(shared, 1)))
