"""ISTA and FISTA as solvers: a request becomes a queue of fits on X's devices."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import numpy as np

from jaxreg.backend import in_dtype, namespace
from jaxreg.devices import Placement
from jaxreg.penalties import Penalty
from jaxreg.penalties.parameters import number
from jaxreg.penalties.printing import written
from jaxreg.problem import Problem, Status, composite, free_features
from jaxreg.problem.problem import bare, in_double_precision
from jaxreg.solvers.base import Settings, Solver, unheard
from jaxreg.solvers.first_order.driver import drain
from jaxreg.solvers.first_order.queue import Task
from jaxreg.solvers.first_order.sizes import Sizes
from jaxreg.solvers.first_order.spread import Spread
from jaxreg.solvers.first_order.stepping import Iterate, first_iterate, next_iterate
from jaxreg.solvers.solution import Solution
from jaxreg.tracing import surely
from jaxreg.typing import PyTree, Scalar

_TRUSTED_STEPS = 800  # in float32; coefficients were then up to 3% off, and 70% after twice as many
_EVEN_CURVATURES = 4  # the factor by which they may differ from their mean


class FISTA(Solver):
    """Accelerated proximal gradient descent (Beck and Teboulle, 2009), compiled by JAX.

    It supports every loss, penalty and X, and runs on the devices of X. Its momentum restarts when
    it points uphill. `init` and `step` run it by hand, on any function.

    Args:
        step_size: for `step`, a fixed one, which may be traced; by default each step backtracks.
            For `minimize`, the longest to try. Fits find their own, in each column's units.

    Examples:
        >>> solver = jaxreg.solvers.FISTA()
        >>> fit = jaxreg.fit([[1], [-1]], [3, -3], jaxreg.lasso(1.0), solver=solver)
        >>> fit.coef.round(6).tolist()
        [2.0]
    """

    compiled = True
    accelerate: ClassVar[bool] = True
    step_size: Any = None

    def __init__(self, step_size: Scalar | None = None) -> None:
        self.step_size = step_size if step_size is None else number(step_size, "step_size")
        if surely(self.step_size == 0):
            raise ValueError("step_size must be positive")

    def __repr__(self) -> str:
        return written(self.name, step_size=self.step_size)

    def init(
        self,
        fun: Callable[..., Scalar],
        x0: PyTree,
        penalty: Penalty | PyTree = None,
        args: tuple[PyTree, ...] = (),
    ) -> Iterate:
        """The state before the first `step`. The arguments are those of `jaxreg.minimize`."""
        return first_iterate(fun, x0, penalty, args, self.step_size)

    def step(
        self,
        fun: Callable[..., Scalar],
        state: Iterate,
        penalty: Penalty | PyTree = None,
        args: tuple[PyTree, ...] = (),
    ) -> Iterate:
        """One proximal gradient step on ``fun(x, *args) + penalty(x)``, as a pure function.

        Autodiff sees through it, to the start, `args`, the penalty and a fixed step size.

        Examples:
            >>> solver, penalty = jaxreg.solvers.ISTA(step_size=0.25), jaxreg.lasso(1.0)
            >>> state = solver.init(lambda x: x**2, 3.0, penalty)
            >>> solver.step(lambda x: x**2, state, penalty).x.item()
            1.25
        """
        return next_iterate(fun, state, penalty, args, self.step_size, self.accelerate)

    def supports(self, problem: Problem, penalty: Penalty) -> bool:
        return True

    def solve(
        self, problem: Problem, penalty: Penalty, init: Solution | None, settings: Settings
    ) -> Solution:
        if settings.dtype == np.float64:
            return self._drain(problem, penalty, init, settings, settings.dtype)
        sizes, wide, tol = Sizes.of(problem, settings.dtype), np.dtype(np.float64), settings.tol
        may_widen = jax.config.read("jax_enable_x64") and 16 * sizes.cost < sizes.free_bytes
        if not (may_widen and _outruns_float32(problem, penalty)):
            # A residual that float32 can reach says little where the conditioning makes FISTA slow.
            retries = may_widen and not settings.transformed and settings.tol > 0
            most = min(settings.max_iter, _TRUSTED_STEPS) if retries else settings.max_iter
            found = self._drain(
                problem, penalty, init, settings._replace(max_iter=most), settings.dtype
            )
            slow = found.n_iter >= _TRUSTED_STEPS
            if not (retries and slow.any()):
                doubtful = slow & (found.status == Status.CONVERGED)
                return found._replace(status=found.status + doubtful * np.int32(Status.IMPRECISE))
            settings = settings._replace(progress=unheard, tol=min(settings.tol, 1e-9))
        found = self._drain(in_double_precision(bare(problem)), penalty, init, settings, wide)
        nearly = (found.status == Status.UNFINISHED) & (found.gap <= tol)
        return found._replace(
            status=found.status + nearly * np.int32(Status.IMPRECISE - Status.UNFINISHED)
        )

    def _drain(
        self,
        problem: Problem,
        penalty: Penalty,
        init: Solution | None,
        settings: Settings,
        dtype: np.dtype,
    ) -> Solution:
        task, spread = self._task(problem, penalty, init, settings, dtype), None
        placement, sizes = problem.design.matrix.placement, Sizes.of(problem, settings.dtype)
        if placement.n_copies > 1 and problem.n_folds * task.n_paths > 1:
            spread = Spread.evenly(problem.n_folds, task.n_paths, placement.n_copies)
            task = spread.divide(task)
        copy = sizes.cost * dtype.itemsize * (dtype != settings.dtype)
        sizes = sizes._replace(
            itemsize=dtype.itemsize,
            free_bytes=max(sizes.free_bytes - copy, 0),
            n_folds=spread.queues_per_device if spread else problem.n_folds,
            uses_grams=problem.grams is not None and not len(task.free),
        )
        shown = 0

        def show(share_done: float) -> None:
            nonlocal shown
            before, shown = shown, round(share_done * problem.n_folds * settings.n_lams)
            settings.progress(shown - before)

        task = _placed(in_dtype(task, dtype), placement, spread is not None)
        return in_dtype(drain(task, sizes, placement, spread, show), settings.dtype)

    def _task(
        self,
        problem: Problem,
        penalty: Penalty,
        init: Solution | None,
        settings: Settings,
        dtype: np.dtype,
    ) -> Task:
        shape = (problem.n_folds, settings.n_paths, problem.n_outputs, problem.design.n_features)
        coef, intercept = init[:2] if init else (np.zeros(()), problem.null_intercept)
        origin = composite.join(namespace(coef).broadcast_to(coef, shape), intercept)
        # The residual costs few iterations to lower further, and is what bounds coefficient errors.
        aim = max(settings.tol * (1e-4 if settings.polish else 0.1), 8 * np.finfo(dtype).eps)
        if settings.dtype != np.float64:
            aim = min(aim, 1e-9 if dtype == np.float64 else 2e-6)
        # Eager input has been checked already.
        valid = problem.is_valid() & penalty.is_valid() if settings.transformed else True
        return Task(
            problem,
            penalty,
            free_features(penalty, problem).astype(np.int32),
            origin,
            np.asarray(settings.tol),
            np.asarray(aim),
            np.int32(settings.max_iter) * valid,
            settings.n_lams,
            self.accelerate,
        )


class ISTA(FISTA):
    """Proximal gradient descent without momentum (Daubechies, Defrise and De Mol, 2004).

    Examples:
        >>> jaxreg.fit([[1], [-1]], [3, -3], jaxreg.lasso(1.0), solver=jaxreg.solvers.ISTA()).solver
        ('ISTA',)
    """

    accelerate = False


def beside_rows(problem: Problem, placement: Placement, spread: bool = False) -> Problem:
    """The problem with everything as long as X's rows on the devices that hold those rows."""
    y, offset = placement.put((problem.y, problem.offset), rows=True)
    weights = placement.put(problem.weights, rows=True, spread=spread)
    grams, correlation = placement.put((problem.grams, problem.correlation), spread=spread)
    fields = {"grams": grams, "correlation": correlation, "weights": weights}
    return dataclasses.replace(problem, y=y, offset=offset, **fields)


def _placed(task: Task, placement: Placement, spread: bool) -> Task:
    problem, put = beside_rows(task.problem, placement, spread), placement.put
    task = dataclasses.replace(task, problem=problem, origin=put(task.origin, spread=spread))
    # Arguments left in NumPy would be sent again with every call.
    return jax.tree.map(lambda leaf: put(leaf) if namespace(leaf) is np else leaf, task)


def _outruns_float32(problem: Problem, penalty: Penalty) -> bool:
    """A prox that couples columns of unequal scale gives all the step that suits the largest.

    On the small ones, such steps are lost to rounding.
    """
    nonsmooth = composite.nonsmooth_part(penalty)
    if nonsmooth.structure.coupling == "entry":
        return False
    logs = namespace(problem.y).log(problem.curvature)
    return not surely(abs(logs - nonsmooth.block_mean(logs)).max() <= np.log(_EVEN_CURVATURES))
