"""Ridge by one Cholesky factorization of ``G + diag(rates)``, and by an SVD where that fails."""

import jax.numpy as jnp

from jaxreg.backend import Array, only_where
from jaxreg.linalg.cholesky import SMALLEST_PIVOT, solve_positive
from jaxreg.linalg.svd import shortest_fit
from jaxreg.penalties import Penalty
from jaxreg.penalties.sum import coordinatewise_part
from jaxreg.problem import Problem, Status, certify, composite, evaluate_at


def solve_ridge(problem: Problem, penalty: Penalty, tol: float) -> tuple[Array, Array, Array]:
    """The fits with their intercepts, their gaps and their statuses."""
    form, p = coordinatewise_part(penalty), problem.design.n_features
    kept = jnp.isfinite(form.l1 + form.l2) & (problem.design.gain > 0)  # axis 2 is of systems
    rates, identity = jnp.where(kept, form.l2, 1)[..., None], jnp.eye(p)
    mask = kept[..., None, :]
    system = problem.grams[:, None, None] * mask * mask.mT + rates * identity

    def by_system(array: Array) -> Array:
        return array.reshape(*array.shape[:2], system.shape[2], -1, array.shape[-1])

    coef, pivots = solve_positive(system, (by_system(problem.correlation) * mask).mT)
    sound = pivots > SMALLEST_PIVOT * system.diagonal(axis1=-2, axis2=-1)
    lost = ~sound.all(axis=(-2, -1))[..., None, None]

    def from_rows() -> Array:
        root = jnp.sqrt(problem.weights)
        columns = (problem.design.columns() * root)[:, :, None] * mask.mT
        columns = jnp.concatenate([columns, jnp.sqrt(rates) * identity], axis=-1)
        target = by_system(root * (problem.y - problem.null_intercept))
        return shortest_fit(columns, jnp.pad(target, ((0, 0),) * 4 + ((0, p),))) * mask

    coef = only_where(lost[..., None] & problem.is_valid(), from_rows, coef.mT)
    coef = coef.reshape(*coef.shape[:2], -1, p)
    evaluation = evaluate_at(problem, coef, problem.null_intercept, ())
    scales = problem.curvature, problem.null_objective
    gap, _, status = certify(penalty, coef, evaluation, *scales, tol)
    # The Gram matrix that could not solve such a fit cannot judge it either.
    exact = lost & jnp.isfinite(coef).all(axis=(-2, -1), keepdims=True) & (status != 0)
    x = composite.join(coef, problem.null_intercept)
    return x, jnp.where(exact, jnp.nan, gap), jnp.where(exact, Status.CONVERGED, status)
