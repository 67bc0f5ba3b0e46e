"""Cross-validating a path, or one penalty."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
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
from jaxreg.fitting.results import Fit
from jaxreg.losses import LossLike
from jaxreg.penalties import Family, Penalty
from jaxreg.selection.choice import Chosen, choose, grid_points
from jaxreg.selection.per_output import check_separable, deepened, refit_each, trials_of_each
from jaxreg.selection.results import CrossValidation
from jaxreg.selection.scores import is_score_function
from jaxreg.selection.validation import Trials, Validation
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
        with job.progress(len(points) * len(order)):
            if per_output:
                curves = [trials_of_each(job, request) for request in requests]
                refit = functools.partial(refit_each, job, requests, points, xp.stack(grids))
            else:
                curves, paths = zip(*_curves(job, requests), strict=True)  # type: ignore[assignment]
                refit = functools.partial(_refit, job, families, points, grids, paths, back)
        trials = Trials._make(xp.stack(field, axis=-2) for field in zip(*curves, strict=True))
        result = choose(job, axes, xp.stack(grids), back, trials, refit)
        job.warn(trials.status, trials.gap, trials.n_iter, requests[0].penalty)
        _warn_of_edge(result, default_grid=lams is None)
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


def _curves(job: Validation, requests: list[Request]) -> Iterator[tuple[Trials, Solution]]:
    """Each request's trials, and its path on all rows. The compiled plan solves many together."""
    for batch in job.session.batches(list(map(job.started, requests))):
        (trials, path), n_lams = job.trials(batch), len(batch.lams) // batch.n_paths
        for lams in (slice(i, i + n_lams) for i in range(0, len(batch.lams), n_lams)):
            yield Trials._make(field[:, lams] for field in trials), path.select(lams=lams)


def _refit(
    job: Validation,
    families: list[Family],
    points: list[dict[str, Any]],
    grids: list[Array],
    paths: list[Solution],
    back: Array,
    point: Array,
    lowest: Array,
    simplest: Array,
) -> Chosen:
    """The path in the caller's order `back`, and full-precision fits at the chosen lambdas."""

    def polished(i: int, lane: Array) -> Fit:
        lam, fit = namespace(lane).asarray(grids[i])[lane], paths[i].select(lams=lane[None])
        penalty = job.one_lane(families[i](lam))
        if job.session.gains_by_polishing(penalty):
            fit = job.solve_one(penalty, fit, LAST_FOLD)
        return job.as_fit(fit, lam)

    def of_point(i: int) -> Chosen:
        path, best = job.as_path(paths[i].select(lams=back), grids[i][back]), polished(i, lowest)
        best_1se = best if surely(lowest == simplest) else polished(i, simplest)
        return Chosen(points[i], path, best, best_1se)

    if not is_traced(point):
        return of_point(int(point))
    options = [job.deliver(of_point(i)) for i in range(len(points))]  # any may prove the best
    return jax.tree.map(lambda *leaves: jnp.stack(leaves)[point], *options)


def _warn_of_edge(result: CrossValidation, default_grid: bool) -> None:
    """Among many responses some are noise, for which the strongest lambda is right."""
    tops = result.lams.max(axis=-1).ravel()
    at_top = (result.lam_min[..., None] == tops).any(axis=-1)
    if not surely(result.at_edge.all() | (result.at_edge & ~at_top).any()):
        return
    lams, min_ratio = CONVENTIONS.get().grid_keywords
    end, advice = "largest" if at_top.all() else "smallest", f"pass {lams} that go further"
    advice += f", or a smaller {min_ratio}" * (default_grid and not at_top.all())
    whose = " for some responses" * np.ndim(at_top)
    warn(
        f"The best lambda{whose} is the {end}, at the edge of the grid; to look beyond, {advice}.",
        GridEdgeWarning,
    )
