"""The only dispatch: which methods run, and in which order.

Problems and penalties declare their structure, and solvers say what they support. What is left is
a matter of speed, never of the answer. Names in brackets are benchmark cases that show it.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg import threads
from jaxreg.penalties import Penalty, lanes
from jaxreg.penalties.on_host import can_run_on_host
from jaxreg.problem import Problem, composite
from jaxreg.solvers.base import Settings, Solver
from jaxreg.solvers.compact.solver import SemismoothNewton, entries_per_lam, n_unknowns
from jaxreg.solvers.first_order.sizes import Sizes
from jaxreg.solvers.first_order.solver import FISTA, ISTA
from jaxreg.solvers.lasso_path.solver import BlockPivoting
from jaxreg.solvers.prox_newton.solver import ProxNewton
from jaxreg.solvers.quadratic.active_set import ActiveSet
from jaxreg.solvers.quadratic.augmented_lagrangian import AugmentedLagrangian
from jaxreg.solvers.quadratic.base import Method
from jaxreg.solvers.quadratic.douglas_rachford import DouglasRachford
from jaxreg.solvers.quadratic.gradient import ProximalGradient
from jaxreg.solvers.quadratic.hessians import Factored, Gram, MatrixFree
from jaxreg.solvers.quadratic.multiscale import MultiscaleSplitting
from jaxreg.solvers.quadratic.pivoted import Pivoting
from jaxreg.solvers.quadratic.projected_cg import ProjectedCG
from jaxreg.solvers.quadratic.subproblem import Subproblem
from jaxreg.solvers.quadratic.tolerance import Tolerance
from jaxreg.solvers.responses import one_response
from jaxreg.solvers.spectral import Spectral
from jaxreg.solvers.working_set.solver import WorkingSet

_BY_NAME = {"auto": None, "ista": ISTA(), "fista": FISTA()}

_SMALL_UNKNOWNS, _SMALL_ENTRIES, _SMALL_WORK = 520, 2**23, 2e9  # beside the queue (accelerator)
_ALWAYS_COMPILED, _COMPILED_WORK = 130**3, 1.5e8  # multiplications of Newton steps (batches)
_SLOW = 500  # iterations, after which a float32 fit by ISTA or FISTA gets Newton steps
_UNEVEN = 30  # the ratio of the spreads of two responses
_SPARSE = 0.1  # the density under which products beat a stored Hessian (imdb)
_PRODUCT_SIZE = 200  # but not for working sets smaller than this, whose Hessians are cheap
_PIVOTED_SIZE = 150  # beyond this, splitting's matrix products beat pivoting (golub, spam)
_PIVOTING_STEPS = 1000  # pivoting cannot stop halfway, so a smaller max_iter rules it out
_THREADED_ENTRIES = 100_000  # for a smaller X, threads only fight over the interpreter (veteran)
_FEW_ROWS = 500  # with fewer, the overhead of calls outweighs the products with X
_MAX_CYCLES = 8  # of splitting, before the working set and the step sizes are reconsidered
_NEWTON_SIZE = 3000  # the largest support to factorize for a single lane
_LAGRANGIAN_SIZE = 2500  # and the largest working set to factorize for every lane
_ALWAYS_AFFORDABLE = 2**23  # array entries
_MAX_DENSE = 2**25  # entries of the dense columns that a coupled Hessian is formed from


def resolve(solver: Any) -> Solver | None:
    """Turn the ``solver=`` argument into an object, or None for "auto"."""
    if isinstance(solver, Solver):
        return solver
    if not isinstance(solver, str) or solver not in _BY_NAME:
        raise ValueError(
            f"solver must be one of {tuple(_BY_NAME)} or an object such as "
            f"jaxreg.solvers.FISTA(), not {solver!r}"
        )
    return _BY_NAME[solver]


def suits_numpy(problem: Problem, penalty: Penalty, eager: bool) -> bool:
    """A user's loss or penalty calls JAX, which is safe from NumPy only outside a callback."""
    if eager:
        return can_run_on_host(penalty)
    return penalty.structure.portable and problem.loss.structure.portable


def compiled_solver(
    asked: Solver | None, problem: Problem, penalty: Penalty, numpy_is_usable: bool
) -> Solver | None:
    """The solver that runs in JAX, or None if NumPy may do the work. It is known while tracing."""
    if asked is None:
        if numpy_is_usable:
            return None
        return SemismoothNewton() if is_small(problem, penalty) else FISTA()
    if not (asked.compiled or numpy_is_usable):
        raise ValueError(
            f"solver={asked} computes in NumPy. It needs X as a matrix on the CPU. A custom "
            "penalty must be separable and have a prox, and neither that nor a custom loss can "
            "reach it under jit, vmap or grad."
        )
    if asked.compiled:
        _require_support(asked, problem, penalty)
    return asked if asked.compiled else None


def _require_support(solver: Solver, problem: Problem, penalty: Penalty) -> None:
    if not solver.supports(problem, penalty):
        raise ValueError(f"solver={solver} does not support this penalty, loss, X and y")


