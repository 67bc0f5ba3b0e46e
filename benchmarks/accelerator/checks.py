"""Whether the accelerator's answers are right, on a small problem."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxreg
from benchmarks.accelerator.device import batched_plan, put
from benchmarks.accelerator.report import DTYPES, Check
from benchmarks.accelerator.subject import choice, cross_validation, validation_score
from benchmarks.accelerator.workloads import Workload

_STEP = 1e-5  # relative, for central differences


def answers() -> Iterator[Check]:
    work = _small_problem()
    with jax.default_device(jax.devices("cpu")[0]):
        reference = cross_validation(work, work.X, work.y)()
    for dtype, limit in zip(DTYPES, (1e-3, 1e-2), strict=True):
        (X, y), _ = put(dtype, work.X, work.y)
        cv = cross_validation(work, X, y, **batched_plan())()
        yield Check(f"{dtype} converged", bool(cv.converged))
        yield _agree(f"{dtype} coefficients", cv.path.coef, reference.path.coef, limit)
        yield _agree(f"{dtype} curve", cv.mean, reference.mean, limit)
        # Both dtypes are held to the CPU engine's choice, and so to each other's.
        yield Check(f"{dtype} lambda", choice(work, cv) == choice(work, reference))
        results = (cv.mean, cv.scores, cv.lam_min, cv.best.coef, cv.path.coef)
        in_place = [r.dtype == dtype and getattr(r, "device", None) == X.device for r in results]
        yield Check(f"{dtype} on the device", all(in_place))


def gradient() -> Iterator[Check]:
    work = _small_problem()
    point = np.array([work.lams[0, 10], work.ratios[0]])
    arguments, _ = put("float64", point, work.X, work.y)
    derivative = jax.jit(jax.grad(partial(validation_score, folds=work.folds)))(*arguments)

    def score(params: np.ndarray) -> float:
        penalty = jaxreg.elastic_net(*params.tolist())
        return float(jaxreg.cv_score(work.X, work.y, penalty, cv=work.folds, tol=1e-12))

    with jax.default_device(jax.devices("cpu")[0]):
        rises = [score(point + step) - score(point - step) for step in np.diag(_STEP * point)]
    yield _agree("gradient", derivative, np.array(rises) / (2 * _STEP * point), 1e-3)


def _small_problem() -> Workload:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 150))
    y = X[:, :5].sum(axis=1) + rng.standard_normal(len(X))
    ratios = (0.5, 1.0)
    lams = np.geomspace(1, 1e-2, 20) / np.array(ratios)[:, None]
    return Workload("check", X, y, "squared", ratios, lams)


def _agree(name: str, value: Any, reference: Any, limit: float) -> Check:
    value, reference = np.asarray(value, float), np.asarray(reference)
    error = np.abs(value - reference).max() / np.abs(reference).max()
    return Check(name, bool(error <= limit), f"{error:.0e}")
