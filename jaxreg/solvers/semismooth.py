"""The semismooth Newton augmented Lagrangian method (Li, Sun and Toh, 2018), in its primal form.

For a smooth f plus pieces g_k, and with a multiplier u_k for each piece, the function

    f(x) + sum_k min_z [ g_k(z) + u_k . (x - z) + ||x - z||^2 / (2 t) ]

is smooth and convex: each term is the piece's Moreau envelope at ``x + t u_k``, up to a constant.
Newton steps minimize it. Then each u_k becomes its envelope's gradient and t shrinks, until x and
the proxes agree. Neither correlation between columns nor their scales slow it. It runs in NumPy or
JAX.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreg.backend import Array, clip, lane_max, lane_sum, namespace, while_loop
from jaxreg.linalg.cholesky import solve_positive
from jaxreg.penalties.envelope import Envelope
from jaxreg.penalties.jacobian import Colouring, ProxJacobian
from jaxreg.solvers.collinear import CANCELLING
from jaxreg.solvers.first_order.proximal_gradient import where

_MAX_STEPS = 100
_MAX_TRIALS = 30
# t is a multiple of 1 / metric. A large one rounds off kinks, and a small one converges faster.
_FIRST_T, _SHRINKING = 3e-3, 5.0
_CONVEX_T, _NONCONVEX_T = (1e-10, 30.0), (1e-4, 1e-2)
_LEAST_DAMPING = 1e-14


class _Point(NamedTuple):
    gradient: Array
    subgradients: Array  # the envelopes' gradients, stacked on a first axis
    copies: Array  # the proxes' results, stacked likewise


class Progress(NamedTuple):
    x: Array
    at_x: _Point
    multipliers: Array
    t: Array
    change: Array  # the last factor that t was multiplied by
    caution: Array  # multiplies the damping, after factorizations have failed
    move: Array  # the last step
    error: Array
    pivot: Array  # the last factorization's smallest, over the Hessian's usual diagonal
    idle: Array  # steps since the error last halved, once it is near rounding
    n_steps: Array
    going: Array


class Piece(NamedTuple):
    envelope: Callable[[Array, Array], Envelope]  # (point, step)
    colouring: Colouring
    noisy: bool = False  # whether a tiny step magnifies the rounding of the envelope's gradient


class Lagrangian(NamedTuple):
    """Hessians have the shape (..., systems, m, m), with one system or one for each output."""

    gradient: Callable[[Array], Array]  # of f
    hessian: Callable[[Array], Array]
    pieces: Sequence[Piece]
    metric: Array  # equal over the coefficients that a prox couples
    diagonal: Array  # of a typical Hessian
    null: Array  # the objective that errors are relative to
    convex: bool

    def minimize(self, x: Array, multipliers: Array, goal: Array, most_steps: Array) -> Progress:
        """Go on from `x`, in the lanes that are allowed any steps."""
        xp = namespace(x)
        ones = xp.ones(most_steps.shape)
        most_steps, zero = xp.minimum(most_steps, _MAX_STEPS), xp.zeros_like(most_steps)
        here = _Point(x, multipliers, x + 0 * multipliers)
        start = Progress(
            x,
            here,
            multipliers,
            _FIRST_T * ones,
            ones,
            ones,
            0 * x,
            np.inf * ones,
            ones,
            zero,
            zero,
            most_steps > 0,
        )

        def step(last: Progress) -> Progress:
            new = self._step(last, goal)
            new = new._replace(going=new.going & (new.n_steps < most_steps))
            return where_going(last.going, new, last)

        return while_loop(xp, lambda progress: progress.going.any(), step, start)

    @property
    def _units(self) -> Array:
        """Coefficients times this are in the unit of the null objective's root."""
        return (self.diagonal / (2 * self.null)) ** 0.5

    def _step(self, last: Progress, goal: Array) -> Progress:
        x, multipliers, t, xp = last.x, last.multipliers, last.t, namespace(last.x)
        at = functools.partial(self._evaluate, multipliers=multipliers, t=t)
        gradient = at(x).gradient
        direction, pivot = self._direction(last, gradient)
        failed = ~xp.isfinite(lane_sum(direction))
        direction = xp.where(failed, 0, direction)
        length, there = _search(
            at, x, direction, lane_sum(gradient * direction), last.at_x, last.going
        )
        x = x + length * direction

        imbalance = lane_max(abs(there.gradient) / self._units) / (2 * self.null)
        apart = lane_max(abs(there.copies - x).max(axis=0) * self._units)
        error, effects = xp.maximum(imbalance, apart), abs(x) * self._units
        rounding = np.finfo(x.dtype).eps * (1 + lane_sum(effects))
        idle = xp.where(error < last.error / 2, 0, last.idle + (error < 1e4 * rounding))
        # Newton has done enough once its error is small beside the multipliers' next change.
        update = lane_max(abs(there.subgradients - multipliers).max(axis=0) / self._units)
        solved = imbalance <= 0.1 * update / (2 * self.null)
        # Each success in a row shrinks t by more, since the support has then been found.
        shrinking = clip(last.change**2, 1e-3, 1 / _SHRINKING)
        change = xp.where(length < 1, xp.minimum(length**-0.5, 10), xp.where(solved, shrinking, 1))
        return Progress(
            x,
            there,
            xp.where(solved, there.subgradients, multipliers),
            clip(t * change, *(_CONVEX_T if self.convex else _NONCONVEX_T)),
            change,
            xp.where(failed, 1e3 * last.caution, xp.maximum(last.caution / 4, 1)),
            length * direction,
            error,
            pivot,
            idle,
            last.n_steps + 1,
            # Effects that cancel call for steps without damping, whose pivots show collinearity.
            ((error > goal + rounding) | (lane_max(effects) > CANCELLING)) & (idle < 2),
        )

    def _evaluate(self, x: Array, multipliers: Array, t: Array) -> _Point:
        def of_piece(piece: Piece, multiplier: Array) -> tuple[Array, Array]:
            copy, gradient, _ = piece.envelope(x + step * multiplier, step)
            if piece.noisy:  # the same subgradient again at the usual step, which is quiet
                gradient = piece.envelope(copy + gradient / self.metric, 1 / self.metric).gradient
            return gradient, copy

        step, xp = t / self.metric, namespace(x)
        found = zip(*map(of_piece, self.pieces, multipliers), strict=True)
        subgradients, copies = map(xp.stack, found)
        return _Point(self.gradient(x) + subgradients.sum(axis=0), subgradients, copies)

    def _direction(self, last: Progress, gradient: Array) -> tuple[Array, Array]:
        """Damped as by Levenberg and Marquardt, since a wide problem's Hessian is singular."""
        x, step, hessian = last.x, last.t / self.metric, self.hessian(last.x)
        size = lane_max(abs(gradient) / self._units) / (2 * self.null)
        size *= (size > 1e-7) | (lane_max(abs(x) * self._units) < CANCELLING)
        damping = last.caution * clip(1e-2 * size, _LEAST_DAMPING, 1e-3) * self.diagonal
        diagonal = (damping + 0 * x).reshape(*x.shape[:-2], -1, 1, hessian.shape[-1])
        hessian = hessian + diagonal * namespace(x).eye(hessian.shape[-1], dtype=bool)
        for (envelope, colouring, _), multiplier in zip(self.pieces, last.multipliers, strict=True):
            product = envelope(x + step * multiplier, step).hessian
            stiffness = ProxJacobian.probed(product, x, colouring, colouring.n_colours)
            hessian = stiffness.added_to(hessian)
        solved, pivots = solve_positive(hessian, gradient.reshape(*hessian.shape[:-1], 1))
        shares = pivots.reshape(x.shape) / self.diagonal
        return -solved.reshape(x.shape), shares.min(axis=(-2, -1), keepdims=True)


