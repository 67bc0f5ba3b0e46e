"""Turning a request into a queue of fits on X's devices, and running it."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np

from jaxreg.backend import in_dtype, is_concrete, is_traced, namespace
from jaxreg.designs import ResidentMatrix
from jaxreg.devices import Placement
from jaxreg.penalties import lanes
from jaxreg.problem import Problem, composite, free_features
from jaxreg.solvers.compiled.driver import drain
from jaxreg.solvers.compiled.grams import Grams, form_grams
from jaxreg.solvers.compiled.queue import Task
from jaxreg.solvers.compiled.sizes import Sizes
from jaxreg.solvers.compiled.spread import Spread
from jaxreg.solvers.solution import Request, Settings, Solution

_EVEN_CURVATURES = 4  # the factor by which they may differ from their mean


class CompiledPlan:
    """Solves one problem for any number of penalties, keeping its Grams."""

    def __init__(self, problem: Problem, dtype: np.dtype, checked: bool) -> None:
        """`checked` promises input that was concrete, and so has been checked already."""
        self._problem, self._dtype, self._checked = problem, dtype, checked
        self.placement = Placement.of(problem.design.matrix.values)

    @functools.cached_property
    def sizes(self) -> Sizes:
        return Sizes.of(self._problem, self._dtype, self.placement)

    @functools.cached_property
    def _grams(self) -> Grams | None:
        return form_grams(self._problem, self.placement)

    def placed(self, problem: Problem) -> Problem:
        """The problem in the working dtype, with everything as long as X's rows beside them."""
        return self._beside_rows(in_dtype(problem, self._dtype), spread=False)

    def _beside_rows(self, problem: Problem, spread: bool) -> Problem:
        y, offset = self.placement.put((problem.y, problem.offset), rows=True)
        weights = self.placement.put(problem.weights, rows=True, spread=spread)
        return dataclasses.replace(problem, y=y, offset=offset, weights=weights)

    def solve(
        self,
        problem: Problem,
        request: Request,
        settings: Settings,
        progress: Callable[[int], object] | None = None,
    ) -> Solution:
        """`problem` is this plan's, perhaps with other tracers."""
        task, spread = self._task(problem, request, settings), None
        n_folds = task.problem.n_folds
        if self.placement.n_copies > 1 and n_folds * task.n_paths > 1:
            spread = Spread.evenly(n_folds, task.n_paths, self.placement.n_copies)
            task = spread.divide(task)
        dtype = np.dtype(np.float64) if _outruns_float32(task, self._dtype) else self._dtype
        copy = self.sizes.n_stored * dtype.itemsize * (dtype != self._dtype)
        sizes = self.sizes._replace(
            itemsize=dtype.itemsize,
            free_bytes=max(self.sizes.free_bytes - copy, 0),
            n_folds=spread.queues_per_device if spread else n_folds,
            uses_grams=task.grams is not None and not len(task.free),
        )
        shown = 0

        def show(share_done: float) -> None:
            nonlocal shown
            before, shown = shown, round(share_done * n_folds * len(request.lams))
            if progress is not None:
                progress(shown - before)

        task = self._placed_task(task, dtype, spread is not None)
        return in_dtype(drain(task, sizes, self.placement, spread, show), self._dtype)

    def _task(self, problem: Problem, request: Request, settings: Settings) -> Task:
        penalty, n_fits = lanes.select(request.penalty, request.folds), len(request.lams)
        grams = None
        resident = isinstance(problem.design.matrix, ResidentMatrix) and is_concrete(self._problem)
        if resident and ("_grams" in vars(self) or self.sizes.grams_pay(problem, n_fits)):
            grams = self._grams
        if request.folds != slice(None):
            problem = problem.select(request.folds)
            grams = jax.tree.map(lambda field: field[request.folds], grams)

        shape = (problem.n_folds, request.n_paths, problem.n_outputs, problem.design.n_features)
        coef, intercept = (
            request.start[:2] if request.start else (np.zeros(()), problem.null_intercept)
        )
        origin = composite.join(namespace(coef).broadcast_to(coef, shape), intercept)
        # The residual costs few iterations to lower further, and is what bounds coefficient errors.
        aim = max(settings.tol * (1e-4 if settings.polish else 0.1), 8 * np.finfo(self._dtype).eps)
        aim = aim if self._dtype == np.float64 else min(aim, 2e-6)
        valid = True if self._checked else problem.is_valid() & penalty.is_valid()
        return Task(
            problem,
            grams,
            penalty,
            free_features(penalty, problem).astype(np.int32),
            origin,
            np.asarray(settings.tol),
            np.asarray(aim),
            np.int32(settings.max_iter) * valid,
            n_fits,
            accelerate=settings.solver != "ista",
        )

    def _placed_task(self, task: Task, dtype: np.dtype, spread: bool) -> Task:
        task, put = in_dtype(task, dtype), self.placement.put
        grams, origin = put((task.grams, task.origin), spread=spread)
        problem = self._beside_rows(task.problem, spread)
        task = dataclasses.replace(task, problem=problem, grams=grams, origin=origin)
        # Arguments left in NumPy would be sent again with every call.
        return jax.tree.map(lambda leaf: put(leaf) if namespace(leaf) is np else leaf, task)


def _outruns_float32(task: Task, dtype: np.dtype) -> bool:
    """Whether to iterate in float64 although X is float32, where JAX's mode allows it.

    A prox that couples columns of unequal scale gives all the step that suits the largest. On the
    small ones, such steps are lost to rounding.
    """
    rough = composite.rough_part(task.penalty)
    if dtype == np.float64 or rough.coupling == "entry" or not jax.config.read("jax_enable_x64"):
        return False
    logs = namespace(task.problem.y).log(task.problem.curvature)
    unevenness = abs(logs - rough.block_mean(logs)).max()
    return is_traced(unevenness) or bool(unevenness > np.log(_EVEN_CURVATURES))
