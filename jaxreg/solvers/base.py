"""The contract of a solver."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxreg.backend import Array
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem, certify, evaluate_at, free_features
from jaxreg.solvers.solution import Solution
from jaxreg.storage import Restorable

_POLISH = 1e-5  # times the tolerance


def unheard(n_lanes: int) -> None:
    pass


class Settings(NamedTuple):
    """What a solver is asked for. jaxreg makes these.

    Attributes:
        tol: the relative duality gap and residual that `certified` accepts.
        max_iter: the most iterations to spend on one lambda.
        positions: one decreasing number for each lambda, spaced as the lambdas are.
        polish: whether to go on to near rounding error, as a single fit or a derivative needs.
        progress: to be told how many more lanes have been solved.
        ran: a set to which a solver may add the names of the methods that it uses.

    Examples:
        >>> jaxreg.solvers.Settings(1e-6, 1000, np.array([2.0, 1.0]), set()).n_lams
        2
    """

    tol: float
    max_iter: int
    positions: Array
    ran: set[str]
    polish: bool = False
    progress: Callable[[int], object] = unheard
    # The rules of auto.py, by which a solver picks its inner methods.
    hessian_forms: Any = None
    inner_methods: Any = None
    compact_steps: Any = None
    # For compiled solvers.
    dtype: np.dtype = np.dtype(np.float64)
    n_paths: int = 1
    transformed: bool = False

    @property
    def n_lams(self) -> int:
        """How many lambdas to solve for."""
        return len(self.positions)

    @property
    def aim(self) -> float:
        return self.tol * (_POLISH if self.polish else 1)

    def is_polished(self, residual: np.ndarray) -> np.ndarray:
        return residual <= max(2 * self.aim, 1e-13)


class Solver(Restorable, abc.ABC):
    """A method for a problem and a penalty.

    A subclass defines `solve`, and may define `supports`. It is given NumPy arrays in float64,
    also under `jit`, and need not be differentiable: derivatives come from the solution.

    Examples:
        >>> jaxreg.fit([[0], [1]], [0, 1], jaxreg.lasso(0.1), solver=jaxreg.solvers.FISTA()).solver
        ('FISTA',)
    """

    compiled: ClassVar[bool] = False  # it runs in JAX, on the devices of X
    in_blocks: ClassVar[bool] = False  # it holds dense arrays for only a few lambdas at a time

    def supports(self, problem: Problem, penalty: Penalty) -> bool:
        """Whether it can solve these. By default it needs the penalty to have an exact prox."""
        return len(penalty.pieces) == 1

    @abc.abstractmethod
    def solve(
        self, problem: Problem, penalty: Penalty, init: Solution | None, settings: Settings
    ) -> Solution:
        """Fit every fold of `problem` at every lambda of `penalty`, strongest first.

        `init` is None, or holds one fit for each fold to start the first lambda from.
        """

    @property
    def name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"{self.name}()"


def certified(
    problem: Problem,
    penalty: Penalty,
    coef: np.ndarray,
    intercept: np.ndarray,
    settings: Settings,
    n_iter: int = 0,
    project: bool = True,
) -> Solution:
    """Judge fits by the duality gap and the residual, as every built-in solver's are.

    Args:
        problem, penalty, settings: as `Solver.solve` was given them.
        coef: shape (folds, lambdas, outputs, features).
        intercept: shape (folds, lambdas, outputs, 1).
        n_iter: the iterations that they took.
        project: whether to make the dual point orthogonal to unpenalized features. Without that,
            fits that have any are judged by a stricter residual alone.

    Returns:
        The solution, whose `converged` says which lanes are done.

    Examples:
        >>> class Null(jaxreg.solvers.Solver):
        ...     def solve(self, problem, penalty, init, settings):
        ...         coef, intercept = problem.null_fit(settings.n_lams)
        ...         return jaxreg.solvers.certified(problem, penalty, coef, intercept, settings)
        >>> bool(jaxreg.fit([[0], [1]], [0, 1], jaxreg.lasso(9.0), solver=Null()).converged)
        True
    """
    free = free_features(penalty, problem) if project else ()
    evaluation = evaluate_at(problem, coef, intercept, free)
    scales = problem.curvature, problem.null_objective
    gap, _, status = certify(penalty, coef, evaluation, *scales, settings.tol)
    gap, status = gap[..., 0, 0], status[..., 0, 0]
    return Solution(coef, intercept + 0 * coef[..., :1], gap, status, np.full_like(status, n_iter))
