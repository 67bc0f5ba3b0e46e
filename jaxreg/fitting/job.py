"""One call's data, folds and solver: what `fit`, `path` and model selection are made of."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, as_floats, in_dtype, namespace, stop_gradient
from jaxreg.derivatives.fits import solve_differentiably
from jaxreg.devices import to_host
from jaxreg.fitting.exact_zeros import with_exact_zeros
from jaxreg.fitting.huber_delta import DefaultHuber, needs_delta
from jaxreg.fitting.inputs import Data
from jaxreg.fitting.lambda_grid import NullFit
from jaxreg.fitting.notices import (
    ConvergenceWarning,
    doubts_about,
    warn,
    warn_if_unconverged,
)
from jaxreg.fitting.options import Options
from jaxreg.fitting.pilots import Pilots
from jaxreg.fitting.precision import Mode
from jaxreg.fitting.progress import progress_bar
from jaxreg.fitting.results import Fit, Path
from jaxreg.losses import Squared
from jaxreg.penalties import Family, Penalty, families, lanes
from jaxreg.penalties.adaptive import with_weights
from jaxreg.penalties.checks import check_user_terms
from jaxreg.penalties.families import PenaltyAt
from jaxreg.problem import Problem, make_problem
from jaxreg.solvers.auto import resolve
from jaxreg.solvers.base import unheard
from jaxreg.solvers.session import Session
from jaxreg.solvers.solution import Request, Solution, own_name
from jaxreg.tracing import is_concrete, is_traced, surely

T = TypeVar("T")

LAST_FOLD = slice(-1, None)
_APPROACH_STEPS = 40


class Job:
    """`training` has one row of counts for each fold; by default there is one fold of all rows."""

    def __init__(self, mode: Mode, data: Data, options: Options, training: Array = None) -> None:
        self._huber = _default_huber(mode, data, options) if needs_delta(data.loss) else None
        data = data._replace(loss=self._huber.least) if self._huber else data
        self.mode, self.data = mode, data
        weights = data.weights[None] if training is None else data.weights * training
        fit_intercept = bool(options.get("fit_intercept", True))
        checkable = is_concrete((weights, data.response.y))
        if checkable and (fit_intercept or not data.loss.structure.has_intercept):
            self._check_fittable(weights)
        problem = make_problem(
            data.matrix,
            data.response.y,
            weights,
            data.offset,
            data.loss,
            dtype=np.dtype(np.float64) if data.on_cpu and data.concrete else data.dtype,
            n_outputs=data.response.n_outputs,
            fit_intercept=fit_intercept,
            standardize=bool(options.get("standardize", False)),
            counted=None if options.get("sample_weight") is None else data.weights > 0,
        )
        problem = self._huber.with_null_intercept(problem) if self._huber else problem
        asked = resolve(options.get("solver", "auto"))
        limits = options.get("tol"), options.get("max_iter")
        self.session = Session(
            problem, data.dtype, asked, *limits, data.on_cpu, not mode.transformed
        )
        self._pilots = Pilots(problem)

    def _check_fittable(self, weights: Array) -> None:
        loss, response = self.data.loss, self.data.response
        if defect := loss.defect(response, self.data.weights):
            raise ValueError(f"y cannot be fitted: {defect}")
        for fold, row in enumerate(weights if len(weights) > 1 else []):
            if defect := loss.defect(response, row):
                raise ValueError(f"the training rows of fold {fold} cannot be fitted: {defect}")

    @functools.cached_property
    def problem(self) -> Problem:
        """The problem in the kind of array that solutions come in."""
        if self.mode.transformed:
            return as_floats(self.session.placed(self.session.problem), jnp, self.data.dtype)
        return self.session.problem

    def bind(self, penalty: Any, source: str = "penalty") -> Penalty:
        if not isinstance(penalty, Penalty):
            raise TypeError(
                f"{source} must be a penalty such as jaxreg.lasso(0.1), not {penalty!r}"
            )
        return penalty.bind(self.data.matrix.shape[1], self.data.names)

    def one_lane(self, penalty: Any, source: str = "penalty") -> Penalty:
        return self._resolved(self._in_design_units(lanes.single_lane(self.bind(penalty, source))))

    def many_lanes(self, family: Family, lams: Array) -> Penalty:
        plain = not is_traced(lams) and lanes.is_plain_net(family(float(lams[0])))
        stacked = lanes.stack(family if plain else self.bound(family), lams)
        return self._resolved(self._in_design_units(stacked))

    def bound(self, family: Family) -> PenaltyAt:
        return lambda lam: self.bind(family(lam), "family(lam)")

    def _in_design_units(self, penalty: Penalty) -> Penalty:
        problem = self.session.problem
        return penalty.rescale(problem.design.scale) if problem.standardize else penalty

    def _resolved(self, penalty: Penalty) -> Penalty:
        penalty = with_weights(penalty, self._pilots.coefs(penalty, self.solve))
        check_user_terms(penalty, (self.data.response.n_outputs, self.data.matrix.shape[1]))
        penalty.pieces  # noqa: B018 (refuses a sum that cannot be solved)
        return penalty

    def in_lanes(self, family: Family) -> PenaltyAt:
        """Like `one_lane` for any lambda, with pilots fitted once rather than inside searches."""

        def unweighted(lam: Array) -> Penalty:
            return self._in_design_units(lanes.single_lane(self.bound(family)(lam)))

        coefs = self._pilots.coefs(unweighted(1.0), self.solve)
        return lambda lam: with_weights(unweighted(lam), coefs)

    def solve_in_groups(
        self, request: Request, digest: Callable[[np.ndarray, Solution], T]
    ) -> list[T]:
        """Solve differentiably, and pass each group of folds and its solution through `digest`.

        This is where eager and traced calls part. Under a transformation, all folds are one group.
        """
        request = self.started(request)
        if not self.mode.transformed:
            return self.session.solve_in_groups(request, digest)
        folds = np.arange(self.session.problem.n_folds)[request.folds]
        return [digest(folds, solve_differentiably(self.session, request))]

    def solve(self, request: Request, compact: bool = False) -> Solution:
        """`compact` lets one fold's solution leave out unused features."""
        p = self.data.matrix.shape[1]
        parts = self.solve_in_groups(
            request, lambda _, part: part if compact else part.over_all_features(p)
        )
        return self.tidied(Solution.concatenate(parts), request.penalty, request.folds)

    def deliver(self, result: T) -> T:
        return self.mode.deliver(result, self.data.result_dtype, self.data.home)

    def tidied(self, solution: Solution, penalty: Penalty, folds: slice) -> Solution:
        """With exact zeros, and in the problem's kind of array."""
        if namespace(solution.coef) is not namespace(self.problem.y):
            solution = in_dtype(to_host(solution), self.problem.dtype)
        tol = self.session.limits(penalty)[0]
        return with_exact_zeros(solution, self.problem, penalty, folds, tol)

    def solve_one(
        self, penalty: Penalty, start: Solution | None = None, folds: slice = slice(None)
    ) -> Solution:
        """Solve for a penalty in one lane, to nearly full precision."""
        return self.solve(self.adapted(Request(penalty, np.ones(1), start, folds, polish=True)))

    def adapted(self, request: Request) -> Request:
        """The request with a default Huber delta for each of its lambdas, if that is the loss."""
        return request._replace(loss=self._huber.along(request)) if self._huber else request

    def started(self, request: Request) -> Request:
        """Start a nonconvex penalty from the end of a path that comes down from the null fit."""
        if request.penalty.structure.convex or request.start is not None:
            return request
        first = stop_gradient(lanes.select(request.penalty, lams=slice(1)))
        top = stop_gradient(self.null_fit(first.at_level, request.folds).lam_max()[0])
        if surely(top <= 1.001):
            return request
        xp = namespace(top)
        levels = xp.maximum(top, 1) ** xp.linspace(1, 0, _APPROACH_STEPS, dtype=top.dtype)
        penalty = first.at_level(levels.reshape(1, -1, 1, 1))
        way = Request(penalty, levels, self._null_start(request.folds), request.folds)
        end = self.solve(self.adapted(way) if request.loss else way).select(lams=slice(-1, None))
        return request._replace(start=stop_gradient(end))

    def _null_start(self, folds: slice) -> Solution:
        return Solution(*self.problem.select(folds).null_fit())

    def in_folds(self, penalty_at: PenaltyAt, folds: slice) -> PenaltyAt:
        xp, dtype = namespace(self.problem.y), self.problem.dtype
        return lambda lam: as_floats(lanes.select(penalty_at(lam), folds), xp, dtype)

    def null_fit(self, penalty_at: PenaltyAt, folds: slice) -> NullFit:
        problem, start = self.problem.select(folds), self._null_start(folds)
        if self._huber:
            loss = as_floats(self._huber.at_null, namespace(problem.y), problem.dtype)
            problem = problem.with_loss(loss)
        selected = self.in_folds(penalty_at, folds)
        null = NullFit(problem, selected, start.coef, start.intercept)
        if families.vanishes_for_large_lam(penalty_at):
            return null
        top, finite = stop_gradient(null.lam_max())
        if surely(~finite):  # no lambda gives the null fit exactly
            return null
        xp = namespace(top)
        huge = xp.where(
            finite, 1e4 * (top + stop_gradient(problem.null_objective.max()) ** 0.5), top
        )
        fit = self.solve_one(penalty_at(huge), start, folds)
        held = (xp.where(finite, *pair) for pair in zip(fit[:2], start[:2], strict=True))
        return NullFit(problem, selected, *held)

    @contextlib.contextmanager
    def progress(self, n_lams: int) -> Iterator[None]:
        total = n_lams * self.session.problem.n_folds
        shown = False if self.mode.transformed else None
        with progress_bar(total, "fit", shown) as self.session.progress:
            yield
        self.session.progress = unheard

    def warn(self, status: Array, gap: Array, n_iter: Array, penalty: Penalty) -> None:
        if not self._pilots.converged:
            warn("The adaptive lasso's pilot fit did not converge.", ConvergenceWarning)
        loss, limits = self.data.loss, self.session.limits(penalty)
        doubts = functools.partial(doubts_about, self.session.problem, penalty)
        warn_if_unconverged(status, gap, n_iter, limits, loss, doubts)

    def as_fit(self, solution: Solution, lam: Array = None) -> Fit:
        """The last fold's only fit."""
        return dataclasses.replace(self.as_path(solution, np.ones(1))[0], lam=lam)

    def as_path(self, solution: Solution, lams: Array, fold: slice = LAST_FOLD) -> Path:
        """One fold's fits, in the units of X."""
        solution, problem = solution.select(fold), self.session.problem.select(fold)
        if solution.columns is not None:  # convert before widening: the result may be huge
            problem = problem.with_design(problem.design.take(solution.columns))
        coef, intercept = problem.in_original_units(*solution[:2])
        reference = None
        if not self.data.loss.structure.has_intercept:
            reference = problem.design.at_mean_row(solution.coef)[0, :, 0, 0]
        solution = solution._replace(coef=coef + 0.0)  # + 0.0 turns -0.0 into 0.0
        coef = solution.over_all_features(self.data.matrix.shape[1]).coef
        coef, intercept = coef[0].mT, intercept[0, ..., 0]
        response = self.data.response
        if response.squeeze:
            coef, intercept = coef[..., 0], intercept[..., 0]
        return Path(
            coef,
            intercept,
            solution.converged[0] & self._pilots.converged,
            self.mode.reported(solution.gap[0]),
            solution.n_iter[0],
            self.data.loss,
            self.data.names,
            response.classes,
            response.squeeze,
            lams,
            reference=reference,
            response_names=self.data.response_names,
            has_offset=self.data.offset is not None,
            methods=solution.methods[0],
            own_solver=own_name(getattr(self.session.asked, "name", None)),
            losses=jax.tree.map(
                lambda x: x[0, :, 0, 0] if x.shape[2] == 1 else x[0], solution.loss
            ),
        )


def _default_huber(mode: Mode, data: Data, options: Options) -> DefaultHuber:
    asked = resolve(options.get("solver", "auto"))
    solver = asked if asked and asked.compiled else "auto"
    pilot = Options(solver=solver, fit_intercept=options.get("fit_intercept", True))
    # With nothing to trace, the fits that know no penalty of the caller's need not compile.
    untraced = data.concrete and data.on_cpu and solver == "auto"
    plain = mode._replace(transformed=False) if untraced else mode

    def without(excess: Array) -> Job:
        response = data.response._replace(y=data.response.y - excess)
        own = Options(**pilot, standardize=options.get("standardize", False))
        return Job(mode, data._replace(response=response, loss=Squared()), own)

    return DefaultHuber(lambda loss: Job(plain, data._replace(loss=loss), pilot), without)
