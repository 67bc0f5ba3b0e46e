"""Warnings about fits that did not converge."""

import inspect
import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, stop_gradient
from jaxreg.fitting.conventions import CONVENTIONS
from jaxreg.losses import Loss
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem, Status
from jaxreg.tracing import is_concrete, is_traced
from jaxreg.tracing.batches import largest_in_batch


class ConvergenceWarning(UserWarning):
    """A fit stopped short of its tolerance, so its `converged` is false.

    Examples:
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore", category=jaxreg.ConvergenceWarning):
        ...     fit = jaxreg.fit([[0], [1]], [0, 1], jaxreg.ridge(0.0), loss="logistic")
        >>> bool(fit.converged)  # the classes are separable
        False
    """


def warn(message: str, category: type[Warning]) -> None:
    """Warn from the user's line, however deep in this package the call is."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("jaxreg."):
        frame, level = frame.f_back, level + 1
    preferred = (each for each in CONVENTIONS.get().warnings if category in each.__bases__)
    warnings.warn(message, next(preferred, category), stacklevel=level)


def warn_if_unconverged(
    status: Array,
    gap: Array,
    n_iter: Array,
    limits: tuple[float, int],
    loss: Loss | None,
    doubts: Callable[[], str],
) -> None:
    """Name the cause. Under vmap one warning covers the batch; under jit nothing is known yet."""
    reports = stop_gradient((status, gap, n_iter))
    if is_traced(status):
        reports = jax.tree.map(lambda each: largest_in_batch(jnp.nan_to_num(each)), reports)
        if not is_concrete(reports):
            return
    status = np.asarray(reports[0])
    if not status.any():
        return
    doubt, (tol, max_iter) = doubts(), limits
    failed, advice = status != Status.CONVERGED, ""
    if status.max() == Status.INVALID:
        cause = "the input holds NaN, an infinite value, or a negative weight or lam"
    elif status.max() == Status.UNBOUNDED:
        why = why_unbounded(loss)
        cause = f"{why}, so unpenalized coefficients grow without bound; penalize them"
    elif status.max() == Status.COLLINEAR:
        cause = (
            "some columns are so nearly collinear that rounding hides the best fit; penalize them "
            "more or, if they are powers of one variable, centre it first"
        )
    elif status.max() == Status.IMPRECISE:
        cause = (
            "the columns are too correlated for FISTA to be sure of a float32 fit; use "
            "solver=jaxreg.solvers.SemismoothNewton()"
        )
    elif np.max(reports[2]) >= max_iter:
        cause, advice = (
            f"max_iter={max_iter} was reached before tol={tol:g}",
            doubt,
        )
    else:
        cause, advice = f"progress stalled before tol={tol:g}", doubt
        cause += ", which rounding may put out of reach" * (not doubt)
    worst = np.nan if is_traced(reports[1]) else np.fmax.reduce(np.asarray(reports[1])[failed])
    share = "The fit" if failed.size == 1 else f"{failed.sum()} of {failed.size} fits"
    detail = f" (relative duality gap up to {worst:.1e})" if worst > tol else ""
    warn(f"{share} did not converge: {cause}{detail}. {advice}".strip(), ConvergenceWarning)


def why_unbounded(loss: Loss | None) -> str:
    return (loss or Loss).structure.why_unbounded


def doubts_about(problem: Problem, penalty: Penalty) -> str:
    """Why a fit may have stalled: a user's functions, which are taken on trust, or its scales."""
    doubts, loss, curvature = [], problem.loss, problem.curvature
    coupled = penalty.structure.coupling != "entry" and not is_traced(curvature)
    if coupled and curvature.max() > 1e6 * curvature.min():
        doubts.append("The penalty couples columns of very different scales: try standardize=True.")
    if not loss.structure.portable:
        doubts.append("A custom loss must be smooth and convex: one with a kink cannot be solved.")
    if not penalty.structure.has_prox:
        doubts.append("A custom penalty without a prox must be smooth: give one for a kink.")
    elif not penalty.structure.portable:
        doubts.append("Check that the custom penalty's prox is that of its value.")
    return " ".join(doubts)
