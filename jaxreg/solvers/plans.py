"""Choosing between the host engine and the compiled solvers."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jaxreg.backend import Array, as_floats, is_concrete, namespace
from jaxreg.devices import cpu_device, to_host
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem, Status
from jaxreg.solvers.callback import in_double_precision, on_host
from jaxreg.solvers.compiled.batches import joined_paths
from jaxreg.solvers.compiled.plan import CompiledPlan
from jaxreg.solvers.host.engine import HostEngine
from jaxreg.solvers.solution import Request, Settings, Solution

R = TypeVar("R")

SOLVERS = ("auto", "ista", "fista")


class Solver:
    """Solves one problem for any number of penalties. It knows nothing of derivatives."""

    def __init__(
        self,
        problem: Problem,
        dtype: Any,
        *,
        name: str,
        tol: float | None,
        max_iter: int | None,
        on_cpu: bool,
        eager: bool,
    ) -> None:
        self.problem, self.dtype = problem, dtype
        self._name, self._tol, self._max_iter = name, tol, max_iter
        # Traced code reaches NumPy by a callback, which needs JAX's CPU backend.
        self._on_cpu = on_cpu and (eager or cpu_device() is not None)
        self._eager = eager
        self.progress: Callable[[int], Any] | None = None  # told of lanes as they are solved

    @functools.cached_property
    def _engine(self) -> HostEngine:
        return HostEngine(self.problem)

    @functools.cached_property
    def compiled(self) -> CompiledPlan:
        return CompiledPlan(self.problem, self.dtype, checked=self._eager)

    @property
    def data_on_host(self) -> bool:
        """Whether products with X belong in NumPy, even under a transformation."""
        return self._name == "auto" and self._on_cpu and namespace(self.problem.y) is np

    def can_use_host(self, penalty: Penalty) -> bool:
        # A user's loss calls JAX, which is safe from the engine only outside a callback.
        return self._on_cpu and penalty.portable and (self._eager or self.problem.loss.portable)

    def uses_host(self, penalty: Penalty) -> bool:
        return self._name == "auto" and self.can_use_host(penalty)

    def settings(self, penalty: Penalty, polish: bool = False) -> Settings:
        host = self.uses_host(penalty)
        tol = 1e-6 if host or self.dtype == np.float64 else 5e-5
        max_iter = 20_000 if host else 200_000
        return Settings(
            self._name,
            tol if self._tol is None else self._tol,
            max_iter if self._max_iter is None else self._max_iter,
            polish,
        )

    def batches(self, requests: list[Request]) -> list[Request]:
        """The same paths in the same order, joined where solving them together is faster."""
        if len(requests) == 1 or self.uses_host(requests[0].penalty):
            return requests
        return joined_paths(requests, self.problem, self.compiled.sizes)

    def solve_in_groups(
        self, request: Request, digest: Callable[[np.ndarray, Solution], R]
    ) -> list[R]:
        """For concrete input: pass each group of folds and its solution through `digest`.

        The compiled plan's coefficients are left on their devices.
        """
        if self.uses_host(request.penalty):
            settings = self.settings(request.penalty, request.polish)
            return self._engine.solve(request, settings, digest, self.progress)
        solution = self.solve(self.problem, request)
        solution = to_host(solution._replace(coef=None))._replace(coef=solution.coef)
        return [digest(np.arange(self.problem.n_folds)[request.folds], solution)]

    def solve(self, problem: Problem, request: Request) -> Solution:
        """Solve as a JAX computation. `problem` is this solver's, perhaps with other tracers."""
        penalty, lams, start, folds, polish, _ = request
        settings = self.settings(penalty, polish)
        if not self.uses_host(penalty):
            return self.compiled.solve(problem, request, settings, self.progress)

        shape = (len(range(problem.n_folds)[folds]), len(lams))
        coef_shape = (*shape, problem.n_outputs, problem.design.n_features)
        results = Solution(
            jax.ShapeDtypeStruct(coef_shape, self.dtype),
            jax.ShapeDtypeStruct((*coef_shape[:-1], 1), self.dtype),
            jax.ShapeDtypeStruct(shape, self.dtype),
            jax.ShapeDtypeStruct(shape, np.int32),
            jax.ShapeDtypeStruct(shape, np.int32),
        )
        # Compiled code may run on several threads at once, so it cannot share the engine's caches.
        concrete = is_concrete((self.problem, penalty, lams, start))

        def run(
            problem: Problem, penalty: Penalty, lams: Array, start: Solution | None
        ) -> Solution:
            penalty, lams, start = as_floats((penalty, lams, start), np, np.float64)
            problem = in_double_precision(problem)
            if not (problem.is_valid() and penalty.is_valid()):
                nan = [np.full(field.shape, np.nan) for field in results[:3]]
                return Solution._make([*nan, np.full(shape, Status.INVALID), np.zeros(shape), None])
            engine = self._engine if concrete else HostEngine(problem)
            parts = engine.solve(
                Request(penalty, lams, start, folds),
                settings,
                lambda _, part: part.over_all_features(coef_shape[-1]),
            )
            return Solution.concatenate(parts)

        return on_host(run, results, problem, penalty, lams, start)
