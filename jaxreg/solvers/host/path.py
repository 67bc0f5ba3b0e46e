"""Following a path with several folds in step: by pivoting where it applies, else in blocks.

For each block, the last solutions are extrapolated to predict its features and its starting point.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Problem
from jaxreg.solvers.host import working_set as sets
from jaxreg.solvers.host.block import Block, Finished
from jaxreg.solvers.host.effort import target
from jaxreg.solvers.host.models import LeastSquares, Model
from jaxreg.solvers.host.pivoting.at_once import solve_at_once
from jaxreg.solvers.host.pivoting.homotopy import Homotopy
from jaxreg.solvers.host.pivoting.rates import net_rates
from jaxreg.solvers.host.pivoting.stretches import certified
from jaxreg.solvers.host.responses import one_by_one
from jaxreg.solvers.host.working_set import WorkingSet
from jaxreg.solvers.solution import Settings, Solution

_BLOCK = 10
_TINY_BLOCK = 25  # where the overhead of a round outweighs its arithmetic
_NONCONVEX_BLOCK = 4  # each fit must start near the last, to stay on one branch of solutions
_TREND = 4  # lambdas that the extrapolation looks back over
_PIVOTING_STEPS = 1000  # it cannot stop halfway, so a smaller max_iter rules it out
_SPARSE_ROWS = 5000  # the homotopy keeps dense copies of its columns


Progress: TypeAlias = Callable[[int], object]  # told how many lanes have been solved


def unheard(n_lanes: int) -> None:
    pass


class _Point(NamedTuple):
    """One lambda's solution over all features, in each fold."""

    lam: float
    coef: np.ndarray
    pull: np.ndarray
    intercept: np.ndarray


def follow_path(
    model: Model,
    penalty: Penalty,
    lams: np.ndarray,
    settings: Settings,
    start: Solution | None,
    progress: Progress,
) -> Solution:
    """The fits at `lams`, over the features that any of them uses."""
    problem = model.problem
    separable = problem.n_outputs > 1 and penalty.coupling == "entry"
    if separable and isinstance(model, LeastSquares) and model.full_grams is None:

        def solve(single: Model, own: Penalty, begin: Solution | None) -> Solution:
            return follow_path(single, own, lams, settings, begin, unheard)

        solution = one_by_one(solve, model, penalty, start)
        progress(solution.gap.size)
        return solution
    return _collect(_parts(model, penalty, lams, settings, start, progress), problem, len(lams))


def _parts(
    model: Model,
    penalty: Penalty,
    lams: np.ndarray,
    settings: Settings,
    start: Solution | None,
    progress: Progress,
) -> list[tuple[slice, Finished]]:
    """Go by pivoting as far as it gets, and by blocks from there."""
    problem = model.problem
    parts, needs_fewer_folds = _by_pivoting(model, penalty, len(lams), settings, start, progress)
    first = parts[-1][0].stop if parts else 0
    if first == len(lams):
        return parts
    if first:
        start = _collect(parts, problem, first).select(lams=slice(-1, None))
    penalty, lams = lanes.select(penalty, lams=slice(first, None)), lams[first:]
    for folds in np.array_split(np.arange(problem.n_folds), 1 + needs_fewer_folds):
        if needs_fewer_folds:
            begin = None if start is None else start.select(folds)
            own = lanes.select(penalty, folds)
            rest = _parts(model.select(folds), own, lams, settings, begin, progress)
        else:
            rest = _by_blocks(model, penalty, lams, settings, start, progress)
        parts += [
            (slice(first + span.start, first + span.stop), part._replace(folds=folds[part.folds]))
            for span, part in rest
        ]
    return parts


def _by_pivoting(
    model: Model,
    penalty: Penalty,
    n_lams: int,
    settings: Settings,
    start: Solution | None,
    progress: Progress,
) -> tuple[list[tuple[slice, Finished]], bool]:
    """The leading lambdas that pivoting solves, and whether fewer folds would get further."""
    problem, (n, p) = model.problem, model.problem.design.matrix.shape
    if not isinstance(model, LeastSquares) or problem.n_outputs > 1:
        return [], False
    dense = model.full_grams is not None or problem.design.matrix.n_stored >= n * p
    rates = net_rates(penalty, problem.n_folds, n_lams)
    if rates is None or settings.max_iter < _PIVOTING_STEPS or not (dense or n <= _SPARSE_ROWS):
        return [], False
    begin = None if start is None else start.over_all_features(p).coef[:, 0, 0]
    if stretch := solve_at_once(model, rates, target(settings), begin):
        homotopy, stretches = None, iter([stretch])
    else:
        homotopy = Homotopy(model, rates, target(settings))
        stretches = homotopy.follow(begin)
    parts = []
    for span, part in certified(model, penalty, stretches, settings):
        parts.append((span, part))
        progress(part.gap.size)
    return parts, homotopy is not None and homotopy.needs_fewer_folds


