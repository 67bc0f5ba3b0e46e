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
    share: Array  # R over the Hessian's diagonal
    metric: Array  # R
    resolve: Callable[[Array], Array]

    @classmethod
    def of_least_squares(cls, problem: Problem, penalty: Penalty) -> Self:
        """One for each fold, which all lambdas and responses share."""
        (n, p), share = problem.design.matrix.shape, share_for(problem.grams, problem.curvature)
        metric, stride = share * composite.metric(problem, penalty)[..., :-1], relaxation(penalty)
        if p < 3 * n:
            inverse = inverse_of(problem.grams + jnp.eye(p) * metric[:, 0])
            return cls(share, metric, lambda v: lane_product(inverse, stride * metric * v))
        # By the Woodbury identity, only a matrix as small as the rows need be inverted.
        factor = (problem.design.columns() * jnp.sqrt(problem.weights))[:, 0]
        back = factor / metric[:, 0].mT
        back = matmul(back, inverse_of(matmul(factor.mT, back) + jnp.eye(n)))
        return cls(
            share, metric, lambda v: stride * (v - lane_product(back, lane_product(factor.mT, v)))
        )

    def descend(
        self,
        proximal: Callable[[Array], Array],
        stride: float,
        x: Array,
        neg_grad: Array,
        aim: Array,
        steps: Array,
    ) -> tuple[Array, Array, Array]:
        """The point after at most `steps`, how many it took, and where it is still moving.

        The quadratic has `neg_grad` at `x`. `aim` is for moves in the units of its root.
        """
        advance = Splitting(self.resolve, [proximal], self.metric, stride).iteration(x, neg_grad)
        unit = jnp.sqrt(self.metric / self.share**3) / aim

        def step(_: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
            return advance(pair[0], proximal(pair[0])), pair[0]

        def burst(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            z, taken, moving = carry
            z, before = jax.lax.fori_loop(0, CHECK_EVERY, step, (z, z))
            return z, taken + CHECK_EVERY * moving, ~(lane_max(abs(z - before) * unit) < 1)

        def is_going(carry: tuple[Array, Array, Array]) -> Array:
            return (carry[2] & (carry[1] < steps)).any()

        moved = x + neg_grad / self.metric
        start = (x + moved - proximal(moved), 0 * steps, steps > 0)
        z, taken, moving = jax.lax.while_loop(is_going, burst, start)
        return proximal(z), jnp.minimum(taken, steps), moving


def share_for(hessians: Array, diagonal: Array) -> Array:
    """R should match the curvature on the support, which correlation lowers (the batches suite)."""
    overlap = lane_sum(lane_product(hessians**2, 1 / diagonal) / diagonal) / diagonal.shape[-1]
    return 0.8 * jnp.maximum(overlap, 1) ** -0.6


def inverse_of(matrices: Array) -> Array:
    return solve_positive(matrices, jnp.eye(matrices.shape[-1]) + 0 * matrices)[0]
