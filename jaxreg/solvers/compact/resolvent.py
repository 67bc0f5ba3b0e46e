"""The inverse and the loop that run splitting (solvers/splitting.py) in compiled code.

On correlated columns it needs a tenth of FISTA's steps, and each is cheaper.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxreg.backend import Array, lane_max, lane_sum
from jaxreg.linalg.cholesky import solve_positive
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem, composite
from jaxreg.problem.problem import gram_product
from jaxreg.solvers.first_order.proximal_gradient import CHECK_EVERY
from jaxreg.solvers.splitting import Splitting, relaxation


class Resolvent(NamedTuple):
    share: Array  # R over the usual metric
    metric: Array  # R
    inverse: Array

    @classmethod
    def of(cls, problem: Problem, penalty: Penalty) -> Self:
        """R should match the curvature on the support, which correlation lowers."""
        usual = composite.metric(problem, penalty)[..., :-1]
        identity = jnp.eye(problem.design.n_features)
        unit = 1 / problem.curvature
        overlap = lane_sum(problem.grams[:, None] ** 2 * unit * unit.mT) / len(identity)
        share = 0.6 / jnp.sqrt(jnp.maximum(overlap, 1))
        system = problem.grams + identity * (share * usual)[:, 0]
        inverse = solve_positive(system, identity + 0 * system)[0]
        return cls(share, share * usual, inverse)

    def descend(
        self, problem: Problem, penalty: Penalty, x: Array, aim: Array, steps: Array
    ) -> tuple[Array, Array, Array]:
        """The point after at most `steps`, how many it took, and where it is still moving."""
        weights, (coef, intercept) = relaxation(penalty) * self.metric, composite.part(x)
        splitting = Splitting(
            lambda v: gram_product(self.inverse, weights * v), penalty, self.metric
        )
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