def _by_blocks(
    model: Model,
    penalty: Penalty,
    lams: np.ndarray,
    settings: Settings,
    start: Solution | None,
    progress: Progress,
) -> list[tuple[slice, Finished]]:
    p = model.problem.design.n_features
    points = [_origin(model, penalty, start, lams[0])]
    results: list[tuple[slice, Finished]] = []
    for span in _spans(lams, penalty, model.problem):
        block = Block(model, lanes.select(penalty, lams=span), settings)
        here = lams[span]
        kept = sorted({max(len(here) - _TREND, 0), len(here) - 1})
        fits = _predict(block, points[0], points[-1], here, penalty.convex)
        cold = start is None and span.start == 0
        parts = list(block.solve(fits, "cold" if cold else "near", kept))
        results += [(span, part._replace(pull=part.gap)) for part in parts]
        progress(model.problem.n_folds * len(here))
        if span.stop < len(lams):
            points = [*points, *_points(parts, kept, here, p)][-2:]
    return results


def _spans(lams: np.ndarray, penalty: Penalty, problem: Problem) -> Iterator[slice]:
    """Runs of lambdas close enough to share a working set, starting with one alone."""
    n, p = problem.design.matrix.shape
    tiny = p <= sets.SMALL_PROBLEM and (problem.loss.quadratic or n * p < 5000)
    usual, widest = (_TINY_BLOCK, 12) if tiny else (_BLOCK, 3)
    if not penalty.convex:
        usual = _NONCONVEX_BLOCK
    start, longest = 0, 1
    while start < len(lams):
        nearby = lams[start : start + longest] >= lams[start] / widest
        stop = start + max(int(nearby.sum()), 1)
        yield slice(start, stop)
        start, longest = stop, min(4 * longest, usual)


def _origin(model: Model, penalty: Penalty, start: Solution | None, lam: float) -> _Point:
    problem, p = model.problem, model.problem.design.n_features
    if start is None:
        coef = np.zeros((problem.n_folds, 1, problem.n_outputs, p))
        intercept = problem.null_intercept
    else:
        coef, intercept = start.over_all_features(p).coef, start.intercept
    for piece in lanes.select(penalty, lams=slice(1)).pieces:  # bounds may exclude the start
        coef = piece.proximal_map(0.0)(coef)
    return _Point(lam, coef, model.pull(coef, intercept), intercept)


def _predict(
    block: Block, earlier: _Point, last: _Point, lams: np.ndarray, continuous: bool
) -> WorkingSet:
    """Extrapolate linearly in lambda, which is exact for a lasso until its support changes."""
    reach = np.zeros((len(lams), 1, 1))
    if earlier.lam != last.lam:
        reach[:, 0, 0] = np.clip((lams - last.lam) / (last.lam - earlier.lam), 0, 12)
    far_pull = last.pull + reach[-1] * (last.pull - earlier.pull)
    features = block.choose(
        far_pull, np.asarray(last.coef.any(axis=(1, 2))), slice(-1, None)
    ).features

    reach *= continuous  # after a jump, the trend would lead far from this branch of solutions

    def trend(now: np.ndarray, before: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        now = sets.gather(now, features)
        return now, reach * (now - sets.gather(before, features))

    coef, change = trend(last.coef, earlier.coef)
    guess = coef + change
    guess *= guess * coef > 0
    pull = np.add(*trend(last.pull, earlier.pull))
    intercept = last.intercept + reach * (last.intercept - earlier.intercept)
    return WorkingSet(features, guess, pull, intercept, change[:, -1:] * (coef != 0))


def _points(parts: list[Finished], kept: list[int], lams: np.ndarray, p: int) -> list[_Point]:
    fields = [
        (sets.scatter(fits.coef[:, kept], fits.features, p), pull, fits.intercept[:, kept])
        for _, fits, pull, *_ in parts
    ]
    arrays: tuple[np.ndarray, ...] = fields[0]
    if len(parts) > 1:
        order = np.argsort(np.concatenate([part.folds for part in parts]))
        arrays = tuple(np.concatenate(field)[order] for field in zip(*fields, strict=True))
    return [_Point(lams[lane], *(a[:, i, None] for a in arrays)) for i, lane in enumerate(kept)]


def _collect(results: list[tuple[slice, Finished]], problem: Problem, n_lams: int) -> Solution:
    shape, p = (problem.n_folds, n_lams, problem.n_outputs), problem.design.n_features
    columns, position = sets.pool(*(part.fits.features for _, part in results), n_features=p)
    coef, intercept = np.zeros((*shape, len(columns))), np.zeros((*shape, 1))
    gap, (status, n_iter) = np.zeros(shape[:2]), np.zeros((2, *shape[:2]), np.int32)
    for span, (folds, fits, _, *reports) in results:
        coef[folds[:, None], span, :, position[fits.features]] = fits.coef.transpose(0, 3, 1, 2)
        intercept[folds, span] = fits.intercept
        gap[folds, span], status[folds, span], n_iter[folds, span] = reports
    return Solution(coef, intercept, gap, status, n_iter, None if len(columns) == p else columns)
