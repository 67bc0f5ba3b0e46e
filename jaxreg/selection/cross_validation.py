"""Cross-validating a path, or one penalty."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, is_traced, namespace
from jaxreg.fitting.families import positions
from jaxreg.fitting.job import LAST_FOLD, Options
from jaxreg.fitting.notices import warn
from jaxreg.fitting.precision import computation
from jaxreg.fitting.results import Fit, Path
from jaxreg.penalties import Family, Penalty
from jaxreg.selection.results import CrossValidation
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
        score: a score's name, or ``function(y, prediction, sample_weight=...)``. By default the
            mean squared error for the squared loss and the mean deviance for the others.
        greater_is_better: the direction of a score function; lower is better by default.
    """
    axes = _check_grid(grid)
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    shape = tuple(map(len, axes.values()))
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
        scores, status, gap, n_iter = (
            xp.stack(field, axis=1) for field in list(zip(*curves, strict=True))[:4]
        )
        mean, se = job.summarize(scores)

        point, lowest, simplest = choose_best(-mean if job.score.greater_is_better else mean, se)
        # Under a transformation the best point is not known yet, so every point is refitted.
        candidates = range(len(points)) if is_traced(point) else [int(point)]
        refits = [
            _refit(job, families[i], grids[i], curves[i].all_rows, back, lowest, simplest)
            for i in candidates
        ]
        path, best, best_1se = _pick(refits, point) if is_traced(point) else refits[0]
        job.warn(status, gap, n_iter, penalties[0])
        lams_tried = xp.stack(grids)[point]

        def on_grid(values: Array) -> Array:
            return values[..., back].reshape(*values.shape[:-2], *shape, -1)

        result = CrossValidation(
            on_grid(xp.stack(grids)),
            on_grid(mean),
            on_grid(se),
            on_grid(scores),
            on_grid(gap.max(axis=0)),
            on_grid(n_iter.sum(axis=0)),
            _pick(points, point) if is_traced(point) else points[int(point)],
            lams_tried[lowest],
            lams_tried[simplest],
            best,
            best_1se,
            path,
            ~status.any() & best.converged & best_1se.converged,
            is_at_edge(lams_tried, lowest, best),
            tuple(axes.values()),
            tuple(axes),
            job.score.name,
            job.score.greater_is_better,
        )
        if not is_traced(result.at_edge) and result.at_edge:
            _warn_of_edge(result.lam_min == path.lams.max(), default_grid=lams is None)
        return job.deliver(result)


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
            greater_is_better=None,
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


def choose_best(loss: Array, se: Array) -> tuple[Array, Array, Array]:
    """The best grid point, its best lambda, and its strongest lambda within a standard error."""
    xp = namespace(loss)
    loss = xp.where(xp.isnan(loss), xp.inf, loss)
    # Scores that differ only by rounding are ties, and ties go to the stronger penalty.
    tied = loss <= loss.min() + 8 * xp.finfo(loss.dtype).eps * abs(loss.min())
    point, lowest = xp.divmod(tied.argmax(), loss.shape[1])
    within = loss[point] <= loss[point, lowest] + xp.nan_to_num(se[point, lowest])
    return point, lowest, within.argmax()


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


def _pick(options: list[Any], index: Array) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves)[index], *options)


def is_at_edge(lams: Array, lowest: Array, best: Fit) -> Array:
    """Nothing lies beyond lambda 0, or beyond a null fit."""
    weakest = (lowest == len(lams) - 1) & (lams[-1] > 0)
    strongest = (lowest == 0) & (lams[0] > 0)  # a family of bounds starts at its smallest
    return (lams[0] != lams[-1]) & (weakest | strongest) & (best.coef != 0).any()


def _warn_of_edge(largest: bool, default_grid: bool) -> None:
    end = "largest" if largest else "smallest"
    advice = "pass lams that go further" + ", or a smaller min_ratio" * (
        default_grid and not largest
    )
    warn(
        f"The best lambda is the {end}, at the edge of the grid; to look beyond, {advice}.",
        GridEdgeWarning,
    )
