"""One call's data, folds and solver: what `fit`, `path` and model selection are made of."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np

from jaxreg.backend import (
    Array,
    as_floats,
    in_dtype,
    is_concrete,
    is_traced,
    namespace,
    stop_gradient,
)
from jaxreg.derivatives.fits import solve_differentiably
from jaxreg.devices import to_host
from jaxreg.fitting import families
from jaxreg.fitting.arrays import to_numbers
from jaxreg.fitting.exact_zeros import with_exact_zeros
from jaxreg.fitting.families import PenaltyAt, strongest_first
from jaxreg.fitting.huber_delta import huber_for, needs_delta
from jaxreg.fitting.inputs import Data
from jaxreg.fitting.lambda_grid import NullFit, UsualRatio
from jaxreg.fitting.notices import (
    ConvergenceWarning,
    doubts_about,
    warn,
    warn_if_unconverged,
)
from jaxreg.fitting.options import Options, check_count
from jaxreg.fitting.pilots import Pilots, with_weights
from jaxreg.fitting.precision import Mode
from jaxreg.fitting.progress import progress_bar
from jaxreg.fitting.results import Path
from jaxreg.losses import Loss
from jaxreg.penalties import Family, Penalty, lanes
from jaxreg.penalties.l1 import L1
from jaxreg.penalties.l2 import L2
from jaxreg.penalties.parameters import number
from jaxreg.problem import Problem, Status, make_problem
from jaxreg.solvers.plans import Solver
from jaxreg.solvers.solution import Request, Solution

T = TypeVar("T")

LAST_FOLD = slice(-1, None)
_APPROACH_STEPS = 40


def _needs_no_binding(penalty: Any) -> bool:
    """True of an unweighted elastic net. On small data, binding it for every lambda would show."""
    return isinstance(penalty, Penalty) and all(
        isinstance(term, L1 | L2) and term.weights is None for term in penalty.terms
    )


class Job:
    """`training` has one row of counts for each fold; by default there is one fold of all rows."""

    def __init__(self, mode: Mode, data: Data, options: Options, training: Array = None) -> None:
        if needs_delta(data.loss):
            data = data._replace(loss=_default_huber(mode, data, options))
        self.mode, self.data = mode, data
        weights = data.weights[None] if training is None else data.weights * training
        fit_intercept = bool(options.get("fit_intercept", True))
        checkable = is_concrete((weights, data.response.y))
        if checkable and (fit_intercept or not data.loss.has_intercept):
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
        max_iter = options.get("max_iter")
        self.solver = Solver(
            problem,
            data.dtype,
            name=options.get("solver", "auto"),
            tol=options.get("tol"),
            max_iter=None if max_iter is None else int(max_iter),
            on_cpu=data.on_cpu,
            eager=not mode.transformed,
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
            return as_floats(self.solver.compiled.placed(self.solver.problem), jnp, self.data.dtype)
        return self.solver.problem

    def bind(self, penalty: Any, source: str = "penalty") -> Penalty:
        if not isinstance(penalty, Penalty):
            raise TypeError(
                f"{source} must be a penalty such as jaxreg.lasso(0.1), not {penalty!r}"
            )
        return penalty.bind(self.data.matrix.shape[1], self.data.names)

    def one_lane(self, penalty: Any, source: str = "penalty") -> Penalty:
        return self._resolved(self._in_design_units(lanes.single_lane(self.bind(penalty, source))))

    def many_lanes(self, family: Family, lams: Array) -> Penalty:
        plain = not is_traced(lams) and _needs_no_binding(family(float(lams[0])))
        stacked = lanes.stack(family if plain else self._bound(family), lams)
        return self._resolved(self._in_design_units(stacked))

    def _bound(self, family: Family) -> PenaltyAt:
        return lambda lam: self.bind(family(lam), "family(lam)")

    def _in_design_units(self, penalty: Penalty) -> Penalty:
        problem = self.solver.problem
        return penalty.rescale(problem.design.scale) if problem.standardize else penalty

    def _resolved(self, penalty: Penalty) -> Penalty:
        penalty = with_weights(penalty, self._pilots.coefs(penalty, self.solve))
        penalty.pieces  # noqa: B018 (refuses a sum that cannot be solved)
        return penalty

    def _in_lanes(self, family: Family) -> PenaltyAt:
        """Like `one_lane` for any lambda, with pilots fitted once rather than inside searches."""

        def unweighted(lam: Array) -> Penalty:
            return self._in_design_units(lanes.single_lane(self._bound(family)(lam)))

        coefs = self._pilots.coefs(unweighted(1.0), self.solve)
        return lambda lam: with_weights(unweighted(lam), coefs)

    def solve(self, request: Request, compact: bool = False) -> Solution:
        """Solve differentiably. `compact` lets one fold's solution leave out unused features."""
        request = self.started(request)
        if self.mode.transformed:
            solution = solve_differentiably(self.solver, request)
        else:
            p = self.data.matrix.shape[1]
            parts = self.solver.solve_in_groups(
                request, lambda _, part: part if compact else part.over_all_features(p)
            )
            solution = self.fetched(Solution.concatenate(parts))
        return self.tidied(solution, request.penalty, request.folds)

    def fetched(self, solution: Solution) -> Solution:
        """A concrete solution in NumPy, like the problem."""
        on_host = namespace(solution.coef) is np
        return solution if on_host else in_dtype(to_host(solution), self.problem.dtype)

    def deliver(self, result: T) -> T:
        return self.mode.deliver(result, self.data.result_dtype, self.data.home)

    def tidied(self, solution: Solution, penalty: Penalty, folds: slice) -> Solution:
        tol = self.solver.settings(penalty).tol
        return with_exact_zeros(solution, self.problem, penalty, folds, tol)

    def solve_one(
        self, penalty: Penalty, start: Solution | None = None, folds: slice = slice(None)
    ) -> Solution:
        """Solve for a penalty in one lane, to nearly full precision."""
        return self.solve(Request(penalty, np.ones(1), start, folds, polish=True))

    def started(self, request: Request) -> Request:
        """Start a nonconvex penalty from the end of a path that comes down from the null fit."""
        if request.penalty.convex or request.start is not None:
            return request
        first = stop_gradient(lanes.select(request.penalty, lams=slice(1)))
        top = stop_gradient(self._null_fit(first.at_level, request.folds).lam_max()[0])
        if not is_traced(top) and top <= 1.001:
            return request
        xp = namespace(top)
        levels = xp.maximum(top, 1) ** xp.linspace(1, 0, _APPROACH_STEPS, dtype=top.dtype)
        penalty = first.at_level(levels.reshape(1, -1, 1, 1))
        way = self.solve(Request(penalty, levels, self._null_start(request.folds), request.folds))
        return request._replace(start=stop_gradient(way.select(lams=slice(-1, None))))

    def _null_start(self, folds: slice) -> Solution:
        intercept = self.problem.null_intercept[folds]
        coef = namespace(intercept).zeros(
            (*intercept.shape[:-1], self.data.matrix.shape[1]), intercept.dtype
        )
        return Solution(coef, intercept, *[intercept[..., 0, 0]] * 3)

    def _in_folds(self, penalty_at: PenaltyAt, folds: slice) -> PenaltyAt:
        xp, dtype = namespace(self.problem.y), self.problem.dtype
        return lambda lam: as_floats(lanes.select(penalty_at(lam), folds), xp, dtype)

    def _null_fit(self, penalty_at: PenaltyAt, folds: slice) -> NullFit:
        problem, start = self.problem.select(folds), self._null_start(folds)
        selected = self._in_folds(penalty_at, folds)
        null = NullFit(problem, selected, start.coef, start.intercept)
        if families.vanishes_for_large_lam(penalty_at):
            return null
        top, finite = stop_gradient(null.lam_max())
        if not is_traced(finite) and not finite:  # no lambda gives the null fit exactly
            return null
        xp = namespace(top)
        huge = xp.where(
            finite, 1e4 * (top + stop_gradient(problem.null_objective.max()) ** 0.5), top
        )
        fit = self.solve_one(penalty_at(huge), start, folds)
        held = (xp.where(finite, *pair) for pair in zip(fit[:2], start[:2], strict=True))
        return NullFit(problem, selected, *held)

    def _default_lams(self, family: Family, n_lams: int, min_ratio: Any) -> Array:
        penalty_at, unit = self._in_lanes(family), self._bound(family)(1.0)
        widening = families.widening_terms(self._bound(family))
        if not widening:
            depth = stop_gradient(unit.grid_depth())
            return self._null_fit(penalty_at, LAST_FOLD).grid(n_lams, min_ratio, depth)
        relaxed = families.relaxed(unit, widening)
        weakest = stop_gradient(self._default_lams(relaxed, 2, None)[-1])
        fit = self.solve(Request(self.one_lane(relaxed(weakest)), np.ones(1), folds=LAST_FOLD))
        selected = self._in_folds(penalty_at, LAST_FOLD)
        return families.bound_grid(selected, widening, fit.coef, n_lams, min_ratio)

    def strongest_first(self, family: Family, lams: Array) -> tuple[Array, Array]:
        """The order in which to solve `lams`, and the order that puts results back."""
        ends = () if is_traced(lams) else (float(lams.min()), float(lams.max()))
        return strongest_first(lams, bool(families.widening_terms(self._bound(family), *ends)))

    def lams(self, family: Family, lams: Any, n_lams: int, min_ratio: Any) -> Array:
        """The given lambdas, checked, or the default grid for the last fold."""
        if isinstance(family, Penalty) or not callable(family):
            raise TypeError(
                f"family must be a function of lam, such as jaxreg.lasso, not {family!r}"
                + ". glmnet's family is called loss here" * isinstance(family, str)
            )
        if lams is None:
            check_count(n_lams, "n_lams")
            given = not (min_ratio is None or isinstance(min_ratio, UsualRatio))
            if given and not number(min_ratio, "min_ratio", high=1.0) > 0:
                raise ValueError("min_ratio must be positive")
            return self._default_lams(family, int(n_lams), min_ratio)
        lams = to_numbers(lams, "lams")
        if lams.ndim > 1 or lams.size == 0:
            raise ValueError(
                f"lams must be a sequence of at least one number, not of shape {lams.shape}"
            )
        if is_traced(lams):
            return lams.reshape(-1).astype(self.data.dtype)
        lams = np.asarray(lams, float).reshape(-1)
        if not (valid := np.isfinite(lams) & (lams >= 0)).all():
            raise ValueError(f"lams must be finite and at least 0, but one is {lams[~valid][0]:g}")
        return lams

    @contextlib.contextmanager
    def progress(self, n_lams: int) -> Iterator[None]:
        total = n_lams * self.solver.problem.n_folds
        shown = False if self.mode.transformed else None
        with progress_bar(total, "fit", shown) as self.solver.progress:
            yield
        self.solver.progress = None

    def warn(self, status: Array, gap: Array, n_iter: Array, penalty: Penalty) -> None:
        if not self._pilots.converged:
            warn("The adaptive lasso's pilot fit did not converge.", ConvergenceWarning)
        loss, settings = self.data.loss, self.solver.settings(penalty)
        doubts = functools.partial(doubts_about, self.solver.problem, penalty)
        warn_if_unconverged(status, gap, n_iter, settings, loss, doubts)

    def as_path(self, solution: Solution, lams: Array) -> Path:
        """The last fold's fits, in the units of X."""
        solution, problem = solution.select(LAST_FOLD), self.solver.problem.select(LAST_FOLD)
        if solution.columns is not None:  # convert before widening: the result may be huge
            problem = problem.with_design(problem.design.take(solution.columns))
        coef, intercept = problem.in_original_units(*solution[:2])
        reference = None
        if not self.data.loss.has_intercept:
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
            (solution.status[0] == Status.CONVERGED) & self._pilots.converged,
            solution.gap[0],
            solution.n_iter[0],
            self.data.loss,
            self.data.names,
            response.classes,
            response.squeeze,
            lams,
            reference=reference,
            response_names=self.data.response_names,
            has_offset=self.data.offset is not None,
        )


def _default_huber(mode: Mode, data: Data, options: Options) -> Loss:
    solver = options.get("solver", "auto")
    if data.concrete and data.on_cpu and solver == "auto":  # there is nothing to trace
        mode = mode._replace(transformed=False)
    pilot = Options(fit_intercept=options.get("fit_intercept", True), solver=solver)
    return huber_for(lambda loss: Job(mode, data._replace(loss=loss), pilot))
