"""One problem's solves, eager or traced. It knows nothing of derivatives."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from jaxreg.backend import in_dtype
from jaxreg.devices import cpu_device, to_host
from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Problem
from jaxreg.problem.grams import with_correlation, with_grams
from jaxreg.problem.problem import bare
from jaxreg.solvers import auto
from jaxreg.solvers.base import Settings, Solver, unheard
from jaxreg.solvers.compact.solver import SemismoothNewton, compact_routine, limits_of
from jaxreg.solvers.engine import Engine
from jaxreg.solvers.first_order.batches import joined_paths
from jaxreg.solvers.first_order.sizes import Sizes
from jaxreg.solvers.first_order.solver import FISTA, beside_rows
from jaxreg.solvers.on_host import OnHost
from jaxreg.solvers.solution import Request, Solution, to_bits
from jaxreg.tracing import is_concrete
from jaxreg.tracing.routine import Routine

R = TypeVar("R")


@dataclasses.dataclass
class Session:
    """Keeps what one problem's solves share, such as its Gram matrices."""

    problem: Problem
    dtype: np.dtype  # of what JAX computes
    asked: Solver | None
    tol: float | None
    max_iter: int | None
    on_cpu: bool
    eager: bool
    progress: Callable[[int], object] = unheard

    def detached(self) -> Callable[[Problem], "Session"]:
        """This session for its problem, as a function that holds none of the problem's tracers."""
        if self._set_up_in_numpy:
            return lambda _: self
        fields = [getattr(self, field.name) for field in dataclasses.fields(self)[1:]]
        return lambda problem: Session(problem, *fields)

    @property
    def _set_up_in_numpy(self) -> bool:
        return isinstance(self.problem.y, np.ndarray)

    @functools.cached_property
    def sizes(self) -> Sizes:
        return Sizes.of(self.problem, self.dtype)

    @functools.cached_property
    def _engine(self) -> Engine:
        return Engine(self.problem, self.asked)

    @functools.cached_property
    def _with_grams(self) -> Problem:
        return with_grams(with_correlation(self.problem))

    @functools.cached_property
    def _reaches_numpy(self) -> bool:
        """Traced code reaches NumPy by a callback, which needs JAX's CPU backend."""
        return self.on_cpu and (self.eager or cpu_device() is not None)

    @property
    def data_on_host(self) -> bool:
        """Whether products with X belong in NumPy, even under a transformation."""
        compiled = self.asked is not None and self.asked.compiled
        return self._reaches_numpy and not compiled and self._set_up_in_numpy

    def can_use_numpy(self, penalty: Penalty) -> bool:
        return self._reaches_numpy and auto.suits_numpy(self.problem, penalty, self.eager)

    def compiled_solver(self, penalty: Penalty) -> Solver | None:
        return auto.compiled_solver(self.asked, self.problem, penalty, self.can_use_numpy(penalty))

    def uses_queue(self, penalty: Penalty) -> bool:
        """Whether FISTA's queue solves it, in the precision of X."""
        solver = self.compiled_solver(penalty)
        return solver is not None and not auto.is_compact(solver, self.problem, penalty)

    def gains_by_polishing(self, penalty: Penalty) -> bool:
        """Float32's queue always goes as far as it can. A derivative is cheaper for a lone fit."""
        return not (self.eager and self.dtype == np.float32 and self.uses_queue(penalty))

    def kept_grams(self, most_sharing: float) -> np.ndarray | None:
        """The Grams that a compiled fit was given, as two parts that add up to float64's."""
        if not (self._set_up_in_numpy and auto.compact_keeps_grams(self.problem, most_sharing)):
            return None
        grams = self._with_grams.grams
        rounded = grams.astype(self.dtype)
        return np.stack([rounded, grams - rounded], axis=1).astype(self.dtype)

    def limits(self, penalty: Penalty) -> tuple[float, int]:
        """The tolerance and the most iterations: the caller's, or those that suit the solver."""
        compiled = self.compiled_solver(penalty) is not None
        tol = 5e-5 if self.dtype != np.float64 and compiled and self.uses_queue(penalty) else 1e-6
        max_iter = self.max_iter or (200_000 if compiled else 20_000)
        return tol if self.tol is None else self.tol, int(max_iter)

    def placed(self, problem: Problem) -> Problem:
        """The problem in the working dtype, with everything as long as X's rows beside them."""
        return beside_rows(in_dtype(problem, self.dtype), self.problem.design.matrix.placement)

    def batches(self, requests: list[Request]) -> list[Request]:
        """The same paths in the same order, joined where solving them together is faster."""
        if len(requests) == 1 or not self.uses_queue(requests[0].penalty):
            return requests
        joins = isinstance(self.compiled_solver(requests[0].penalty), FISTA)
        return joined_paths(requests, self.problem, self.sizes) if joins else requests

    def solve_in_groups(
        self, request: Request, digest: Callable[[np.ndarray, Solution], R]
    ) -> list[R]:
        """For concrete input: pass each group of folds and its solution through `digest`.

        A compiled solver's coefficients are left on their devices.
        """
        if self.compiled_solver(request.penalty) is None:
            return self._engine.solve(request, self._settings(request), digest)
        solution = self.solve(self.problem.with_loss(request.loss), request)
        solution = to_host(solution._replace(coef=None))._replace(coef=solution.coef)
        folds = np.arange(self.problem.n_folds)[request.folds]
        return [digest(folds, solution._replace(loss=request.loss))]

    def solve(self, problem: Problem, request: Request) -> Solution:
        """Solve as a JAX computation.

        `problem` is this session's with the request's loss, perhaps with other tracers.
        """
        solver = self.compiled_solver(request.penalty)
        if not (solver and self.uses_queue(request.penalty)):
            return self._in_float64(solver, problem, request)
        if self._set_up_in_numpy and (
            "_with_grams" in vars(self)
            or auto.compiled_uses_grams(problem, self.sizes, len(request.lams))
        ):
            problem = self._with_grams
        if request.folds != slice(None):
            problem = problem.select(request.folds)
        penalty = lanes.select(request.penalty, request.folds)
        solution = solver.solve(problem, penalty, request.start, self._settings(request))
        methods = np.full(solution.status.shape, to_bits([solver.name]), np.int32)
        return solution._replace(methods=methods)

    def _settings(self, request: Request) -> Settings:
        return Settings(
            *self.limits(request.penalty),
            request.lams,
            set(),
            request.polish,
            self.progress,
            auto.hessian_forms,
            auto.inner_methods,
            auto.compact_steps,
            self.dtype,
            request.n_paths,
            transformed=not self.eager,
        )

    def _in_float64(self, solver: Solver | None, problem: Problem, request: Request) -> Solution:
        """By the compact method, or by the NumPy engine where that is allowed and faster."""
        # Neither the tracers of `request` nor this session's may outlive the trace.
        penalty, folds, settings = request.penalty, request.folds, self._settings(request)
        start = request.start and Solution(*request.start[:2])
        traced = not is_concrete((problem, penalty, start, request.lams))
        routine, results = Routine(), Solution.shapes(problem, folds, settings)
        if solver or (self.asked is None and SemismoothNewton().supports(problem, penalty)):
            routine = compact_routine(solver, problem, penalty, folds, settings)
        if solver is None:
            # Compiled code may run on several threads at once, so it cannot share the caches.
            engine = self._engine if self._set_up_in_numpy and not traced else None
            on_host = OnHost(self.asked, folds, settings._replace(positions=None), engine)
            sharing = auto.most_sharing(problem, penalty, settings.n_lams) if routine.in_jax else 0
            routine = routine._replace(
                in_numpy=on_host.solve, batch_in_numpy=on_host.solve_batch, most_sharing=sharing
            )
        limits = limits_of(solver, settings)
        if not self._set_up_in_numpy or problem.design.matrix.dtype != np.float64:
            problem = bare(problem)  # its moments may have been rounded
        elif traced and auto.compact_keeps_grams(problem, routine.most_sharing):
            problem = self._with_grams
        return Solution(*routine(results, problem, penalty, start, request.lams, limits))
