"""The inverse and the loop that run splitting (solvers/splitting.py) in compiled code.

On correlated columns it needs a tenth of FISTA's steps, and each is cheaper.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxreg.backend import Array, lane_max, lane_product, lane_sum, matmul
from jaxreg.linalg.cholesky import solve_positive
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem, composite
from jaxreg.solvers.first_order.proximal_gradient import CHECK_EVERY
from jaxreg.solvers.splitting import Splitting, relaxation


class Resolvent(NamedTuple):
    share: Array  # R over the usual metric
    metric: Array  # R
    resolve: Callable[[Array], Array]

    @classmethod
    def of(cls, problem: Problem, penalty: Penalty) -> Self:
        """R should match the curvature on the support, which correlation lowers."""
        (n, p), unit = problem.design.matrix.shape, 1 / problem.curvature
        overlap = lane_sum(lane_product(problem.grams**2, unit) * unit) / p
        share = 0.8 * jnp.maximum(overlap, 1) ** -0.6  # (the batches suite)
        metric, stride = share * composite.metric(problem, penalty)[..., :-1], relaxation(penalty)
        if p < 3 * n:
            inverse = _inverse(problem.grams + jnp.eye(p) * metric[:, 0])
            return cls(share, metric, lambda v: lane_product(inverse, stride * metric * v))
        # By the Woodbury identity, only a matrix as small as the rows need be inverted.
        factor = (problem.design.columns() * jnp.sqrt(problem.weights))[:, 0]
        back = factor / metric[:, 0].mT
        back = matmul(back, _inverse(matmul(factor.mT, back) + jnp.eye(n)))
        return cls(
            share, metric, lambda v: stride * (v - lane_product(back, lane_product(factor.mT, v)))
        )

    def descend(
        self, problem: Problem, penalty: Penalty, x: Array, aim: Array, steps: Array
    ) -> tuple[Array, Array, Array]:
        """The point after at most `steps`, how many it took, and where it is still moving."""
        coef, intercept = composite.part(x)
        splitting = Splitting(self.resolve, penalty, self.metric)
        proximal, advance = splitting.proximal, splitting.iteration(0.0, problem.correlation)
        unit = jnp.sqrt(self.metric / (2 * problem.null_objective * self.share**3)) / aim

        def step(_: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
            return advance(pair[0], proximal(pair[0])), pair[0]

        def burst(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            z, taken, moving = carry
            z, before = jax.lax.fori_loop(0, CHECK_EVERY, step, (z, z))
            return z, taken + CHECK_EVERY * moving, ~(lane_max(abs(z - before) * unit) < 1)

        def is_going(carry: tuple[Array, Array, Array]) -> Array:
            return (carry[2] & (carry[1] < steps)).any()

        moved = coef + problem.gram_neg_grad(coef) / self.metric
        start = (coef + moved - proximal(moved), 0 * steps, steps > 0)
        z, taken, moving = jax.lax.while_loop(is_going, burst, start)
        return composite.join(proximal(z), intercept), jnp.minimum(taken, steps), moving


def _inverse(matrices: Array) -> Array:
    return solve_positive(matrices, jnp.eye(matrices.shape[-1]) + 0 * matrices)[0]
