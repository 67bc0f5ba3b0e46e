"""Each fold's fits as a queue that feeds a fixed number of slots.

The queue holds the first lambda of every path, then the second, and so on. Every ten iterations,
a slot whose fit is finished takes the next one, and starts it from the latest iterate on that
path. So all slots do useful work until the queue is empty, whichever fits are slow.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxreg.backend import Array, pytree, static
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem, Status
from jaxreg.problem.certificate import Certificate
from jaxreg.solvers.first_order.objective import Objective
from jaxreg.solvers.first_order.proximal_gradient import CHECK_EVERY, State, where
from jaxreg.tracing.modes import repeat

_PATIENCE = 100  # iterations without progress, after which a fit within tolerance is left as it is


@pytree
class Task:
    """Fits in the order of `penalty`'s lambda axis: `n_paths` paths, one after another."""

    problem: Problem
    penalty: Penalty
    free: Array
    origin: Array  # (folds, paths, outputs, features + 1)
    tol: Array
    aim: Array  # the residual to reach, where rounding allows
    max_iter: Array  # 0 for invalid input
    n_fits: int = static()
    accelerate: bool = static()

    @property
    def n_paths(self) -> int:
        return self.origin.shape[1]

    def fit_at(self, place: Array) -> Array:
        """The fit at each place in the queue, or `n_fits` past its end."""
        lam, path = jnp.divmod(place, self.n_paths)
        return jnp.where(
            place < self.n_fits, path * (self.n_fits // self.n_paths) + lam, self.n_fits
        )

    def objective(self, place: Array) -> Objective:
        fits = self.fit_at(place)
        penalty = jax.tree.map(
            lambda leaf: leaf if leaf.shape[1] == 1 else _take(leaf, fits), self.penalty
        )
        problem = self.problem.map_lanes(lambda leaf: _take(leaf, fits))
        return Objective(problem, penalty, self.free, self.accelerate)


class Record(NamedTuple):
    """The latest word on each fit. All fields have the axes (folds, fits, ., .)."""

    x: Array
    gap: Array
    status: Array
    n_iter: Array
    step: Array


class Slots(NamedTuple):
    """All fields have the axes (folds, slots, ., .)."""

    state: State
    place: Array
    n_iter: Array
    best: Array  # the residual when it last halved
    best_iter: Array


class Queue(NamedTuple):
    fits: Record
    slots: Slots
    head: Array  # in each fold, the first place that no slot has taken
    rounds: Array
    lingered: Array  # rounds for which fewer slots would have done

    def occupied(self, task: Task) -> Array:
        return self.slots.place < task.n_fits


def open_queue(task: Task, width: int) -> Queue:
    x = jnp.repeat(task.origin, task.n_fits // task.n_paths, axis=1)
    count = jnp.zeros((*x.shape[:2], 1, 1), jnp.int32)
    zero = count.astype(x.dtype)
    fits = Record(x, zero, count + Status.UNFINISHED, count, zero + 1)
    place = count[:, :1] + jnp.arange(width, dtype=jnp.int32)[:, None, None]
    slots = _fresh(task, fits, place, source=place)
    return Queue(fits, slots, count[:, :1] + width, jnp.int32(0), jnp.int32(0))


def run_round(task: Task, queue: Queue) -> Queue:
    """Iterate, judge, record and refill. The first round takes no step, so null fits stay exact."""
    slots, occupied = queue.slots, queue.occupied(task)
    objective = task.objective(slots.place)

    def iterate(i: Array, state: State) -> State:
        return objective.iteration.advance(state, occupied & (slots.n_iter + i < task.max_iter))

    state = repeat(CHECK_EVERY * (queue.rounds > 0), iterate, slots.state)
    n_iter = jnp.minimum(slots.n_iter + CHECK_EVERY * (queue.rounds > 0), task.max_iter)
    x, certificate = objective.judge(state, task.tol)
    halved = certificate.residual < slots.best / 2
    best = where(halved, (certificate.residual, n_iter), (slots.best, slots.best_iter))
    slots = Slots(state, slots.place, n_iter, *best)

    latest = Record(x, certificate.gap, certificate.status, n_iter, state.step)
    fits = jax.tree.map(lambda a, b: _put(a, task.fit_at(slots.place), b), queue.fits, latest)
    done = occupied & _is_finished(task, slots, certificate)
    if task.penalty.structure.convex:
        place = queue.head + done.cumsum(axis=1, dtype=jnp.int32) - 1
        source = place - task.n_paths * ((place - queue.head) // task.n_paths + 1)
        source = jnp.where(source < 0, place, source)
    else:  # each fit must start from the finished one before it, to stay on one branch
        place, source = slots.place + task.n_paths, slots.place
    slots = where(done, _fresh(task, fits, place, source), slots)
    head = queue.head + done.sum(axis=1, keepdims=True, dtype=jnp.int32)
    return Queue(fits, slots, head, queue.rounds + 1, queue.lingered)


def narrowed(task: Task, queue: Queue, width: int) -> Queue:
    """Keep `width` slots in each fold, which must include all that are occupied."""
    order = jnp.argsort(~queue.occupied(task), axis=1)[:, :width]
    slots = jax.tree.map(lambda field: _take(field, order), queue.slots)
    return queue._replace(slots=slots, lingered=0 * queue.lingered)


def _is_finished(task: Task, slots: Slots, certificate: Certificate) -> Array:
    stalled = slots.n_iter >= 1.5 * slots.best_iter + _PATIENCE
    reached = (certificate.status == Status.CONVERGED) & (
        (certificate.residual <= task.aim) | stalled
    )
    hopeless = (certificate.status == Status.UNBOUNDED) | jnp.isnan(certificate.residual)
    if slots.best.dtype == jnp.float32:  # rounding can end all progress short of the tolerance
        reached |= slots.n_iter >= 3 * slots.best_iter + 50 * _PATIENCE
    return (reached & (task.tol > 0)) | hopeless | (slots.n_iter >= task.max_iter)


def _fresh(task: Task, fits: Record, place: Array, source: Array) -> Slots:
    """Slots for the fits at `place`, started from the latest iterates of those at `source`."""
    x, step = (_take(field, task.fit_at(source)) for field in (fits.x, fits.step))
    state = task.objective(place).iteration.begin(x, step)
    zero = jnp.zeros_like(place)
    return Slots(state, place, zero, jnp.full_like(step, jnp.inf), zero)


# Mapping over folds tells the compiler that a device needs only the folds that it holds.


def _take(values: Array, index: Array) -> Array:
    shared = len(values) == 1
    return jax.vmap(lambda own, i: own.at[i].get(mode="clip"), (None if shared else 0, 0))(
        values[0] if shared else values, index[..., 0, 0]
    )


def _put(values: Array, index: Array, new: Array) -> Array:
    return jax.vmap(lambda own, i, new: own.at[i].set(new, mode="drop"))(
        values, index[..., 0, 0], new
    )
