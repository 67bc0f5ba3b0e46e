"""ISTA and FISTA for any smooth function f and any prox, over many lanes at once.

ISTA repeats ``x <- prox(x - step * grad f(x), step)``. FISTA takes that step from a point further
along the last move (Beck and Teboulle, 2009), and drops its momentum whenever that points uphill
(O'Donoghue and Candes, 2015).

Points have shape (..., a, b), where the leading axes are lanes. Each lane has its own step size
and momentum. A lane whose step proves too long halves it and tries again on the next iteration,
so backtracking needs no inner loop and every iteration is the same batched work.

With several proxes this is three-operator splitting (Davis and Yin, 2017): the proximal step is one
warm-started sweep over the pieces, and the residual also counts how far they disagree.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax

from jaxreg.backend import Array, lane_sum, namespace
from jaxreg.penalties.consensus import sweep

CHECK_EVERY = 10


class Composed(NamedTuple):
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
    composed: Composed | None = None  # replaces `gradient`, and gives up the residual


class State(NamedTuple):
    x: Array
    image: Array = None  # of x: the gradient, unless the function is `Composed`
    previous_x: Array = None
    previous_image: Array = None
    residual: Array = None  # a subgradient of the whole objective at x
    duals: Array = ()  # of the pieces of a split penalty
    kept: Array = None  # where no piece makes x zero
    momentum: Array = None
    step: Array = None


class Iteration(NamedTuple):
    """The iteration itself, for callers that decide when lanes start and stop."""

    objective: Composite
    accelerate: bool

    @property
    def _split(self) -> bool:
        return len(self.objective.proximals) > 1

    def image(self, x: Array) -> Array:
        composed = self.objective.composed
        return self.objective.gradient(x) if composed is None else composed.image(x)

    def begin(self, x: Array, step: Array = 1.0) -> State:
        xp, image = namespace(x), self.image(x)
        ones = xp.ones_like(lane_sum(x))
        unknown = None if self.objective.composed else xp.full_like(x, xp.inf)
        duals = tuple(xp.zeros_like(x) for _ in self.objective.proximals[1:])
        kept = xp.ones(x.shape, bool) if self._split else None
        return State(x, image, x, image, unknown, duals, kept, ones, step * ones)

    def answer(self, state: State) -> Array:
        """For a split penalty: zero wherever any piece says so, and in the last piece's domain."""
        if not self._split:
            return state.x
        negligible_step = namespace(state.x).finfo(state.x.dtype).eps ** 2 / self.objective.metric
        return self.objective.proximals[-1](state.x * state.kept, negligible_step)

    def glide(self, state: State) -> State:
        """One iteration with a step that is known to be short enough. It keeps no `image`."""
        objective, (weight, momentum) = self.objective, self._extrapolation(state)
        y = state.x + weight * (state.x - state.previous_x)
        step = state.step * (1 / objective.metric)
        x, duals, kept, error = self._backward(y - step * objective.gradient(y), step, state.duals)
        momentum = namespace(x).where(self._restarts(x - y, x - state.x, error), 1, momentum)
        return state._replace(x=x, previous_x=state.x, duals=duals, kept=kept, momentum=momentum)

    def _restarts(self, move: Array, progress: Array, error: Array) -> Array:
        """Whether the momentum points uphill, or would amplify a split prox's error."""
        metric = self.objective.metric
        uphill = lane_sum(move * progress * metric) < 0
        return uphill | (lane_sum((error**2 - progress**2) * metric) > 0) if self._split else uphill

    def _extrapolation(self, state: State) -> tuple[Array, Array]:
        """How much of the last move to repeat, and the next momentum."""
        momentum = (1 + namespace(state.x).sqrt(1 + 4 * state.momentum**2)) / 2
        return (state.momentum - 1) / momentum if self.accelerate else 0.0, momentum

    def advance(self, state: State, running: Array = True) -> State:
        """One iteration in the lanes that are `running`."""
        objective, composed, xp = self.objective, self.objective.composed, namespace(state.x)
        (weight, momentum), y, y_image = self._extrapolation(state), state.x, state.image
        if self.accelerate:
            y = y + weight * (y - state.previous_x)
            if objective.affine or composed:
                y_image = y_image + weight * (y_image - state.previous_image)
            else:
                y_image = objective.gradient(y)
        y_gradient = composed.pull_back(composed.slope(y_image)) if composed else y_image
        step = state.step * (1 / objective.metric)
        x, duals, kept, error = self._backward(y - step * y_gradient, step, state.duals)
        image, move = self.image(x), x - y

        def inner(a: Array, b: Array) -> Array:  # dividing each entry by `step` would be slower
            return lane_sum(a * b * objective.metric) / state.step

        # Gradients, unlike values, still show the curvature when moves are near rounding error.
        if composed:
            change, residual = composed.slope(image) - composed.slope(y_image), None
            curvature = lane_sum(change * (image - y_image))
        else:
            change = image - y_image
            curvature, residual = lane_sum(change * move), change - move / step
        allowed = inner(move, move)
        negligible = allowed <= (4 * xp.finfo(x.dtype).eps) ** 2 * inner(x, x)
        finite = xp.isfinite(curvature)
        accepted = finite & ((curvature <= 0.9 * allowed) | negligible)
        growth = xp.where((curvature < 0.5 * allowed) & ~negligible, 1.05, 1.0)
        if self._split:
            residual = xp.abs(residual) + error / step
        longer = xp.minimum(state.step * growth, objective.longest_step).astype(x.dtype)
        momentum = xp.where(self._restarts(move, x - state.x, error), 1, momentum)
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
    max_iter: int,
) -> tuple[Array, Array, int]:
    """FISTA in NumPy, until ``finished(x, residual)``. Returns x, the residual and the count."""
    iteration = Iteration(objective, accelerate=True)
    state, n_iter = iteration.begin(start), 0
    done = finished(start, state.residual)
    while n_iter < max_iter and not done.all():
        for _ in range(steps := min(CHECK_EVERY, max_iter - n_iter)):
            state = iteration.advance(state, ~done)
        n_iter, done = n_iter + steps, done | finished(iteration.answer(state), state.residual)
    return iteration.answer(state), state.residual, n_iter


def where(condition: Array, chosen: Array, otherwise: Array) -> Array:
    xp = namespace(condition)
    return jax.tree.map(lambda a, b: xp.where(condition, a, b), chosen, otherwise)
