"""Rounds of cheap steps, Newton steps and the certificate, over a few lambdas at a time.

The cheap steps are FISTA's, or those of splitting on least squares or on a loss's quadratic models.
They finish an easy problem in less time than a few factorizations take. On a hard one they find
most of the support, from which semismooth Newton needs few steps. Should those fail, they go on.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, lane_max, only_where
from jaxreg.penalties import Penalty, lanes
from jaxreg.penalties.jacobian import Colouring
from jaxreg.problem import Problem, Status, composite, dense
from jaxreg.solvers.collinear import is_doubtful
from jaxreg.solvers.compact.cholesky import solve_ridge
from jaxreg.solvers.compact.prox_newton import descend
from jaxreg.solvers.compact.resolvent import Resolvent
from jaxreg.solvers.first_order.objective import Objective
from jaxreg.solvers.first_order.proximal_gradient import CHECK_EVERY, State, where
from jaxreg.solvers.semismooth import Lagrangian, Piece, where_going
from jaxreg.solvers.solution import Solution, to_bits
from jaxreg.solvers.splitting import relaxation

_MAX_ROUNDS = 15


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
    aim: Array  # for the cheap steps' moves; it falls if they were small and the residual was not
    going: Array


@dataclasses.dataclass(frozen=True)
class Compact:
    """Equal for requests that can share one compiled program."""

    name: str  # "Cholesky", "DouglasRachford", "ProxNewton", "FISTA" or "ISTA"
    first_steps: int  # before the first certificate; each later round may take four times as many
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
        splits = self.name == "DouglasRachford"
        resolvent = Resolvent.of_least_squares(problem, penalty) if splits else None

        def of_run(origin: Array, lams: Array) -> tuple[Array, _Fits]:
            x = jnp.broadcast_to(origin, (len(origin), self.width, *origin.shape[2:]))
            fits = self._solve(
                problem.at(lams), lanes.select(penalty, lams=lams), x, limits, resolvent
            )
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

    def _solve(
        self,
        problem: Problem,
        penalty: Penalty,
        x: Array,
        limits: Limits,
        resolvent: Resolvent | None,
    ) -> _Fits:
        zero = jnp.zeros((*x.shape[:2], 1, 1), jnp.int32)
        if self.name == "Cholesky":
            x, gap, status = (a + zero for a in solve_ridge(problem, penalty, limits.tol))
            return _Fits(x, gap, status, zero, zero)
        objective = Objective(problem, penalty, np.array(self.free, int), self.name != "ISTA")
        state = objective.iteration.begin(x) if resolvent is None else State(x)
        fits = _Fits(x, zero + jnp.nan, zero + Status.UNFINISHED, zero, zero)
        going = zero < limits.max_iter
        first = _Round(0, state, fits, zero + jnp.inf, zero + limits.aim, going)
        one_round = functools.partial(self._round, objective, resolvent, limits)
        return jax.lax.while_loop(lambda last: last.going.any(), one_round, first).fits

    def _round(
        self, objective: Objective, resolvent: Resolvent | None, limits: Limits, last: _Round
    ) -> _Round:
        problem, penalty, n_iter, n_newton = objective.problem, objective.penalty, *last.fits[3:]
        steps = jnp.minimum(3.0 * n_iter + self.first_steps, limits.max_iter - n_iter)
        steps = steps.astype(n_iter.dtype) * last.going
        if resolvent is not None:
            state, taken, moving = _split(objective, resolvent, last.state, last.aim, steps)
        elif self.name == "ProxNewton":
            end = descend(problem, penalty, last.state.x, last.aim, steps)
            state = objective.iteration.begin(end.x)._replace(previous_x=end.previous_x)
            taken, moving = end.taken, end.moving
        else:
            state, taken, moving = _descend(objective, last.state, last.aim, steps)
        n_iter += taken
        exact, singular = False, False
        if self.newton_after is not None:
            slow = (moving & (n_iter >= self.newton_after)) | (last.aim < limits.aim)
            steps = (limits.max_iter - n_iter) * (last.going & slow)
            finish = functools.partial(_finish, objective, state, last.aim, steps)
            state, taken, exact, singular = only_where(
                steps > 0, finish, (state, 0 * steps, steps < 0, steps < 0)
            )
            n_iter, n_newton = n_iter + taken, n_newton + taken

        x, (gap, residual, status) = objective.judge(state, limits.tol)
        settled = exact | (residual <= 10 * limits.aim) | (residual >= last.residual / 2)
        done = (status == Status.CONVERGED) & settled & (limits.tol > 0)
        done |= (status == Status.UNBOUNDED) | jnp.isnan(residual) | (n_iter >= limits.max_iter)
        if self.newton_after is not None:
            hidden = singular & is_doubtful(problem, penalty, x[..., :-1], gap, limits.tol)
            hidden &= status != Status.UNBOUNDED
            status, done = jnp.where(hidden, jnp.int32(Status.COLLINEAR), status), done | hidden
        return _Round(
            last.number + 1,
            state,
            where_going(last.going, _Fits(x, gap, status, n_iter, n_newton), last.fits),
            residual,
            jnp.where(moving, last.aim, last.aim / 30),
            last.going & ~done & (last.number < _MAX_ROUNDS),
        )


def _split(
    objective: Objective, resolvent: Resolvent, state: State, aim: Array, steps: Array
) -> tuple[State, Array, Array]:
    problem, penalty = objective.problem, objective.penalty
    coef, intercept = composite.part(state.x)
    coef, taken, moving = resolvent.descend(
        penalty.proximal_map(1 / resolvent.metric),
        relaxation(penalty),
        coef,
        problem.gram_neg_grad(coef),
        aim * jnp.sqrt(2 * problem.null_objective),
        steps,
    )
    return state._replace(x=composite.join(coef, intercept)), taken, moving


def _descend(
    objective: Objective, state: State, aim: Array, steps: Array
) -> tuple[State, Array, Array]:
    """The state after at most `steps`, how many it took, and where it is still moving."""
    iteration = objective.iteration
    unit = jnp.sqrt(iteration.objective.metric / (2 * objective.problem.null_objective)) / aim

    def burst(carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
        state, taken, moving = carry
        count = jnp.minimum(steps - taken, CHECK_EVERY) * moving
        state = jax.lax.fori_loop(
            0, CHECK_EVERY, lambda i, s: iteration.advance(s, i < count), state
        )
        move = lane_max(abs(state.x - state.previous_x) * unit) / state.step
        return state, taken + count, ~(move < 1)

    start = (state, 0 * steps, steps > 0)
    return jax.lax.while_loop(lambda carry: (carry[2] & (carry[1] < steps)).any(), burst, start)


def _finish(
    objective: Objective, state: State, aim: Array, steps: Array
) -> tuple[State, Array, Array, Array]:
    """Newton's state if it came near, its steps, whether it arrived, and if it was singular."""
    smooth = objective.iteration.objective
    neg_grad = -smooth.gradient(state.x)
    shares = [neg_grad / len(state.duals) - dual for dual in state.duals]
    multipliers = jnp.stack([*shares, neg_grad - sum(shares)])
    end = _lagrangian(objective).minimize(state.x, multipliers, aim / 10, steps)
    copies, x = end.at_x.copies, end.at_x.copies[-1]
    moved = State(x)
    if state.step is not None:
        moved = objective.iteration.begin(x, state.step)
        moved = moved._replace(duals=state.duals, previous_x=x - end.move)
    if state.kept is not None:
        residual = abs(end.at_x.gradient) + abs(copies - x).max(axis=0) * smooth.metric
        moved = moved._replace(kept=(copies != 0).all(axis=0), residual=residual)
    return (
        where(end.error < 1e-5, moved, state),
        end.n_steps,
        end.error < 1e3 * aim,
        end.pivot < 1e-12,
    )


def _lagrangian(objective: Objective) -> Lagrangian:
    problem, penalty, smooth = objective.problem, objective.penalty, objective.iteration.objective
    shape, convex = (problem.n_outputs, problem.design.n_features), penalty.structure.convex

    def piece(own: Penalty) -> Piece:
        envelope, closed = functools.partial(composite.envelope, own), own.structure.has_envelope
        return Piece(envelope, Colouring.of(own, shape, True), noisy=convex and not closed)

    return Lagrangian(
        smooth.gradient,
        functools.partial(dense.smooth_hessian, problem, penalty),
        list(map(piece, composite.nonsmooth_part(penalty).pieces)),
        smooth.metric,
        composite.join(composite.diagonal(problem, penalty), smooth.metric[..., -1:]),
        problem.null_objective,
        convex,
    )
