"""The compact method as a solver object, and its settings for one request."""

from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Problem, dense, free_features
from jaxreg.solvers.base import Settings, Solver
from jaxreg.solvers.compact.method import Compact
from jaxreg.solvers.first_order.proximal_gradient import CHECK_EVERY
from jaxreg.solvers.first_order.solver import FISTA
from jaxreg.solvers.solution import Solution
from jaxreg.tracing.routine import CPU_ENTRIES, Routine

_MOST_UNKNOWNS = 4096
_MOST_ENTRIES = 2**27


class SemismoothNewton(Solver):
    """FISTA with a second-order finish, compiled by JAX in float64. Ridge is a direct solve.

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
        return fits and matrix.forms_grams and matrix.on_one_device

    def solve(
        self, problem: Problem, penalty: Penalty, init: Solution | None, settings: Settings
    ) -> Solution:
        routine = compact_routine(self, problem, penalty, slice(None), settings)
        arguments = problem, penalty, init, settings.positions
        return Solution(*routine(Solution.shapes(problem, slice(None), settings), *arguments))


def n_unknowns(problem: Problem, penalty: Penalty) -> int:
    """The size of one linear system."""
    outputs = problem.n_outputs // dense.n_systems(problem, penalty)
    return outputs * (problem.design.n_features + 1)


def entries_per_lam(problem: Problem, penalty: Penalty) -> int:
    """In the Hessians of all folds, and in the columns that they are formed from."""
    m, rows = n_unknowns(problem, penalty), problem.design.n_rows
    rows //= 4 if problem.loss.structure.quadratic else 1  # once, and not at every step
    return problem.n_folds * m * (m * dense.n_systems(problem, penalty) + rows)


def compact_routine(
    solver: Solver | None, problem: Problem, penalty: Penalty, folds: slice, settings: Settings
) -> Routine:
    """ISTA and FISTA stay pure for float64. Float32 could not tell if they had stopped short."""
    quadratic, narrow = problem.loss.structure.quadratic, settings.dtype.itemsize < 8
    # Take about as many cheap steps as a few factorizations cost.
    name, first_steps, finishes = "FISTA", 200 if quadratic else 30, True
    form = lanes.known_part(penalty).coordinatewise()
    if isinstance(solver, FISTA):
        name, first_steps, finishes = "FISTA" if solver.accelerate else "ISTA", 2000, narrow
    elif quadratic and form and form.is_ridge:
        name = "Cholesky"

    plain = len(penalty.pieces) == 1 and not any(term.structure.smooth for term in penalty.terms)
    glides = quadratic and plain and penalty.structure.convex and not isinstance(solver, FISTA)
    glides = glides and settings.max_iter % CHECK_EVERY == 0

    per_lam = entries_per_lam(problem, penalty)
    # A nonconvex fit must start from the one before it, to stay on one branch of solutions.
    width = max(CPU_ENTRIES // per_lam, 1) if penalty.structure.convex else 1
    width = -(-settings.n_lams // -(-settings.n_lams // width))
    method = Compact(
        name,
        first_steps,
        glides,
        finishes and settings.tol > 0,
        settings.tol,
        settings.tol * (1e-3 if narrow else 1e-5),
        settings.max_iter,
        folds.indices(problem.n_folds),
        tuple(free_features(penalty, problem).tolist()),
        settings.n_lams,
        width,
    )
    return Routine(method, entries=width * per_lam)
