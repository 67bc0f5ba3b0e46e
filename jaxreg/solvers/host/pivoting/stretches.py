"""Holding pivoted fits to the certificate, and handing any that fail to the general rounds."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Status, certify, free_features
from jaxreg.problem.quadratic import quadratic_evaluation
from jaxreg.solvers.host.block import Block, Finished
from jaxreg.solvers.host.effort import polished
from jaxreg.solvers.host.linalg import widened
from jaxreg.solvers.host.models import LeastSquares
from jaxreg.solvers.host.working_set import WorkingSet
from jaxreg.solvers.solution import Settings

_CHECKED_ENTRIES = 2**14  # below this, a certificate's cost is all in its calls


class Stretch(NamedTuple):
    """Fits at consecutive lambdas, where no feature left out is pulled past its threshold."""

    features: np.ndarray  # (folds, m), in any order
    coef: np.ndarray  # (folds, lambdas, m)
    pull: np.ndarray  # the negative loss gradient, computed afresh from `coef`
    n_iter: int


def certified(
    model: LeastSquares, penalty: Penalty, stretches: Iterable[Stretch], settings: Settings
) -> Iterator[tuple[slice, Finished]]:
    folds, first = np.arange(model.problem.n_folds), 0
    # With free features, the dual point needs a projection that only the rows can give.
    has_free = len(free_features(penalty, model.problem)) > 0
    for batch in _batches(stretches):
        stops = np.cumsum([stretch.coef.shape[1] for stretch in batch]).tolist()
        own = lanes.select(penalty, lams=slice(first, first + stops[-1]))
        gap, passed = _judge(model, own, batch, settings)
        for stretch, start, stop in zip(batch, [0, *stops], stops, strict=False):
            span, part = slice(first + start, first + stop), slice(start, stop)
            intercept = model.problem.null_intercept.repeat(stop - start, axis=1)
            coef, features = stretch.coef[:, :, None], stretch.features
            if passed[:, part].all() and not has_free:
                fits = WorkingSet(features, coef, gap, intercept, gap)
                reports = gap[:, part], np.array(Status.CONVERGED), np.array(stretch.n_iter)
                yield span, Finished(folds, fits, gap, *reports)
                continue
            coef = np.take_along_axis(coef, features.argsort()[:, None, None], axis=-1)
            fits = WorkingSet(np.sort(features), coef, coef, intercept, 0 * coef[:, :1])
            block = Block(model, lanes.select(penalty, lams=span), settings)
            yield from ((span, done) for done in block.solve(fits, "exact", []))
        first += stops[-1]


def _batches(stretches: Iterable[Stretch]) -> Iterator[list[Stretch]]:
    batch: list[Stretch] = []
    for stretch in stretches:
        batch.append(stretch)
        if sum(each.coef.size for each in batch) > _CHECKED_ENTRIES:
            yield batch
            batch = []
    if batch:
        yield batch


def _judge(
    model: LeastSquares, penalty: Penalty, batch: list[Stretch], settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """Each lane's gap, and whether it passes. Lanes are padded with features at rest."""
    m = batch[-1].features.shape[1]
    per_lane = [(s.features[:, None].repeat(s.coef.shape[1], 1), s.coef, s.pull) for s in batch]
    features, coef, pull = (
        np.concatenate([widened(part, m) for part in field], axis=1)[:, :, None]
        for field in zip(*per_lane, strict=True)
    )
    null, p = model.problem.null_objective, model.problem.design.n_features
    index = features + p * np.arange(len(null))[:, None, None, None]
    evaluation = quadratic_evaluation(coef, model.null_pull.take(index), pull, null)
    gap, residual, status = certify(
        penalty.take(features), coef, evaluation, model.curvature.take(index), null, settings.tol
    )
    return gap[..., 0, 0], ((status == Status.CONVERGED) & polished(residual, settings))[..., 0, 0]