def where_going(going: Array, new: Any, old: Any) -> Any:
    """For a loop's body. A lone lane is always going there, which spares compiling the choice."""
    return new if going.size == 1 else where(going, new, old)


def _search(
    at: Callable[[Array], _Point],
    x: Array,
    direction: Array,
    slope: Array,
    like: _Point,
    running: Array,
) -> tuple[Array, _Point]:
    """The whole step, or nearly the minimum along it, by the secant method on the slope.

    A minimum is often inside the narrow bend where a coefficient reaches zero, and only from there
    does the next Hessian see that bend. Slopes, unlike values, stay accurate near the solution.
    """

    xp = namespace(x)

    def trial(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        count, going, length, point, low, high = carry
        (left, falling), (right, rising) = low, high
        share = clip(xp.nan_to_num(falling / (falling - rising)), 0.1, 0.9)
        tried = xp.where(count == 0, 1, left + share * (right - left))
        tried = xp.where(count == _MAX_TRIALS, left, tried)
        there = at(x + tried * direction)
        found = lane_sum(there.gradient * direction)
        good = (found <= -0.1 * slope) & ((found >= 0.1 * slope) | (count == 0))
        low, high = where(found < 0, ((tried, found), high), (low, (tried, found)))
        length, point = where_going(going, (tried, there), (length, point))
        return count + 1, going & ~good & (count < _MAX_TRIALS), length, point, low, high

    zero = xp.zeros_like(slope)
    start = (0, running, zero, like, (zero, slope), (zero + 1, zero + np.inf))
    return while_loop(xp, lambda carry: carry[1].any(), trial, start)[2:4]
