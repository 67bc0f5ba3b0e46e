"""Cross-validating a path, or one penalty."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, namespace
from jaxreg.devices import on_automatic_axes
from jaxreg.fitting.conventions import CONVENTIONS
from jaxreg.fitting.job import LAST_FOLD
from jaxreg.fitting.notices import warn
from jaxreg.fitting.options import explains_keywords, options_among
from jaxreg.fitting.paths import choose_lams, path_request, solving_order
from jaxreg.fitting.precision import computation
from jaxreg.fitting.results import Fit, Path
from jaxreg.losses import LossLike
from jaxreg.penalties import Family, Penalty
from jaxreg.selection.choice import Trials, choose, grid_points
from jaxreg.selection.per_output import check_separable, choose_for_each, deepened
from jaxreg.selection.results import CrossValidation
from jaxreg.selection.scores import is_score_function
from jaxreg.selection.validation import Validation
from jaxreg.solvers.base import Solver
from jaxreg.solvers.solution import Request, Solution
from jaxreg.tracing import is_traced, surely
from jaxreg.typing import ArrayLike, Device, Folds, NDArray, ScoreLike


class GridEdgeWarning(UserWarning):
    """The best lambda is at an end of the grid, so a better one may lie beyond it.

    Examples:
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore", category=jaxreg.GridEdgeWarning):
        ...     cv = jaxreg.cross_validate(np.c_[0:8], range(8), jaxreg.lasso, [2.0, 1.0], cv=4)
        >>> bool(cv.at_edge)
        True
    """


class _Curve(NamedTuple):
    """One grid point's results, from the strongest lambda to the weakest."""

    scores: Array
    status: Array
    gap: Array
    n_iter: Array
    all_rows: Solution


@on_automatic_axes
@explains_keywords
def cross_validate(
    X: ArrayLike,
    y: ArrayLike,
    family: Family,
    lams: ArrayLike | None = None,
    *,
    grid: Mapping[str, Iterable[Any]] | None = None,
    cv: Folds = 10,
    seed: int = 0,
    groups: ArrayLike | None = None,
    score: ScoreLike | None = None,
    greater_is_better: bool | None = None,
    per_output: bool = False,
    n_lams: int = 100,
    min_ratio: float | None = None,
    loss: LossLike = "squared",
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    solver: str | Solver = "auto",
    device: Device | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
) -> CrossValidation:
    """Score ``family(lam, **point)`` on held-out rows, and refit the best on all rows.

    Standardization happens inside each fold.

    Args:
        X, y, family, lams, n_lams, min_ratio: as in `path`.
        grid: values to try for keywords of `family`, such as ``{"l1_ratio": [0, 0.5, 1]}``.
            Each combination gets its own default lambdas.
        cv: a number of folds (stratified for classes and events), one fold label per row,
            (train, test) index pairs, or a scikit-learn splitter.
        seed: shuffles the rows for a number of folds.
        groups: one label per row, for a splitter; with a number of folds, rows with equal labels
            stay together.
        score: a score's name, a scikit-learn scorer or its name, or
            ``function(y, prediction, sample_weight=...)``. By default the mean squared error for
            the squared loss and the mean deviance for the others.
        greater_is_better: the direction of a score function. By default it is found by scoring a
            nearly perfect prediction and a null one.
        per_output: let each column of `y` choose its own lambda and grid point.
        loss, sample_weight, offset, fit_intercept, standardize, solver, device, tol, max_iter:
            as in `fit`.

    Returns:
        The scores, and the models that they choose.

    Examples:
        >>> X = np.random.default_rng(0).standard_normal((100, 5))
        >>> y = X @ [3, -2, 0, 0, 0] + np.sin(np.arange(100))
        >>> cv = jaxreg.cross_validate(X, y, jaxreg.lasso)
        >>> cv.best_1se.selected
        ('x0', 'x1')
    """
    options = options_among(locals())
    axes = _check_grid(grid)
    points = grid_points(axes)
    with computation() as mode, np.errstate(all="ignore"):
        job = Validation(
            mode,
            X,
            y,
            options,
            cv=cv,
            seed=seed,
            groups=groups,
            score=score,
            greater_is_better=greater_is_better,
            refit=True,
            per_output=bool(per_output),
        )
        families = [functools.partial(family, **point) if point else family for point in points]
        xp = namespace(job.problem.y)
        grids = [choose_lams(job, each, lams, n_lams, min_ratio) for each in families]
        for i, each in enumerate(families if per_output else []):
            check_separable(job, unit := job.bound(each)(grids[i][0]))
            if lams is None and min_ratio is None:
                grids[i] = deepened(job, unit, grids[i])
        order, back = solving_order(job, families[0], grids[0])
        grids = [each[order] for each in grids]
        requests = [path_request(job, *each) for each in zip(families, grids, strict=True)]
        if per_output:
            result = choose_for_each(job, axes, xp.stack(grids), back, requests)
            # Among many responses, some are noise, for which the strongest lambda is right.
            at_top = result.lam_min >= xp.stack(grids)[:, 0].min()
            if surely(result.at_edge.all() | (result.at_edge & ~at_top).any()):
                _warn_of_edge(bool(at_top.all()), lams is None, " for some responses")
            return job.deliver(result)
        with job.progress(len(points) * len(order)):
            curves = _curves(job, requests)
        fields = list(zip(*curves, strict=True))[:4]
        trials = Trials._make(xp.stack(field, axis=1) for field in fields)

        def refit(i: int, *chosen: Array) -> tuple[Path, Fit, Fit]:
            return _refit(job, families[i], grids[i], curves[i].all_rows, back, *chosen)

        result = choose(job, axes, xp.stack(grids), back, trials, refit)
        job.warn(trials.status, trials.gap, trials.n_iter, requests[0].penalty)
        if surely(result.at_edge):
            at_top = bool(result.lam_min == result.path.lams.max())
            _warn_of_edge(at_top, default_grid=lams is None)
        return job.deliver(result)


