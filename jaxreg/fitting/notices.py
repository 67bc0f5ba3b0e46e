"""Warnings about fits that did not converge."""

import inspect
import warnings

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, is_traced, stop_gradient
from jaxreg.losses import Loss
from jaxreg.problem import Status
from jaxreg.solvers.solution import Settings


class ConvergenceWarning(UserWarning):
    """A fit stopped short of its tolerance, so its `converged` is false."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn from the user's line, however deep in this package the call is."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("jaxreg."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@jax.custom_batching.custom_vmap
def _worst(values: Array) -> Array:
    return values


@_worst.def_vmap
def _worst_over_batch(size: int, batched: list[bool], values: Array) -> tuple[Array, bool]:
    return _worst(values.max(axis=0)), False


def warn_if_unconverged(
    status: Array, gap: Array, n_iter: Array, settings: Settings, loss: Loss | None
) -> None:
    """Name the cause. Under vmap one warning covers the batch; under jit nothing is known yet."""
    reports = stop_gradient((status, gap, n_iter))
    if is_traced(status):
        reports = _worst(jnp.stack([reports[0], jnp.nan_to_num(reports[1]), reports[2]]))
        if is_traced(reports):
            return
    status = np.asarray(reports[0])
    if not status.any():
        return
    failed = status != Status.CONVERGED
    if status.max() == Status.INVALID:
        cause = "the input holds NaN, an infinite value, or a negative weight or lam"
    elif status.max() == Status.UNBOUNDED:
        assert loss is not None
        cause = (
            f"{loss.unbounded_fit}, so unpenalized coefficients grow without bound; penalize them"
        )
    elif np.max(reports[2]) >= settings.max_iter:
        cause = f"max_iter={settings.max_iter} was reached before tol={settings.tol:g}"
    else:
        cause = f"progress stalled before tol={settings.tol:g}, which rounding may put out of reach"
    worst = np.nan if is_traced(reports[1]) else np.fmax.reduce(np.asarray(reports[1])[failed])
    share = "The fit" if failed.size == 1 else f"{failed.sum()} of {failed.size} fits"
    detail = f" (relative duality gap up to {worst:.1e})" if worst > settings.tol else ""
    warn(f"{share} did not converge: {cause}{detail}.", ConvergenceWarning)
