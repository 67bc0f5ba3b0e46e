"""A criterion's gradient in a separable penalty's numbers, by the implicit rule run backward.

Differentiating a whole fit with JAX compiles anew for every size of X. Here JAX sees only the prox,
entry by entry in a padded list, and the rest stays in NumPy.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array
from jaxreg.derivatives.on_host import FixedPoint
from jaxreg.penalties import Penalty
from jaxreg.penalties.jacobian import Colouring, ProxJacobian
from jaxreg.problem import Problem, composite
from jaxreg.solvers.solution import Solution


class Partials(NamedTuple):
    """A criterion's derivatives in each of its arguments, with the others held still."""

    coef: np.ndarray
    intercept: np.ndarray
    penalty: Penalty | None = None  # each leaf shaped like `coef`


def padded_size(size: int, smallest: int, factor: int) -> int:
    """The first of ``smallest * factor**k`` to hold `size`, so that few shapes compile."""
    while smallest < size:
        smallest *= factor
    return smallest


def penalty_gradient(
    problem: Problem, penalty: Penalty, solution: Solution, partials: Partials
) -> list[np.ndarray]:
    """The total derivative in each leaf of `penalty`."""
    coef, fixed = solution.coef, FixedPoint(problem, penalty, *solution[:2])
    size = padded_size(coef.size, 4096, 4)
    entries = jax.tree.map(
        lambda a: np.resize(np.broadcast_to(a, coef.shape), (1, 1, 1, size)),
        (penalty, fixed.point, fixed.step),
    )
    in_penalty, in_point = jax.tree.map(
        lambda a: np.asarray(a).ravel()[: coef.size].reshape(coef.shape), _prox_slopes(*entries)
    )

    jacobian = ProxJacobian(in_point[None], *Colouring.of(penalty, coef.shape, True))
    inverse = fixed.linearize(jacobian, solution.converged)
    adjoint = inverse.transposed(composite.join(partials.coef, partials.intercept))

    totals = jax.tree.map(lambda slopes: adjoint * slopes, in_penalty)
    if partials.penalty is not None:
        totals = jax.tree.map(np.add, totals, partials.penalty)
    return [
        total.sum(axis=tuple(np.flatnonzero(np.equal(leaf.shape, 1))), keepdims=True)
        for leaf, total in zip(jax.tree.leaves(penalty), jax.tree.leaves(totals), strict=True)
    ]


@jax.jit
def _prox_slopes(penalty: Penalty, point: Array, step: Array) -> tuple[Penalty, Array]:
    return jax.grad(lambda own, v: jnp.sum(own.proximal_map(step)(v)), (0, 1))(penalty, point)