@on_automatic_axes
@explains_keywords
def cv_score(
    X: ArrayLike,
    y: ArrayLike,
    penalty: Penalty,
    *,
    cv: Folds = 5,
    seed: int = 0,
    groups: ArrayLike | None = None,
    score: ScoreLike | None = None,
    loss: LossLike = "squared",
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    solver: str | Solver = "auto",
    device: Device | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
) -> NDArray:
    """The mean held-out score of one penalty: one differentiable number.

    Args:
        X, y, penalty: as in `fit`.
        cv, seed, groups, score: as in `cross_validate`.
        loss, sample_weight, offset, fit_intercept, standardize, solver, device, tol, max_iter:
            as in `fit`.

    Returns:
        What `cross_validate` gives as ``mean`` at that penalty.

    Examples:
        >>> X = np.random.default_rng(0).standard_normal((100, 5))
        >>> y = X @ [3, -2, 0, 0, 0] + np.sin(np.arange(100))
        >>> slope = jax.grad(lambda lam: jaxreg.cv_score(X, y, jaxreg.lasso(lam)))(1.0)
        >>> bool(slope > 0)  # a weaker penalty would score better
        True
    """
    options = options_among(locals())
    with computation() as mode, np.errstate(all="ignore"):
        job = Validation(
            mode,
            X,
            y,
            options,
            cv=cv,
            seed=seed,
            groups=groups,
            score=score,
            greater_is_better=False if is_score_function(score) else None,  # nothing is chosen
            refit=False,
        )
        penalty = job.one_lane(penalty)
        solution = job.solve_one(penalty)
        job.warn(solution.status, solution.gap, solution.n_iter, penalty)
        return job.deliver(job.summarize(job.scores(solution))[0][0])


def _check_grid(grid: Mapping[str, Any] | None) -> dict[str, list[Any]]:
    if grid is None:
        return {}
    if not isinstance(grid, Mapping):
        raise TypeError(f"grid must map the family's keywords to lists of values, not {grid!r}")
    for name, values in grid.items():
        if isinstance(values, str) or not np.iterable(values) or not list(values):
            raise ValueError(f"grid[{name!r}] must be a list of at least one value, not {values!r}")
    return {
        name: list(values)
        if is_traced(values) or not hasattr(values, "tolist")
        else values.tolist()
        for name, values in grid.items()
    }


def _curves(job: Validation, requests: list[Request]) -> list[_Curve]:
    """One curve for each request. The compiled plan solves many of them together."""
    curves = []
    for batch in job.session.batches(list(map(job.started, requests))):
        joined, n_lams = _curve(job, batch), len(batch.lams) // batch.n_paths
        for lams in (slice(i, i + n_lams) for i in range(0, len(batch.lams), n_lams)):
            reports = (field[:, lams] for field in joined[:-1])
            curves.append(_Curve._make([*reports, joined.all_rows.select(lams=lams)]))
    return curves


def _curve(job: Validation, request: Request) -> _Curve:
    def digest(folds: np.ndarray, solution: Solution) -> _Curve:
        kept: Any = None
        if folds[-1] == job.n_folds:
            kept = solution.select(np.array([-1]))
            if not job.mode.transformed:
                kept = job.tidied(job.fetched(kept), request.penalty, LAST_FOLD)
        scores = job.scores(solution, int(folds[0]))
        return _Curve(scores, solution.status, solution.gap, solution.n_iter, kept)

    if job.mode.transformed:
        return digest(np.arange(job.n_folds + 1), job.solve(request))
    *fields, all_rows = zip(*job.session.solve_in_groups(request, digest), strict=True)
    return _Curve._make([*map(np.concatenate, fields), all_rows[-1]])


def _refit(
    job: Validation, family: Family, lams: Array, solution: Solution, back: Array, *chosen: Array
) -> tuple[Path, Fit, Fit]:
    """The path in the caller's order `back`, and full-precision fits at the `chosen` lambdas."""
    path = job.as_path(solution.select(lams=back), lams[back])

    def polished(lane: Array) -> Fit:
        lam = (jnp.asarray(lams) if is_traced(lane) else lams)[lane]
        fit = job.solve_one(job.one_lane(family(lam)), solution.select(lams=lane[None]), LAST_FOLD)
        return job.as_path(fit, np.ones(1))[0]

    best = polished(chosen[0])
    same = not is_traced(chosen[0]) and chosen[0] == chosen[1]
    return (
        job.deliver(path) if job.mode.transformed else path,
        best,
        best if same else polished(chosen[1]),
    )


def _warn_of_edge(largest: bool, default_grid: bool, whose: str = "") -> None:
    end = "largest" if largest else "smallest"
    lams, min_ratio = CONVENTIONS.get().grid_keywords
    advice = f"pass {lams} that go further" + f", or a smaller {min_ratio}" * (
        default_grid and not largest
    )
    warn(
        f"The best lambda{whose} is the {end}, at the edge of the grid; to look beyond, {advice}.",
        GridEdgeWarning,
    )
