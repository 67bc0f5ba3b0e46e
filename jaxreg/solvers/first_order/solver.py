"""ISTA and FISTA as solvers: a request becomes a queue of fits on X's devices."""

import dataclasses
from typing import ClassVar

import jax
import numpy as np

from jaxreg.backend import in_dtype, namespace
from jaxreg.devices import Placement
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem, composite, free_features
from jaxreg.solvers.base import Settings, Solver
from jaxreg.solvers.first_order.driver import drain
from jaxreg.solvers.first_order.queue import Task
from jaxreg.solvers.first_order.sizes import Sizes
from jaxreg.solvers.first_order.spread import Spread
from jaxreg.solvers.solution import Solution
from jaxreg.tracing import surely

_EVEN_CURVATURES = 4  # the factor by which they may differ from their mean


class FISTA(Solver):
    """Accelerated proximal gradient descent (Beck and Teboulle, 2009), compiled by JAX.

    It supports every loss, penalty and X, and runs on the devices of X.

    Examples:
        >>> solver = jaxreg.solvers.FISTA()
        >>> fit = jaxreg.fit([[1], [-1]], [3, -3], jaxreg.lasso(1.0), solver=solver)
        >>> fit.coef.round(6).tolist()
        [2.0]
    """

    compiled = True
    accelerate: ClassVar[bool] = True

    def supports(self, problem: Problem, penalty: Penalty) -> bool:
        return True

    def solve(
        self, problem: Problem, penalty: Penalty, init: Solution | None, settings: Settings
    ) -> Solution:
        task, spread = self._task(problem, penalty, init, settings), None
        placement, sizes = problem.design.matrix.placement, Sizes.of(problem, settings.dtype)
        if placement.n_copies > 1 and problem.n_folds * task.n_paths > 1:
            spread = Spread.evenly(problem.n_folds, task.n_paths, placement.n_copies)
            task = spread.divide(task)
        dtype = np.dtype(np.float64) if _outruns_float32(task, settings.dtype) else settings.dtype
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
        self, problem: Problem, penalty: Penalty, init: Solution | None, settings: Settings
    ) -> Task:
        shape = (problem.n_folds, settings.n_paths, problem.n_outputs, problem.design.n_features)
        coef, intercept = init[:2] if init else (np.zeros(()), problem.null_intercept)
        origin = composite.join(namespace(coef).broadcast_to(coef, shape), intercept)
        # The residual costs few iterations to lower further, and is what bounds coefficient errors.
        aim = max(
            settings.tol * (1e-4 if settings.polish else 0.1), 8 * np.finfo(settings.dtype).eps
        )
        aim = aim if settings.dtype == np.float64 else min(aim, 2e-6)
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


def _outruns_float32(task: Task, dtype: np.dtype) -> bool:
    """Whether to iterate in float64 although X is float32, where JAX's mode allows it.

    A prox that couples columns of unequal scale gives all the step that suits the largest. On the
    small ones, such steps are lost to rounding.
    """
    nonsmooth = composite.nonsmooth_part(task.penalty)
    if (
        dtype == np.float64
        or nonsmooth.structure.coupling == "entry"
        or not jax.config.read("jax_enable_x64")
    ):
        return False
    logs = namespace(task.problem.y).log(task.problem.curvature)
    unevenness = abs(logs - nonsmooth.block_mean(logs)).max()
    return not surely(unevenness <= np.log(_EVEN_CURVATURES))