def is_small(problem: Problem, penalty: Penalty) -> bool:
    """Whether dense Hessians beat FISTA's queue, which also takes longer to compile."""
    m, n = n_unknowns(problem, penalty), problem.design.n_rows
    small = m <= _SMALL_UNKNOWNS and n * m * problem.n_folds <= _SMALL_ENTRIES
    n_lams = max((leaf.shape[1] for leaf in jax.tree.leaves(penalty)), default=1)
    small &= m**3 <= max(_ALWAYS_COMPILED, _SMALL_WORK / (problem.n_folds * n_lams))
    small &= entries_per_lam(problem, penalty) <= 4 * _SMALL_ENTRIES
    has_float64 = jax.default_backend() != "tpu"
    return small and has_float64 and SemismoothNewton().supports(problem, penalty)


def is_compact(solver: Solver, problem: Problem, penalty: Penalty) -> bool:
    """Whether the small problems' program stands in for `solver`. It never does for a subclass."""
    if type(solver) in (FISTA, ISTA):
        return is_small(problem, penalty)
    return type(solver) is SemismoothNewton


def most_sharing(problem: Problem, penalty: Penalty, n_lams: int) -> float:
    """How many elements of a `vmap` may share X before NumPy is faster than compiled code.

    Compiled code works on all the features of every fit. NumPy's working sets do not, and it solves
    a batch with one X as a path, as folds or as responses (the batches suite).
    """
    m, n = n_unknowns(problem, penalty), problem.design.n_rows
    if not is_small(problem, penalty):
        return 0
    per_fit = m * m * (m + 3 * n * (not problem.loss.structure.quadratic))
    n_fits = problem.n_folds * n_lams * problem.n_outputs * (problem.design.n_features + 1) / m
    spare = _COMPILED_WORK - problem.n_folds * n * m * m / 4  # after forming the Grams
    return math.inf if per_fit <= _ALWAYS_COMPILED else spare / (per_fit * n_fits)


def compact_steps(
    asked: Solver | None, problem: Problem, penalty: Penalty, settings: Settings
) -> tuple[str, int, int | None]:
    """A small program's cheap method, its first steps, and the steps before Newton's may follow.

    The first steps cost about as much as a few factorizations.
    """
    quadratic, form = problem.loss.structure.quadratic, lanes.known_part(penalty).coordinatewise()
    first_steps, newton_after = 200 if quadratic else 30, 0 if settings.tol > 0 else None
    if isinstance(asked, FISTA):  # it runs alone, unless float32 is to be made right
        finishes = settings.tol > 0 and settings.dtype != np.float64
        return "FISTA" if asked.accelerate else "ISTA", first_steps, _SLOW if finishes else None
    if quadratic and form and form.is_ridge:
        return "Cholesky", 0, None
    smooth = quadratic or problem.loss.structure.log_scale  # Huber's curvature jumps
    if smooth and penalty.structure.convex and composite.has_one_prox(penalty):
        return "DouglasRachford" if quadratic else "ProxNewton", 400, newton_after
    return "FISTA", first_steps, newton_after


def compact_keeps_grams(problem: Problem, most_sharing: float) -> bool:
    """A program over a concrete tall X need not form its Grams again at every call."""
    n, p = problem.design.matrix.shape
    return problem.loss.structure.quadratic and most_sharing >= 1 and p <= n


class Plan(NamedTuple):
    solvers: list[Solver]  # each takes the lanes that the ones before it left uncertified
    uses_grams: bool
    stores_by_column: bool  # whether X is copied so that gathering its columns is fast
    n_threads: int
    splits_responses: bool  # whether each response is solved by itself


def choose(
    asked: Solver | None, problem: Problem, penalty: Penalty, n_lams: int, max_iter: int
) -> Plan:
    """How to solve a concrete problem in NumPy."""
    matrix, quadratic = problem.design.matrix, problem.loss.structure.quadratic
    (n, p), k = matrix.shape, problem.n_outputs
    # A whole Gram costs about as much as checking p / 6 lanes against the rows (tall). For
    # sparse X it must also be small, or not much larger than X (knex).
    tall = quadratic and p <= n and p * p <= max(4 * matrix.cost, 2**20)
    uses_grams = tall and (problem.grams is not None or p <= 200 + 6 * n_lams * problem.n_folds)

    general = WorkingSet() if quadratic else ProxNewton()
    if asked is not None:
        _require_support(asked, problem, penalty)
        solvers, splits = [asked], False
    elif Spectral().supports(problem, penalty):
        solvers, splits, uses_grams = [Spectral(), general], False, tall
    else:
        # Solved together, every response would pay for the features of all the others.
        # They would also share one tolerance, which is too loose for one in small units.
        splits = quadratic and k > 1 and penalty.structure.rearrangeable
        if splits and uses_grams:
            spreads = problem.y.std(axis=1)
            splits = bool(spreads.max() > _UNEVEN * spreads.min())
        parts = (
            [one_response(problem, penalty, i) for i in range(k)]
            if splits
            else [(problem, penalty)]
        )
        # Without Grams, pivoting keeps dense copies of its columns.
        affordable = uses_grams or matrix.density > _SPARSE or n <= _FEW_ROWS
        pivots = affordable and max_iter >= _PIVOTING_STEPS
        pivots = pivots and all(BlockPivoting().supports(*part) for part in parts)
        solvers = [BlockPivoting(), general] if pivots else [general]
    # One fold's pivoting gathers each column only once (the path suite).
    by_column = not uses_grams and (problem.n_folds > 1 or len(solvers) == 1)
    return Plan(
        solvers, uses_grams, by_column, _useful_threads(problem, penalty, uses_grams), splits
    )


