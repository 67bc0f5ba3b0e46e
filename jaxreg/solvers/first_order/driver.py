"""Running a queue to its end, in a few programs that the host calls between looks at it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array
from jaxreg.devices import Placement, program
from jaxreg.problem import Status, composite
from jaxreg.solvers.first_order.queue import Queue, Task, narrowed, open_queue, run_round
from jaxreg.solvers.first_order.sizes import Sizes
from jaxreg.solvers.first_order.spread import Spread
from jaxreg.solvers.solution import Solution
from jaxreg.threads import checkpoint
from jaxreg.tracing import is_concrete
from jaxreg.tracing.modes import loop

# Fewer slots need a program of their own, so a few slow fits may keep all slots running for this
# many rounds, or this share of all rounds if that is more.
_LINGERING, _LINGERING_SHARE = 5, 1 / 3


def drain(
    task: Task,
    sizes: Sizes,
    placement: Placement,
    spread: Spread | None,
    show_share_done: Callable[[float], object],
) -> Solution:
    widths = sizes.widths(task.n_fits, task.n_paths, task.penalty.structure.convex)
    layout = _Layout(placement, spread is not None)
    queue = _open(task, widths[0], layout)
    for width, narrower in zip(widths, [*widths[1:], 0], strict=True):
        queue = _narrowed(task, queue, width) if width < widths[0] else queue
        if not is_concrete((task, queue)):
            queue = _run(task, queue, 2**31 - 1, narrower, layout)[0]
            continue
        going = True
        while going:
            checkpoint()
            queue, report = _run(task, queue, sizes.rounds_at_once(width), narrower, layout)
            going, n_left = np.asarray(report).tolist()
            show_share_done(1 - n_left / queue.fits.gap.size)
        if not n_left:
            break
    return _close(task, queue, spread)


class _Layout(NamedTuple):
    placement: Placement
    spread: bool

    def of(self, queue: Queue) -> Queue:
        """Pin where each array lives, so that one call's queue suits the next."""
        if self.placement.n_copies == self.placement.n_row_shards == 1:
            return queue

        def pinned(array: Array) -> Array:
            by_rows = array.shape[-1] not in (1, queue.fits.x.shape[-1])
            layout = self.placement.layout(array.ndim, rows=by_rows, spread=self.spread)
            return jax.lax.with_sharding_constraint(array, layout)

        return jax.tree.map(lambda array: pinned(array) if array.ndim else array, queue)


@functools.partial(program, static=(1, 2))
def _open(task: Task, width: int, layout: _Layout) -> Queue:
    return layout.of(open_queue(task, width))


_narrowed = program(narrowed, static=(2,))


@functools.partial(program, static=(4,), donated=(1,))
def _run(
    task: Task, queue: Queue, rounds: int, narrower: int, layout: _Layout
) -> tuple[Queue, Array]:
    """Stop early if the fits are done or would suit `narrower` slots. Report what is left."""

    def is_going(queue: Queue) -> Array:
        patience = jnp.maximum(_LINGERING, _LINGERING_SHARE * queue.rounds)
        return queue.occupied(task).any() & (queue.lingered < patience)

    def step(carry: tuple[Array, Queue]) -> tuple[Array, Queue]:
        queue = layout.of(run_round(task, carry[1]))
        few = queue.occupied(task).sum(axis=1).max() <= narrower
        return carry[0] + 1, queue._replace(lingered=queue.lingered + few)

    queue = loop(lambda c: (c[0] < rounds) & is_going(c[1]), step, (0, queue))[1]
    n_left = jnp.maximum(task.n_fits - queue.head, 0).sum() + queue.occupied(task).sum()
    return queue, jnp.stack([is_going(queue), n_left])


@functools.partial(program, static=(2,))
def _close(task: Task, queue: Queue, spread: Spread | None) -> Solution:
    x, gap, status, n_iter, _ = spread.collect(queue.fits) if spread else queue.fits
    status = jnp.where(task.max_iter > 0, status, Status.INVALID)
    coef, intercept = composite.part(x)
    return Solution(coef, intercept, gap[..., 0, 0], status[..., 0, 0], n_iter[..., 0, 0])
