"""The working-set method along a path (Johnson and Guestrin, 2015; Massias et al., 2018).

About ten lambdas form a block, and several folds go in step. The last solutions are extrapolated to
predict each fold's features and starting point. The block is solved on those features alone, and
one product then checks the KKT conditions of all the others. Violators join, and it repeats.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Problem
from jaxreg.solvers.base import Settings, Solver
from jaxreg.solvers.solution import Piece, Solution, assemble
from jaxreg.solvers.working_set import features as sets
from jaxreg.solvers.working_set.block import Block
from jaxreg.solvers.working_set.features import Fits
from jaxreg.solvers.working_set.least_squares import LeastSquares
from jaxreg.solvers.working_set.model import Model

_BLOCK = 10
_TINY_BLOCK = 25  # where the overhead of a round outweighs its arithmetic
_NONCONVEX_BLOCK = 4  # each fit must start near the last, to stay on one branch of solutions
_TREND = 4  # lambdas that the extrapolation looks back over


class _Point(NamedTuple):
    """One lambda's solution over all features, in each fold."""

    lam: float
    coef: np.ndarray
    neg_grad: np.ndarray
    intercept: np.ndarray


class WorkingSet(Solver):
    """For least squares under any penalty.

    Examples:
        >>> solver = jaxreg.solvers.WorkingSet()
        >>> jaxreg.fit([[1], [-1]], [3, -3], jaxreg.group_lasso(1.0), solver=solver).solver
        ('WorkingSet', 'DouglasRachford')
    """

    in_blocks = True

    def supports(self, problem: Problem, penalty: Penalty) -> bool:
        return problem.loss.structure.quadratic

    def solve(
        self, problem: Problem, penalty: Penalty, init: Solution | None, settings: Settings
    ) -> Solution:
        return follow_path(LeastSquares(problem, settings), penalty, init)


def follow_path(model: Model, penalty: Penalty, init: Solution | None) -> Solution:
    """The fits at every lambda, over the features that any of them uses."""
    problem, lams = model.problem, model.settings.positions
    points = [_origin(model.at(slice(1)), penalty, init, lams[0])]
    pieces: list[Piece] = []
    for span in _spans(lams, penalty, problem):
        block, here = Block(model, penalty, span), lams[span]
        kept = sorted({max(len(here) - _TREND, 0), len(here) - 1})
        fits = _predict(block, points[0], points[-1], here, penalty.structure.convex)
        parts = list(block.solve(fits, init is None and span.start == 0, kept))
        pieces += [piece for piece, _ in parts]
        model.settings.progress(problem.n_folds * len(here))
        if span.stop < len(lams):
            points = [*points, *_points(parts, kept, here, problem.design.n_features)][-2:]
    return assemble(problem, len(lams), pieces)


def _spans(lams: np.ndarray, penalty: Penalty, problem: Problem) -> Iterator[slice]:
    """Runs of lambdas close enough to share a working set, starting with one alone."""
    n, p = problem.design.matrix.shape
    tiny = p <= sets.SMALL_PROBLEM and (problem.loss.structure.quadratic or n * p < 5000)
    usual, widest = (_TINY_BLOCK, 12) if tiny else (_BLOCK, 3)
    if not penalty.structure.convex:
        usual = _NONCONVEX_BLOCK
    start, longest = 0, 1
    while start < len(lams):
        nearby = lams[start : start + longest] >= lams[start] / widest
        stop = start + max(int(nearby.sum()), 1)
        yield slice(start, stop)
        start, longest = stop, min(4 * longest, usual)


def _origin(model: Model, penalty: Penalty, start: Solution | None, lam: float) -> _Point:
    problem, p = model.problem, model.problem.design.n_features
    coef, intercept = problem.null_fit() if start is None else start.over_all_features(p)[:2]
    for piece in lanes.select(penalty, lams=slice(1)).pieces:  # bounds may exclude the start
        coef = piece.proximal_map(0.0)(coef)
    if problem.correlation is not None and not coef.any():
        return _Point(lam, coef, problem.correlation, intercept)
    used = np.flatnonzero(coef.any(axis=(0, 1, 2)) | (np.arange(p) == 0))
    fits = Fits(
        np.broadcast_to(used, (len(coef), len(used))), coef[..., used], coef, intercept, coef
    )
    neg_grad = model.evaluate(np.arange(len(coef)), fits, used[:0]).neg_grad
    return _Point(lam, coef, neg_grad, intercept)


def _predict(
    block: Block, earlier: _Point, last: _Point, lams: np.ndarray, continuous: bool
) -> Fits:
    """Extrapolate linearly in lambda, which is exact for a lasso until its support changes."""
    reach = np.zeros((len(lams), 1, 1))
    if earlier.lam != last.lam:
        reach[:, 0, 0] = np.clip((lams - last.lam) / (last.lam - earlier.lam), 0, 12)
    far_neg_grad = last.neg_grad + reach[-1] * (last.neg_grad - earlier.neg_grad)
    features = block.choose(
        far_neg_grad, np.asarray(last.coef.any(axis=(1, 2))), slice(-1, None)
    ).features

    reach *= continuous  # after a jump, the trend would lead far from this branch of solutions

    def trend(now: np.ndarray, before: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        now = sets.gather(now, features)
        return now, reach * (now - sets.gather(before, features))

    coef, change = trend(last.coef, earlier.coef)
    guess = coef + change
    guess *= guess * coef > 0
    neg_grad = np.add(*trend(last.neg_grad, earlier.neg_grad))
    intercept = last.intercept + reach * (last.intercept - earlier.intercept)
    return Fits(features, guess, neg_grad, intercept, change[:, -1:] * (coef != 0))


def _points(
    parts: list[tuple[Piece, np.ndarray]], kept: list[int], lams: np.ndarray, p: int
) -> list[_Point]:
    fields = [
        (sets.scatter(fits.coef[:, kept], features, p), neg_grad, fits.intercept[:, kept])
        for (_, _, features, fits), neg_grad in parts
    ]
    arrays: tuple[np.ndarray, ...] = fields[0]
    if len(parts) > 1:
        order = np.argsort(np.concatenate([piece.folds for piece, _ in parts]))
        arrays = tuple(np.concatenate(field)[order] for field in zip(*fields, strict=True))
    return [_Point(lams[lane], *(a[:, i, None] for a in arrays)) for i, lane in enumerate(kept)]
