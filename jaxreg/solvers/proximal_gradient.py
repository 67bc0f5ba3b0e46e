"""ISTA and FISTA for any smooth function and any prox, over many lanes at once.

Points have shape (..., a, b), where the leading axes are lanes. Each lane has its own step size
and momentum. A lane whose step proves too long halves it and tries again on the next iteration,
so backtracking needs no inner loop and every iteration is the same batched work.

With several proxes this is Davis-Yin splitting: the proximal step is one warm-started sweep over
the pieces, and the residual also counts how far they disagree.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax

from jaxreg.backend import Array, lane_sum, namespace, while_loop
from jaxreg.penalties.consensus import sweep

CHECK_EVERY = 10


class Factored(NamedTuple):
    """The smooth function as ``f(A x)``. Extrapolating ``A x`` saves half of the products."""

    image: Callable[[Array], Array]  # A
    slope: Callable[[Array], Array]  # the gradient of f
    pull_back: Callable[[Array], Array]  # the transpose of A


class Composite(NamedTuple):
    """A smooth function plus a penalty, as first-order solvers see them."""

    gradient: Callable[[Array], Array]  # not finite outside the function's domain
    proximals: tuple[Callable[[Array, Array], Array], ...]  # (point, step), one for each piece
    metric: Array  # a guess at the diagonal of the Hessian
    longest_step: float  # as a multiple of 1 / metric
    affine: bool = False  # whether `gradient` is, so that it can be extrapolated
    factored: Factored | None = None  # replaces `gradient`, and gives up the residual


class State(NamedTuple):
    x: Array
    image: Array  # of x: the gradient, unless the function is `Factored`
    previous_x: Array
    previous_image: Array
    residual: Array  # a subgradient of the whole objective at x
    duals: Array  # of the pieces of a split penalty
    kept: Array  # where no piece makes x zero
    momentum: Array
    step: Array


class Descent(NamedTuple):
    """The iteration itself, for callers that decide when lanes start and stop."""

    objective: Composite
    accelerate: bool

    @property
    def _split(self) -> bool:
        return len(self.objective.proximals) > 1

    def image(self, x: Array) -> Array:
        factored = self.objective.factored
        return self.objective.gradient(x) if factored is None else factored.image(x)

    def begin(self, x: Array, step: Array = 1.0) -> State:
        xp, image = namespace(x), self.image(x)
        ones = xp.ones_like(lane_sum(x))
        unknown = None if self.objective.factored else xp.full_like(x, xp.inf)
        duals = tuple(xp.zeros_like(x) for _ in self.objective.proximals[1:])
        kept = xp.ones(x.shape, bool) if self._split else None
        return State(x, image, x, image, unknown, duals, kept, ones, step * ones)

    def answer(self, state: State) -> Array:
        """For a split penalty: zero wherever any piece says so, and in the last piece's domain."""
        if not self._split:
            return state.x
        negligible_step = namespace(state.x).finfo(state.x.dtype).eps ** 2 / self.objective.metric
        return self.objective.proximals[-1](state.x * state.kept, negligible_step)

    def advance(self, state: State, running: Array = True) -> State:
        """One iteration in the lanes that are `running`."""
        objective, factored, xp = self.objective, self.objective.factored, namespace(state.x)
        momentum = (1 + xp.sqrt(1 + 4 * state.momentum**2)) / 2
        y, y_image = state.x, state.image
        if self.accelerate:
            weight = (state.momentum - 1) / momentum
            y = y + weight * (y - state.previous_x)
            if objective.affine or factored:
                y_image = y_image + weight * (y_image - state.previous_image)
            else:
                y_image = objective.gradient(y)
        y_gradient = factored.pull_back(factored.slope(y_image)) if factored else y_image
        step = state.step * (1 / objective.metric)
        x, duals, kept, error = self._backward(y - step * y_gradient, step, state.duals)
        image, move = self.image(x), x - y

        def inner(a: Array, b: Array) -> Array:  # dividing each entry by `step` would be slower
            return lane_sum(a * b * objective.metric) / state.step

        # Gradients, unlike values, still show the curvature when moves are near rounding error.
        if factored:
            bend, residual = factored.slope(image) - factored.slope(y_image), None
            curvature = lane_sum(bend * (image - y_image))
        else:
            bend = image - y_image
            curvature, residual = lane_sum(bend * move), bend - move / step
        allowed = inner(move, move)
        negligible = allowed <= (4 * xp.finfo(x.dtype).eps) ** 2 * inner(x, x)
        finite = xp.isfinite(curvature)
        accepted = finite & ((curvature <= 0.9 * allowed) | negligible)
        growth = xp.where((curvature < 0.5 * allowed) & ~negligible, 1.05, 1.0)
        restart = inner(move, x - state.x) < 0  # the momentum points uphill
        if self._split:  # momentum would amplify a prox's error that rivals the progress
            restart |= inner(error, error) > inner(x - state.x, x - state.x)
            residual = xp.abs(residual) + error / step
        longer = xp.minimum(state.step * growth, objective.longest_step).astype(x.dtype)
        momentum = xp.where(restart, 1, momentum)
        taken = State(x, image, state.x, state.image, residual, duals, kept, momentum, longer)
        refused = state._replace(
            momentum=xp.where(finite, state.momentum, 1),
            step=xp.where(running, state.step / 2, state.step),
        )
        return where(accepted & running, taken, refused)

    def _backward(self, v: Array, step: Array, duals: Array) -> tuple[Array, ...]:
        """The proximal step, the next duals, the entries kept, and how far it may be from exact."""
        if not self._split:
            return self.objective.proximals[0](v, step), duals, None, None
        swept = sweep(self.objective.proximals, v, step, namespace(v).stack(duals))
        error = abs(swept.copies - swept.point).max(axis=0)
        return swept.point, tuple(swept.duals), swept.with_exact_zeros() != 0, error


def proximal_gradient(
    objective: Composite,
    start: Array,
    finished: Callable[[Array, Array], Array],
    max_iter: Array,
    accelerate: bool,
) -> tuple[Array, Array, Array]:
    """Iterate until ``finished(x, residual)``; return x, the residual and the iteration counts."""
    xp, descent = namespace(start), Descent(objective, accelerate)

    def burst(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        state, count, n_iter, done = carry
        stop = xp.minimum(count + CHECK_EVERY, max_iter)
        _, state = while_loop(
            xp,
            lambda inner: inner[0] < stop,
            lambda inner: (inner[0] + 1, descent.advance(inner[1], ~done)),
            (count, state),
        )
        n_iter = xp.where(done, n_iter, stop)
        return state, stop, n_iter, done | finished(descent.answer(state), state.residual)

    state = descent.begin(start)
    done = finished(start, state.residual)
    carry = (state, 0 * xp.asarray(max_iter), 0 * max_iter + xp.zeros(done.shape, "int32"), done)
    state, _, n_iter, _ = while_loop(xp, lambda c: (c[1] < max_iter) & ~c[3].all(), burst, carry)
    return descent.answer(state), state.residual, n_iter


def where(condition: Array, chosen: Array, otherwise: Array) -> Array:
    xp = namespace(condition)
    return jax.tree.map(lambda a, b: xp.where(condition, a, b), chosen, otherwise)
