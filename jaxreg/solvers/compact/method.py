"""Rounds of FISTA, Newton steps and the certificate, over a few lambdas at a time.

FISTA alone finishes an easy problem in less time than one factorization takes. On a hard one it
finds most of the support, from which Newton needs few steps. Should those fail, FISTA goes on.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, lane_max, lane_sum, ratio
from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Problem, Status, composite, dense
from jaxreg.solvers.compact.cholesky import solve_ridge
from jaxreg.solvers.compact.semismooth import Lagrangian
from jaxreg.solvers.first_order.objective import Objective
from jaxreg.solvers.first_order.proximal_gradient import CHECK_EVERY, Composite, State, where
from jaxreg.solvers.solution import Solution, to_bits

_MAX_ROUNDS = 12
_POWERS = 10


class _Fits(NamedTuple):
    x: Array
    gap: Array
    status: Array
    n_iter: Array
    n_newton: Array


@dataclasses.dataclass(frozen=True)
class Compact:
    """Equal for requests that can share one compiled program."""

    name: str  # "Cholesky", "FISTA" or "ISTA"
    first_steps: int  # before the first certificate; each later round may take four times as many
    glides: bool  # with a step that the Gram matrices show to be safe, instead of backtracking
    finishes: bool  # with Newton steps
    tol: float
    aim: float  # for the residual
    max_iter: int
    folds: tuple[int, int, int]
    free: tuple[int, ...]
    n_lams: int
    width: int  # lambdas at a time; each run starts from the last fit of the one before

    def __call__(
        self, problem: Problem, penalty: Penalty, start: Solution | None, positions: Array
    ) -> tuple[Array, ...]:
        problem = dense.densified(problem).select(slice(*self.folds))
        valid = problem.is_valid() & penalty.is_valid()
        penalty = lanes.select(penalty, slice(*self.folds))
        origin = composite.join(*(start or problem.null_fit())[:2])

        def of_run(origin: Array, lams: Array) -> tuple[Array, _Fits]:
            own = problem.at(lams), lanes.select(penalty, lams=lams)
            x = jnp.broadcast_to(origin, (len(origin), self.width, *origin.shape[2:]))
            fits = self._solve(*own, x, self.max_iter * valid.astype(jnp.int32))
            return fits.x[:, -1:], fits

        n_runs = -(-self.n_lams // self.width)
        if n_runs == 1:
            fits = of_run(origin, slice(None))[1]
        else:
            runs = np.minimum(np.arange(n_runs * self.width), self.n_lams - 1).reshape(n_runs, -1)
            stacked = jax.lax.scan(of_run, origin, runs)[1]
            fits = _Fits._make(
                jax.lax.collapse(a.swapaxes(0, 1), 1, 3)[:, : self.n_lams] for a in stacked
            )
        gap, status, n_iter, n_newton = (field[..., 0, 0] for field in fits[1:])
        methods = to_bits([self.name]) + to_bits(["SemismoothNewton"]) * (n_newton > 0)
        coef, intercept = composite.part(jnp.where(valid, fits.x, jnp.nan))
        return coef, intercept, gap, jnp.where(valid, status, Status.INVALID), n_iter, methods

    def _solve(self, problem: Problem, penalty: Penalty, x: Array, max_iter: Array) -> _Fits:
        zero = jnp.zeros((*x.shape[:2], 1, 1), jnp.int32)
        if self.name == "Cholesky":
            x, gap, status = (a + zero for a in solve_ridge(problem, penalty, self.tol))
            return _Fits(x, gap, status, zero, zero)
        objective = Objective(problem, penalty, np.array(self.free, int), self.name == "FISTA")
        unit = jnp.sqrt(objective.iteration.objective.metric / (2 * problem.null_objective))
        step = _usual_step(objective.iteration.objective, x) if self.glides else 1.0
        begun = objective.iteration.begin(x, step)

        def one_round(carry: tuple[Array, State, _Fits, Array]) -> tuple[Array, ...]:
            count, state, last, going = carry
            stop = jnp.minimum(4.0 * last.n_iter + self.first_steps, max_iter) * going
            aim = self.aim / 30.0**count
            state, n_iter, moving = self._descend(objective, state, unit / aim, last.n_iter, stop)
            if self.glides:  # the power method is rarely wrong by enough for this to matter
                sound = lane_max(abs(state.x - state.previous_x) * unit) < 1e3
                state = where(sound, state, begun)._replace(step=begun.step / 3)
            n_newton, settled = last.n_newton, count > 1
            if self.finishes:
                steps = (max_iter - n_iter) * (going & (moving | (count > 0)))
                state, taken, reached = self._finish(objective, state, aim, steps)
                n_iter, n_newton, settled = n_iter + taken, n_newton + taken, settled | reached
            x, (gap, residual, status) = objective.judge(state, self.tol)
            done = (
                (status == Status.CONVERGED)
                & (settled | (residual <= 10 * self.aim))
                & (self.tol > 0)
            )
            done |= (status == Status.UNBOUNDED) | jnp.isnan(residual) | (n_iter >= max_iter)
            fits = where(going, _Fits(x, gap, status, n_iter, n_newton), last)
            return count + 1, state, fits, going & ~done & (count < _MAX_ROUNDS)

        first = _Fits(x, zero + jnp.nan, zero + Status.UNFINISHED, zero, zero)
        start = (0, begun, first, zero < max_iter)
        return jax.lax.while_loop(lambda carry: carry[-1].any(), one_round, start)[2]

    def _finish(
        self, objective: Objective, state: State, aim: Array, steps: Array
    ) -> tuple[State, Array, Array]:
        """The state after Newton's steps, their number, and whether they reached their goal."""
        smooth = objective.iteration.objective
        end = Lagrangian(objective.problem, objective.penalty, smooth).minimize(
            state, aim / 100, steps
        )
        copies, x = end.at_x.copies, end.at_x.copies[-1]
        moved = objective.iteration.begin(x, state.step)._replace(duals=state.duals)
        if state.kept is not None:
            residual = abs(end.at_x.gradient) + abs(copies - x).max(axis=0) * smooth.metric
            moved = moved._replace(kept=(copies != 0).all(axis=0), residual=residual)
        moved = moved._replace(previous_x=x - end.move)
        return where(end.error < 1e-5, moved, state), end.n_steps, end.error < 1e3 * aim

    def _descend(
        self, objective: Objective, state: State, unit: Array, n_iter: Array, stop: Array
    ) -> tuple[State, Array, Array]:
        """Iterate until `stop`, or until moves times `unit` are under 1. Say where they are not."""
        iteration = objective.iteration

        def burst(carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
            state, n_iter, moving = carry
            steps = jnp.clip(stop - n_iter, 0, CHECK_EVERY).astype(n_iter.dtype) * moving

            def step(i: Array, state: State) -> State:
                return (
                    iteration.glide(state) if self.glides else iteration.advance(state, i < steps)
                )

            state = jax.lax.fori_loop(0, CHECK_EVERY, step, state)
            move = lane_max(abs(state.x - state.previous_x) * unit) / state.step
            return state, n_iter + steps, ~(move < 1)

        start = (state, n_iter, stop > 0)
        return jax.lax.while_loop(lambda carry: (carry[2] & (carry[1] < stop)).any(), burst, start)


def _usual_step(objective: Composite, like: Array) -> Array:
    """A little under one over a quadratic's largest eigenvalue, by the power method."""
    at_zero, root = objective.gradient(0 * like), jnp.sqrt(objective.metric)

    def multiply(_: Array, v: Array) -> Array:
        return (objective.gradient(ratio(v, jnp.sqrt(lane_sum(v * v))) / root) - at_zero) / root

    start = 0 * like + 0.5 + np.sin(np.arange(like.shape[-1]) ** 2.0)
    v = jax.lax.fori_loop(0, _POWERS, multiply, start)
    return 0.9 / jnp.maximum(jnp.sqrt(lane_sum(v * v)), 0.9)
