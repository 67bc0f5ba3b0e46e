"""The least-squares lasso and elastic net by block principal pivoting (Kim and Park, 2010).

On a given support with given signs, the optimality conditions are a linear system. Pivoting
guesses the support and mends the guess. With few features, every fold and lambda is one batch, and
LARS or splitting makes the guesses. With many, a homotopy follows the path a few lambdas at a time.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from jaxreg.linalg.stacks import widened
from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Problem, Status, certify, free_features
from jaxreg.problem.certificate import gram_evaluation
from jaxreg.solvers.base import Settings, Solver, certified
from jaxreg.solvers.lasso_path.homotopy import Homotopy, Segment
from jaxreg.solvers.lasso_path.lars import lars
from jaxreg.solvers.lasso_path.levels import Rates, net_rates
from jaxreg.solvers.quadratic.cycles import Cycles
from jaxreg.solvers.quadratic.hessians import Gram
from jaxreg.solvers.quadratic.pivoting import HUGE, LIGHT_DAMPING, Net, pivot
from jaxreg.solvers.quadratic.tableau import Tableau
from jaxreg.solvers.solution import Piece, Solution, assemble

_CHECKED_ENTRIES = 2**14  # below this, a certificate's cost is all in its calls
_LASSO_FEATURES, _NET_FEATURES = 160, 64  # the most for one batch
_METRIC = 0.2  # of the splitting that guesses a net's supports, as a share of the Gram's diagonal


class BlockPivoting(Solver):
    """For one least-squares response under a lasso or an elastic net.

    It stops where the support grows far wider than the rows, and leaves the rest unconverged.

    Examples:
        >>> solver = jaxreg.solvers.BlockPivoting()
        >>> jaxreg.path([[0], [1], [2]], [0, 1, 3], jaxreg.lasso, solver=solver).solver
        ('BlockPivoting', 'LARS')
    """

    in_blocks = True

    def supports(self, problem: Problem, penalty: Penalty) -> bool:
        least_squares = problem.loss.structure.quadratic and problem.n_outputs == 1
        return least_squares and net_rates(penalty, problem.n_folds) is not None

    def solve(
        self, problem: Problem, penalty: Penalty, init: Solution | None, settings: Settings
    ) -> Solution:
        return assemble(problem, settings.n_lams, _pieces(problem, penalty, init, settings))


def _pieces(
    problem: Problem, penalty: Penalty, init: Solution | None, settings: Settings
) -> list[Piece]:
    rates, curvature = net_rates(penalty, problem.n_folds, settings.n_lams), problem.curvature
    assert rates is not None
    start = None if init is None else init.over_all_features(curvature.shape[-1]).coef[:, 0, 0]
    if segment := _in_one_batch(problem, curvature, penalty, rates, start, settings):
        return list(_certified(problem, curvature, penalty, [segment], settings))
    homotopy = Homotopy(problem, curvature, rates, settings.aim)
    pieces = list(_certified(problem, curvature, penalty, homotopy.follow(start), settings))
    if not homotopy.needs_fewer_folds:
        return pieces
    del homotopy  # its tables have filled the room
    first = pieces[-1].lams.stop if pieces else 0
    init = assemble(problem, first, pieces).select(lams=slice(-1, None)) if first else init
    rest = settings._replace(positions=settings.positions[first:])
    for folds in np.array_split(np.arange(problem.n_folds), 2):
        own = problem.select(folds), lanes.select(penalty, folds, slice(first, None))
        for piece in _pieces(*own, init and init.select(folds), rest):
            lams = slice(first + piece.lams.start, first + piece.lams.stop)
            pieces.append(piece._replace(folds=folds[piece.folds], lams=lams))
    return pieces


def _in_one_batch(
    problem: Problem,
    curvature: np.ndarray,
    penalty: Penalty,
    rates: Rates,
    start: np.ndarray | None,
    settings: Settings,
) -> Segment | None:
    """All the fits, or None if there are too many features or pivoting does not settle."""
    p, ridged = problem.design.n_features, bool(rates.ridge.any())
    if problem.grams is None or p > (_NET_FEATURES if ridged else _LASSO_FEATURES):
        return None
    unit = curvature[:, 0] ** -0.5
    gram, linear = problem.grams * unit * unit.mT, problem.correlation[:, 0] * unit
    weights = np.minimum(rates.weights[:, None] * unit, HUGE)
    thresholds, null = rates.levels[:, None] * weights, problem.null_objective[:, 0]
    net = Net(thresholds, rates.ridge * unit**2, null, settings.aim, LIGHT_DAMPING)
    n_lams, is_warm = len(rates.levels), start is not None and len(rates.levels) == 1
    by_lars = not (ridged or is_warm) and (n_lams > 1 or p > _NET_FEATURES)  # one fit needs no path
    try:
        if by_lars:
            settings.ran.add("LARS")
            coef = lars(gram, linear, rates.levels, weights[:, 0])
        elif is_warm:
            coef = np.asarray(start)[:, None] / unit
        else:
            settings.ran.add("DouglasRachford")
            splitting = Cycles(Gram(problem.grams), penalty, _METRIC * curvature, 0, single=False)
            coef = splitting.guess(problem.correlation.repeat(n_lams, axis=1))[:, :, 0] / unit
        neg_grad = linear - coef @ gram
        result = pivot(Tableau(gram, p, single=False), net, coef, neg_grad, fresh=not by_lars)
    except np.linalg.LinAlgError:
        return None
    if not result.settled:
        return None
    neg_grad = linear - result.coef @ gram if result.n_iter else neg_grad
    features = np.arange(p)[None].repeat(len(gram), axis=0)
    return Segment(features, result.coef * unit, neg_grad / unit, result.n_iter + 1)


def _certified(
    problem: Problem,
    curvature: np.ndarray,
    penalty: Penalty,
    segments: Iterable[Segment],
    settings: Settings,
) -> Iterator[Piece]:
    folds, first = np.arange(problem.n_folds), 0
    has_free = len(free_features(penalty, problem)) > 0
    for batch in _batches(segments):
        stops = np.cumsum([segment.coef.shape[1] for segment in batch]).tolist()
        own = lanes.select(penalty, lams=slice(first, first + stops[-1]))
        judge = _judge_by_rows if has_free else _judge
        gap, status = judge(problem, curvature, own, batch, settings)
        for segment, start, stop in zip(batch, [0, *stops], stops, strict=False):
            reports = gap[:, start:stop], status[:, start:stop], segment.n_iter
            solution = Solution(segment.coef[:, :, None], None, *reports)
            yield Piece(folds, slice(first + start, first + stop), segment.features, solution)
        settings.progress(gap.size)
        first += stops[-1]


def _batches(segments: Iterable[Segment]) -> Iterator[list[Segment]]:
    batch: list[Segment] = []
    for segment in segments:
        batch.append(segment)
        if sum(each.coef.size for each in batch) > _CHECKED_ENTRIES:
            yield batch
            batch = []
    if batch:
        yield batch


def _judge(
    problem: Problem,
    curvature: np.ndarray,
    penalty: Penalty,
    batch: list[Segment],
    settings: Settings,
) -> tuple[np.ndarray, np.ndarray]:
    """Each lane's gap and status. Features outside a segment are under their thresholds."""
    m = batch[-1].features.shape[1]
    per_lane = [(s.features[:, None].repeat(s.coef.shape[1], 1), s.coef, s.neg_grad) for s in batch]
    features, coef, neg_grad = (
        np.concatenate([widened(part, m) for part in field], axis=1)[:, :, None]
        for field in zip(*per_lane, strict=True)
    )
    null, p = problem.null_objective, problem.design.n_features
    index = features + p * np.arange(len(null))[:, None, None, None]
    evaluation = gram_evaluation(coef, problem.correlation.take(index), neg_grad, null)
    gap, residual, status = certify(
        penalty.take(features), coef, evaluation, curvature.take(index), null, settings.tol
    )
    status[~settings.is_polished(residual)] = Status.UNFINISHED
    return gap[..., 0, 0], status[..., 0, 0]


def _judge_by_rows(
    problem: Problem,
    curvature: np.ndarray,
    penalty: Penalty,
    batch: list[Segment],
    settings: Settings,
) -> tuple[np.ndarray, np.ndarray]:
    """With unpenalized features, the dual point needs a projection that only the rows can give."""
    folds = np.arange(problem.n_folds)[:, None]
    coefs = [np.zeros((*each.coef.shape[:2], 1, curvature.shape[-1])) for each in batch]
    for coef, segment in zip(coefs, batch, strict=True):
        coef[folds, :, 0, segment.features] = segment.coef.mT
    coef = np.concatenate(coefs, axis=1)
    return certified(problem, penalty, coef, problem.null_intercept, settings)[2:4]
