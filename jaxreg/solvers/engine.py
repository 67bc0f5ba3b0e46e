"""Running a plan in NumPy: folds are shared among threads, and lanes pass from solver to solver.

Working sets and factorizations change size at every step, which a compiled program would have to
pad or recompile for. So these solvers run on NumPy and BLAS, and JAX reaches them by a callback.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from jaxreg import threads
from jaxreg.penalties import Penalty, lanes
from jaxreg.penalties.on_host import for_host
from jaxreg.problem import Problem, Status
from jaxreg.problem.grams import with_correlation, with_grams
from jaxreg.problem.recession import falls_forever
from jaxreg.problem.separation import runs_away
from jaxreg.solvers import auto
from jaxreg.solvers.base import Settings, Solver, unheard
from jaxreg.solvers.collinear import recheck
from jaxreg.solvers.responses import one_by_one
from jaxreg.solvers.solution import Piece, Request, Solution, assemble, to_bits

R = TypeVar("R")

_GROUP_ENTRIES = 2**23  # gradient entries that one group of folds checks at once
_GRAM_ENTRIES = 2**25  # of whole Grams kept for all folds, or twice X if that is more


class Engine:
    """Solves one float64 NumPy problem for any number of penalties, keeping what they share."""

    def __init__(self, problem: Problem, asked: Solver | None) -> None:
        self._problem = with_correlation(problem) if problem.loss.structure.quadratic else problem
        self._asked = asked

    def solve(
        self, request: Request, settings: Settings, digest: Callable[[np.ndarray, Solution], R]
    ) -> list[R]:
        """Solve groups of consecutive folds, and pass each group's solution through `digest`.

        Digesting a group as soon as it is solved keeps only a few groups' coefficients in memory.
        """
        n, p = self._problem.design.matrix.shape
        penalty, start = for_host(request.penalty, p), request.start
        plan = auto.choose(self._asked, self._problem, penalty, settings.n_lams, settings.max_iter)
        problem = self._prepared(plan).with_loss(request.loss)
        lacks_grams = plan.uses_grams and problem.grams is None  # so each group forms its own

        folds = np.arange(problem.n_folds)[request.folds]
        n_threads = min(plan.n_threads, len(folds))
        at_once = min(settings.n_lams, 12) if plan.solvers[0].in_blocks else settings.n_lams
        per_fold = max(at_once * max(n, p) * problem.n_outputs, p * p // 2 * lacks_grams)
        n_groups = n_threads * -(-len(folds) * per_fold // (n_threads * _GROUP_ENTRIES))

        def work(group: np.ndarray) -> R:
            chosen = folds[group]
            own, own_penalty = problem, penalty
            if len(chosen) < problem.n_folds:
                own, own_penalty = problem.select(chosen), lanes.select(penalty, chosen)
            own = with_grams(own) if lacks_grams else own
            begin = start and start.select(folds=group)
            with np.errstate(all="ignore"):  # the certificate catches what overflow does
                if plan.splits_responses:
                    quiet = settings._replace(progress=unheard)
                    solve = functools.partial(_in_turn, plan.solvers, settings=quiet)
                    solution = one_by_one(solve, own, own_penalty, begin)
                    settings.progress(solution.status.size)
                else:
                    solution = _in_turn(plan.solvers, own, own_penalty, begin, settings)
                _look_again(own, own_penalty, solution, settings.tol)
                return digest(chosen, solution._replace(loss=request.loss))

        groups = np.array_split(np.arange(len(folds)), min(n_groups, len(folds)))
        return threads.run(work, groups, n_threads)

    def _prepared(self, plan: auto.Plan) -> Problem:
        problem, design = self._problem, self._problem.design
        room = max(_GRAM_ENTRIES, 2 * design.matrix.cost, design.n_features**2)
        has_room = problem.n_folds * design.n_features**2 <= room
        if plan.stores_by_column:
            by_column = dataclasses.replace(design, matrix=design.matrix.by_column())
            self._problem = problem.with_design(by_column)
        elif plan.uses_grams and problem.grams is None and has_room:
            self._problem = with_grams(problem)
        return self._problem


def _in_turn(
    solvers: list[Solver],
    problem: Problem,
    penalty: Penalty,
    init: Solution | None,
    settings: Settings,
) -> Solution:
    """Give each solver the lambdas that the one before it left unfinished in any fold."""
    solver, *others = solvers
    ran = {solver.name}
    solution = solver.solve(problem, penalty, init, settings._replace(ran=ran))
    if not isinstance(solution, Solution) or solution.status is None:
        raise TypeError(f"{solver.name}.solve must return the result of jaxreg.solvers.certified")
    solution = solution._replace(methods=np.full(solution.status.shape, to_bits(ran), np.int32))
    if not others or not solution.status.any():
        return solution
    pieces = []
    start: Solution | None
    for lams, has_estimate in _unfinished(solution):
        own = settings._replace(positions=settings.positions[lams])
        if has_estimate:  # rounding left it short, so aim well beyond the tolerance
            start, own = solution.select(lams=lams), own._replace(polish=True, progress=unheard)
        else:
            start = solution.select(lams=[lams.start - 1]) if lams.start else init
        rest = _in_turn(others, problem.at(lams), lanes.select(penalty, lams=lams), start, own)
        pieces.append(Piece.of(rest._replace(methods=rest.methods | to_bits(ran)), lams))
    for piece in pieces:
        solution.coef[:, piece.lams] = 0
    return assemble(problem, settings.n_lams, [Piece.of(solution, slice(None)), *pieces])


def _unfinished(solution: Solution) -> Iterator[tuple[slice, bool]]:
    """Each lambda with an estimate to go on from, and each run of lambdas without one."""
    unfinished = (solution.status == Status.UNFINISHED).any(axis=0)
    estimated = solution.coef.any(axis=(2, 3)).all(axis=0) & np.isfinite(solution.coef).all()
    for (is_left, has_estimate), run in itertools.groupby(
        range(len(unfinished)), lambda lam: (unfinished[lam], estimated[lam])
    ):
        lams = list(run)
        if is_left and has_estimate:
            yield from ((slice(lam, lam + 1), True) for lam in lams)
        elif is_left:
            yield slice(lams[0], lams[-1] + 1), False


def _look_again(problem: Problem, penalty: Penalty, solution: Solution, tol: float) -> None:
    """Mark, in place, fits that only seem optimal, as diverging and collinear ones can."""
    if problem.loss.structure.log_scale:
        lost = runs_away(problem, penalty, *solution[:2], solution.columns)
        solution.status[lost] = Status.UNBOUNDED
    elif not problem.loss.structure.has_gap:  # a user's loss says nothing of how it may level off
        coef, intercept = solution.over_all_features(problem.design.n_features)[:2]
        lost = falls_forever(problem, penalty, coef, problem.predict(coef, intercept))
        solution.status[lost[..., 0, 0]] = Status.UNBOUNDED
    recheck(problem, penalty, solution, tol)
