"""Rounds of FISTA, Newton steps and the certificate, over a few lambdas at a time.

FISTA alone finishes an easy problem in less time than one factorization takes. On a hard one it
finds most of the support, from which Newton needs few steps. Should those fail, FISTA goes on.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, lane_max, lane_sum, ratio
from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Problem, Status, composite, dense
from jaxreg.solvers.collinear import is_doubtful
from jaxreg.solvers.compact.cholesky import solve_ridge
from jaxreg.solvers.compact.semismooth import Lagrangian, Progress
from jaxreg.solvers.first_order.objective import Objective
from jaxreg.solvers.first_order.proximal_gradient import CHECK_EVERY, Composite, State, where
from jaxreg.solvers.solution import Solution, to_bits

_MAX_ROUNDS = 15
_POWERS = 10


class Limits(NamedTuple):
    tol: Array
    aim: Array  # for the residual
    max_iter: Array


class _Fits(NamedTuple):
    x: Array
    gap: Array
    status: Array
    n_iter: Array
    n_newton: Array


class _Round(NamedTuple):
    number: Array
    state: State
    fits: _Fits
    residual: Array
    aim: Array  # for FISTA's moves; it falls if they were small and the residual was not
    going: Array


@dataclasses.dataclass(frozen=True)
class Compact:
    """Equal for requests that can share one compiled program."""

    name: str  # "Cholesky", "FISTA" or "ISTA"
    first_steps: int  # before the first certificate; each later round may take four times as many
    glides: bool  # with one step size that suits the Gram matrices, instead of backtracking
    newton_after: int | None  # iterations
    folds: tuple[int, int, int]
    free: tuple[int, ...]
    n_lams: int
    width: int  # lambdas at a time; each run starts from the last fit of the one before

    def __call__(
        self, problem: Problem, penalty: Penalty, start: Solution | None, _: Array, limits: Limits
    ) -> tuple[Array, ...]:
        problem = dense.densified(problem).select(slice(*self.folds))
        valid = problem.is_valid() & penalty.is_valid()
        limits = limits._replace(max_iter=limits.max_iter * valid)
        penalty = lanes.select(penalty, slice(*self.folds))
        origin = composite.join(*(start or problem.null_fit())[:2])

        def of_run(origin: Array, lams: Array) -> tuple[Array, _Fits]:
            x = jnp.broadcast_to(origin, (len(origin), self.width, *origin.shape[2:]))
            fits = self._solve(problem.at(lams), lanes.select(penalty, lams=lams), x, limits)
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

    def _solve(self, problem: Problem, penalty: Penalty, x: Array, limits: Limits) -> _Fits:
        zero = jnp.zeros((*x.shape[:2], 1, 1), jnp.int32)
        if self.name == "Cholesky":
            x, gap, status = (a + zero for a in solve_ridge(problem, penalty, limits.tol))
            return _Fits(x, gap, status, zero, zero)
        objective = Objective(problem, penalty, np.array(self.free, int), self.name == "FISTA")
        step = _usual_step(objective.iteration.objective, x) if self.glides else 1.0
        begun = objective.iteration.begin(x, step)
        fits = _Fits(x, zero + jnp.nan, zero + Status.UNFINISHED, zero, zero)
        first = _Round(0, begun, fits, zero + jnp.inf, zero + limits.aim, zero < limits.max_iter)
        one_round = functools.partial(self._round, objective, begun, limits)
        return jax.lax.while_loop(lambda last: last.going.any(), one_round, first).fits

    def _round(self, objective: Objective, begun: State, limits: Limits, last: _Round) -> _Round:
        metric, (_, _, _, n_iter, n_newton) = objective.iteration.objective.metric, last.fits
        unit = jnp.sqrt(metric / (2 * objective.problem.null_objective))
        stop = jnp.minimum(4.0 * n_iter + self.first_steps, limits.max_iter) * last.going
        state, n_iter, moving = self._descend(objective, last.state, unit / last.aim, n_iter, stop)
        if self.glides:  # the power method is rarely wrong by enough for this to matter
            sound = lane_max(abs(state.x - state.previous_x) * unit) < 1e3
            state = where(sound, state, begun)._replace(step=begun.step / 3)
        exact, singular = False, False
        if self.newton_after is not None:
            slow = (moving & (n_iter >= self.newton_after)) | (last.aim < limits.aim)
            steps = (limits.max_iter - n_iter) * (last.going & slow)
            state, end = self._finish(objective, state, last.aim, steps)
            n_iter, n_newton = n_iter + end.n_steps, n_newton + end.n_steps
            exact, singular = end.error < 1e3 * last.aim, end.pivot < 1e-12

        x, (gap, residual, status) = objective.judge(state, limits.tol)
        settled = exact | (residual <= 10 * limits.aim) | (residual >= last.residual / 2)
        done = (status == Status.CONVERGED) & settled & (limits.tol > 0)
        done |= (status == Status.UNBOUNDED) | jnp.isnan(residual) | (n_iter >= limits.max_iter)
        if self.newton_after is not None:
            hidden = singular & is_doubtful(
                objective.problem, objective.penalty, x[..., :-1], gap, limits.tol
            )
            hidden &= status != Status.UNBOUNDED
            status, done = jnp.where(hidden, jnp.int32(Status.COLLINEAR), status), done | hidden
        return _Round(
            last.number + 1,
            state,
            where(last.going, _Fits(x, gap, status, n_iter, n_newton), last.fits),
            residual,
            jnp.where(moving, last.aim, last.aim / 30),
            last.going & ~done & (last.number < _MAX_ROUNDS),
        )

    def _finish(
        self, objective: Objective, state: State, aim: Array, steps: Array
    ) -> tuple[State, Progress]:
        """The state after Newton's steps, if they came near the answer."""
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
        return where(end.error < 1e-5, moved, state), end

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