def _useful_threads(problem: Problem, penalty: Penalty, uses_grams: bool) -> int:
    """Each thread repeats the overhead of calls, and only one at a time can pay it (riboflavin)."""
    cost, (n, p) = problem.design.matrix.cost, problem.design.matrix.shape
    size = cost / 10 + 8 * p * p if uses_grams else cost * min(n / _FEW_ROWS, 1)
    size *= problem.n_outputs / (1 if penalty.structure.convex else 5)  # its supports are small
    if size <= _THREADED_ENTRIES:
        return 1
    if not problem.loss.structure.quadratic:
        return threads.available()
    return min(threads.available(), 2 + int((size / _THREADED_ENTRIES) ** 0.5 / 2))


def compiled_uses_grams(problem: Problem, sizes: Sizes, n_fits: int) -> bool:
    """Forming them costs as much as p / 2 iterations of one fit, of which there are dozens."""
    matrix, (n, p) = problem.design.matrix, (sizes.n_rows, sizes.n_features)
    if not (problem.loss.structure.quadratic and matrix.forms_grams) or matrix.in_numpy:
        return False
    entries = sizes.n_folds * p * p
    n_lanes = max(sizes.n_folds * n_fits * sizes.n_outputs, sizes.saturation.lanes // 4)
    fits_memory = (3 * entries + sizes.cost // 4) * sizes.itemsize < sizes.free_bytes / 2
    return p <= min(n, 100 * n_lanes) and entries <= 2 * sizes.cost and fits_memory


def hessian_forms(problem: Problem, penalty: Penalty, size: int) -> list[type]:
    """The forms to try in turn for a working set's Hessian in `size` coefficients."""
    matrix, loss = problem.design.matrix, problem.loss.structure
    n, room = matrix.shape[0], max(_ALWAYS_AFFORDABLE, 2 * matrix.cost)
    one_output = loss.quadratic or problem.n_outputs == 1  # responses share one Hessian
    diagonal = one_output and not loss.couples_predictors
    if problem.grams is not None:
        return [Gram]
    if not diagonal and size * n >= _MAX_DENSE:
        return [MatrixFree]
    stored = Factored if one_output and size > 2 * n and size * n <= room else Gram
    if stored is Gram and size * size > 2 * room:
        return [MatrixFree]
    # On dense columns, which are correlated, a lasso's support settles too slowly for products
    # (spam, bikeshare). Ridge has no support to find.
    form = penalty.coordinatewise() if size > _PRODUCT_SIZE else None
    if form and (matrix.density < _SPARSE or (form.is_ridge and stored is Gram)):
        return [MatrixFree, stored]
    return [stored]


def inner_methods(subproblem: Subproblem, tolerance: Tolerance) -> Iterator[type[Method]]:
    """The methods for a working set's quadratic. Each goes on from where the last one stopped."""
    hessian, penalty, stalls = subproblem.hessian, subproblem.penalty, tolerance.stalls
    n_folds, n_lams, k, m = subproblem.coef.shape
    if isinstance(hessian, MatrixFree):
        yield ProjectedCG if ProjectedCG.supports(hessian, penalty) else ProximalGradient
        return
    # Splitting crawls on overlapping groups, and on groups whose columns differ greatly in scale.
    patience = 1 + (len(penalty.pieces) == 1) + (k * m > 150) + (k * m > 600)
    crawls = stalls >= patience and penalty.structure.coupling != "entry"
    if crawls and k * m <= _LAGRANGIAN_SIZE and AugmentedLagrangian.supports(hessian, penalty):
        yield AugmentedLagrangian
        return
    if tolerance.multiscale:
        yield MultiscaleSplitting
        return
    # From one Newton step to the next, the support hardly changes.
    near = subproblem.is_newton_step and not stalls and tolerance.max_iter >= _PIVOTING_STEPS
    if near and k == 1 and m <= _PIVOTED_SIZE and Pivoting.supports(hessian, penalty):
        yield Pivoting
    # A cycle of splitting works on every lane, and Newton steps only on the unfinished ones. Switch
    # once splitting has touched as many entries as their supports' systems hold (MCP, SCAD).
    has_newton = ActiveSet.supports(hessian, penalty)
    for cycles in range(_MAX_CYCLES):
        if has_newton and (cycles > 1 or stalls):
            support = np.count_nonzero(subproblem.coef, axis=-1).max()
            spent = n_folds * n_lams * m * (cycles + 10 * stalls**3)
            if support <= _NEWTON_SIZE and subproblem.n_unfinished * support**2 < spent:
                yield ActiveSet
                return
        yield DouglasRachford
