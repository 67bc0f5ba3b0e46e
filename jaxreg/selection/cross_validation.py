"""Cross-validating a path, or one penalty."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Unpack

import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, is_traced, namespace
from jaxreg.devices import on_automatic_axes
from jaxreg.fitting.conventions import CONVENTIONS
from jaxreg.fitting.families import positions
from jaxreg.fitting.job import LAST_FOLD
from jaxreg.fitting.notices import warn
from jaxreg.fitting.options import Options
from jaxreg.fitting.precision import computation
from jaxreg.fitting.results import Fit, Path
from jaxreg.penalties import Family, Penalty
from jaxreg.selection.choice import Trials, choose, grid_points
from jaxreg.selection.results import CrossValidation
from jaxreg.selection.scores import is_score_function
from jaxreg.selection.validation import Validation
from jaxreg.solvers.solution import Request, Solution


class GridEdgeWarning(UserWarning):
    """The best lambda is at an end of the grid, so a better one may lie beyond it."""


class _Curve(NamedTuple):
    """One grid point's results, from the strongest lambda to the weakest."""

    scores: Array
    status: Array
    gap: Array
    n_iter: Array
    all_rows: Solution


@on_automatic_axes
def cross_validate(
    X: Any,
    y: Any,
    family: Family,
    lams: Any = None,
    *,
    grid: Mapping[str, Any] | None = None,
    cv: Any = 10,
    seed: int = 0,
    groups: Any = None,
    score: Any = None,
    greater_is_better: bool | None = None,
    n_lams: int = 100,
    min_ratio: float | None = None,
    **options: Unpack[Options],
) -> CrossValidation:
    """Score ``family(lam, **point)`` on held-out rows, and refit the best on all rows.

    Other keywords are those of `path` and `fit`. Standardization happens inside each fold.

    Args:
        grid: values to try for keywords of `family`, such as ``{"l1_ratio": [0, 0.5, 1]}``.
            Each combination gets its own default lambdas.
        cv: a number of folds (shuffled by `seed`; stratified for classes and events), one fold
            label per row, (train, test) index pairs, or a scikit-learn splitter.
        groups: one label per row, for a splitter; with a number of folds, rows with equal labels
            stay together.
        score: a score's name, a scikit-learn scorer or its name, or
            ``function(y, prediction, sample_weight=...)``. By default the mean squared error for
            the squared loss and the mean deviance for the others.
        greater_is_better: the direction of a score function. By default it is found by scoring a
            nearly perfect prediction and a null one.
    """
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
        )
        families = [functools.partial(family, **point) if point else family for point in points]
        xp = namespace(job.problem.y)
        grids = [job.lams(each, lams, n_lams, min_ratio) for each in families]
        order, back = job.strongest_first(families[0], grids[0])
        grids = [each[order] for each in grids]
        penalties = list(map(job.many_lanes, families, grids))
        with job.progress(len(points) * len(order)):
            curves = _curves(job, list(map(Request, penalties, map(positions, grids))))
        fields = list(zip(*curves, strict=True))[:4]
        trials = Trials._make(xp.stack(field, axis=1) for field in fields)

        def refit(i: int, *chosen: Array) -> tuple[Path, Fit, Fit]:
            return _refit(job, families[i], grids[i], curves[i].all_rows, back, *chosen)

        result = choose(job, axes, xp.stack(grids), back, trials, refit)
        job.warn(trials.status, trials.gap, trials.n_iter, penalties[0])
        if not is_traced(result.at_edge) and result.at_edge:
            _warn_of_edge(result.lam_min == result.path.lams.max(), default_grid=lams is None)
        return job.deliver(result)


@on_automatic_axes
def cv_score(
    X: Any,
    y: Any,
    penalty: Penalty,
    *,
    cv: Any = 5,
    seed: int = 0,
    groups: Any = None,
    score: Any = None,
    **options: Unpack[Options],
) -> Array:
    """The mean held-out score of one penalty: one differentiable number.

    It equals `cross_validate`'s ``mean`` at that penalty, and takes the same keywords.
    """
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
    for batch in job.solver.batches(list(map(job.started, requests))):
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
    *fields, all_rows = zip(*job.solver.solve_in_groups(request, digest), strict=True)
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


def _warn_of_edge(largest: bool, default_grid: bool) -> None:
    end = "largest" if largest else "smallest"
    lams, min_ratio = CONVENTIONS.get().grid_keywords
    advice = f"pass {lams} that go further" + f", or a smaller {min_ratio}" * (
        default_grid and not largest
    )
    warn(
        f"The best lambda is the {end}, at the edge of the grid; to look beyond, {advice}.",
        GridEdgeWarning,
    )
