"""The inverse and the loop that run splitting (solvers/splitting.py) in compiled code.

On correlated columns it needs a tenth of FISTA's steps, and each is cheaper. Anderson
extrapolation saves a third of those.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxreg.backend import Array, lane_max, lane_product, lane_sum, matmul
from jaxreg.linalg.anderson import anderson_weights
from jaxreg.linalg.cholesky import solve_positive
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem, composite
from jaxreg.solvers.splitting import Splitting, relaxation
from jaxreg.tracing.batches import largest_in_batch

_BURST = 8  # steps between extrapolations
_REACH = 100  # the largest sum of Anderson's weights' sizes to trust


class _Bursts(NamedTuple):
    z: Array
    states: tuple[Array, ...]  # at the ends of the last two
    moves: tuple[Array, ...]  # over each of them
    known: Array  # how many of those count
    move: Array  # of the last step, over its aim
    taken: Array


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

        def burst(last: _Bursts) -> _Bursts:
            z, before = jax.lax.fori_loop(0, _BURST, step, (last.z, last.z))
            move = lane_max(abs(z - before) * unit)
            moves = (*last.moves, ((z - last.z) * unit).reshape(*z.shape[:2], -1))
            # Plain steps only ever shorten, so a longer one says that a leap went wrong.
            known = jnp.where(move < last.move, last.known + 1, 1)
            weights = anderson_weights(jnp.stack(moves, 2), jnp.arange(3, 0, -1) > known[..., 0])
            a, b = weights[..., None, :1], weights[..., None, 1:2]
            leapt = z + a * (last.states[0] - z) + b * (last.states[1] - z)
            following = jnp.where((move >= 1) & (abs(a) + abs(b) < _REACH), leapt, z)
            taken = last.taken + _BURST * ~(last.move < 1)
            return _Bursts(following, (last.states[1], z), moves[1:], known, move, taken)

        def is_going(last: _Bursts) -> Array:
            return largest_in_batch((~(last.move < 1) & (last.taken < steps)).any(), None)

        moved, past = x + neg_grad / self.metric, jnp.zeros((*x.shape[:2], x[0, 0].size))
        first = jnp.where(steps > 0, jnp.inf, 0)
        start = _Bursts(
            x + moved - proximal(moved), (x, x), (past, past), 0 * steps, first, 0 * steps
        )
        end = jax.lax.while_loop(is_going, burst, start)
        return proximal(end.z), jnp.minimum(end.taken, steps), ~(end.move < 1)


def share_for(hessians: Array, diagonal: Array) -> Array:
    """R should match the curvature on the support, which correlation lowers (the batches suite)."""
    overlap = lane_sum(lane_product(hessians**2, 1 / diagonal) / diagonal) / diagonal.shape[-1]
    return 0.8 * jnp.maximum(overlap, 1) ** -0.6


def inverse_of(matrices: Array) -> Array:
    return solve_positive(matrices, jnp.eye(matrices.shape[-1]) + 0 * matrices)[0]
