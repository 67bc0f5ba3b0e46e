"""jaxreg at its default settings. Each generator yields its row again as it learns more."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxreg
from benchmarks.accelerator.device import batched_plan, put, timed, warm_median
from benchmarks.accelerator.report import Row, describe_step
from benchmarks.accelerator.workloads import Source, Workload
from benchmarks.problem import Solution

ACCURACY = 1e-6  # required in float64
_WORTH_REPEATING = 5.0  # seconds; the CPU engine compiles little, so a longer call is timed once


def on_device(source: Source, dtype: str) -> Iterator[Row]:
    work = source.load()
    (X, y), transfer = put(dtype, work.X, work.y)
    call = cross_validation(work, X, y, **batched_plan())
    yield (row := Row(dtype=dtype, transfer=transfer))
    cv, row.first_call = timed(call)
    yield row
    _assess(row, work, cv)
    yield row
    row.seconds = warm_median(call)
    yield row
    if not work.uses_gram:  # which iterates on Gram matrices instead of X
        row.flops = 4 * work.X.size * float(np.sum(np.asarray(cv.n_iter))) / row.seconds
        yield row


def on_host(source: Source) -> Iterator[Row]:
    work = source.load()
    call = cross_validation(work, np.array(work.X), work.y)
    with jax.default_device(jax.devices("cpu")[0]):
        yield (row := Row())
        cv, row.first_call = timed(call)
        _assess(row, work, cv)
        yield row
        if row.first_call < _WORTH_REPEATING:
            row.seconds = warm_median(call)
            yield row


def tuning_step(source: Source, dtype: str, with_gradient: bool) -> Iterator[Row]:
    work = source.load()
    (X, y, params), transfer = put(dtype, work.X, work.y, np.r_[work.lams[0], work.ratios[0]])
    score = partial(validation_score, folds=work.folds)
    call = partial(jax.jit(jax.value_and_grad(score) if with_gradient else score), params, X, y)
    yield (row := Row(dtype=dtype, transfer=transfer))
    result, row.first_call = timed(call)
    row.note = describe_step(*jax.tree.leaves(jax.device_get(result)))
    if not np.isfinite(np.hstack(jax.tree.leaves(jax.device_get(result)))).all():
        row.error = "not finite"
    yield row
    row.seconds = warm_median(call)
    yield row


def validation_score(params: Any, X: Any, y: Any, folds: np.ndarray) -> jax.Array:
    """At `params`, which holds lam and l1_ratio."""
    penalty = jaxreg.elastic_net(params[0], params[1])
    return jaxreg.cv_score(X, y, penalty, cv=folds, **batched_plan())


def cross_validation(work: Workload, X: Any, y: Any, **options: Any) -> Callable[[], Any]:
    path, is_lasso = work.relative_lams[0], work.ratios == (1.0,)
    return partial(
        jaxreg.cross_validate,
        X,
        y,
        jaxreg.lasso if is_lasso else jaxreg.elastic_net,
        grid=None if is_lasso else {"l1_ratio": list(work.ratios)},
        cv=work.folds,
        n_lams=len(path),
        min_ratio=float(path[-1] / path[0]),
        loss=work.loss,
        **options,
    )


def choice(work: Workload, cv: Any) -> tuple[int, int]:
    """The positions of the chosen l1_ratio and lambda."""
    point = np.abs(np.array(work.ratios) - float(cv.best_params.get("l1_ratio", 1))).argmin()
    return int(point), int(np.abs(work.lams[point] - float(cv.lam_min)).argmin())


def _assess(row: Row, work: Workload, cv: Any) -> None:
    path = (np.asarray(field, float) for field in (cv.path.lams, cv.path.coef, cv.path.intercept))
    row.converged, row.choice = bool(cv.converged), choice(work, cv)
    row.gap = work.gap(row.choice[0], Solution(*path))
    if not np.allclose(np.asarray(cv.lams), work.lams, rtol=1e-3, atol=0):
        row.error = "its lambdas are not the peers'"
    elif not row.converged:
        row.error = "not converged"
    elif row.dtype == "float64" and not row.gap <= ACCURACY:
        row.error = f"gap above {ACCURACY:g}"
