"""ISTA and FISTA one step at a time, on any function of a pytree, for plain autodiff to unroll."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.backend import Array, pytree, stop_gradient
from jaxreg.problem.task import Task, as_row, check_call, make_task
from jaxreg.solvers.first_order.proximal_gradient import Composite, Iteration, State
from jaxreg.storage import Stored
from jaxreg.tracing.closures import Detached
from jaxreg.tracing.modes import lenient, loop
from jaxreg.typing import NDArray, PyTree


@pytree
class Iterate(Stored):
    """Where `ISTA.step` or `FISTA.step` has got to. It is a pytree, so it can be a scan's carry.

    Attributes:
        x: the point, with the structure of `x0`.
        step_size: the one that the next step takes or, when backtracking, tries first.
        error: the length of the last move over its step size, which is 0 at a solution.
        n_iter: steps taken.

    Examples:
        >>> jaxreg.solvers.ISTA().init(lambda x: x**2, 3.0, jaxreg.lasso(1.0)).x.item()
        3.0
    """

    x: PyTree
    step_size: NDArray
    error: NDArray
    n_iter: NDArray
    memory: tuple[Any, ...]  # the point before, the momentum, and a split sum's dual variables

    def __repr__(self) -> str:
        return f"Iterate(x={self.x}, error={self.error}, n_iter={self.n_iter})"


def _prepared(fun: Callable[..., Array], x: Any, penalty: Any, args: Any) -> tuple[Detached, Task]:
    check_call(fun, x, args)
    return make_task(fun, x, penalty, args, jnp.result_type(float, *jax.tree.leaves(x)))


@lenient()
def first_iterate(
    fun: Callable[..., Array], x0: Any, penalty: Any, args: Any, step_size: Array | None
) -> Iterate:
    task = _prepared(fun, x0, penalty, args)[1]
    x = as_row(task.x0)
    zero = 0 * x[0, 0]  # which, unlike a constant, varies as x does under `shard_map`
    # With a momentum of 0, the first two steps are ISTA's, as in Beck and Teboulle (2009).
    memory = x, zero, tuple(0 * x for _ in task.proximals()[1:])
    size = (zero + (1 if step_size is None else step_size)).astype(x.dtype)
    return Iterate(task.x0, size, zero + jnp.finfo(x.dtype).max, zero.astype(jnp.int32), memory)


@lenient()
def next_iterate(
    fun: Callable[..., Array],
    last: Iterate,
    penalty: Any,
    args: Any,
    step_size: Array | None,
    accelerate: bool,
) -> Iterate:
    if not isinstance(last, Iterate):
        raise TypeError(f"state must come from the solver's init or step, not be {last!r}")
    detached, task = _prepared(fun, last.x, penalty, args)
    return _program(detached)(accelerate, task, last, step_size)


@functools.lru_cache(maxsize=32)  # JAX's own cache would keep every function and shape ever seen
def _program(fun: Detached) -> Callable[..., Iterate]:
    return jax.jit(functools.partial(_step, fun), static_argnums=0)


def _step(
    fun: Detached, accelerate: bool, task: Task, last: Iterate, step_size: Array | None
) -> Iterate:
    def iteration(task: Task) -> Iteration:
        gradient, longest = functools.partial(task.gradient, fun), 1e12 if task.convex else 1.0
        return Iteration(
            Composite(gradient, task.proximals(), jnp.ones_like(x), longest), accelerate
        )

    x, (previous, momentum, duals) = as_row(task.x0), last.memory
    size, momentum = (each.reshape(1, 1) for each in (last.step_size, momentum))
    state = (
        iteration(task).begin(x, size)._replace(previous_x=previous, duals=duals, momentum=momentum)
    )
    if step_size is None:
        size, following = _backtrack(iteration(stop_gradient(task)), stop_gradient(state))
    else:
        size = following = (0 * size + step_size).astype(x.dtype)
    new = iteration(task).glide(state._replace(step=size))
    error = stop_gradient(jnp.linalg.norm(new.x - x) / size[0, 0])
    memory = x, new.momentum[0, 0], new.duals
    return dataclasses.replace(
        last,
        x=task.tree(new.x),
        step_size=following[0, 0],
        error=error,
        n_iter=last.n_iter + 1,
        memory=memory,
    )


def _backtrack(iteration: Iteration, state: State) -> tuple[Array, Array]:
    """A step size that is short enough here, and the one to try next. Neither has a derivative."""

    def refused(pair: tuple[State, State]) -> Array:
        return ((pair[1].step < pair[0].step) & (pair[1].step > 0)).any()

    start = state._replace(step=2 * state.step), state
    tried, taken = loop(refused, lambda pair: (pair[1], iteration.advance(pair[1])), start)
    return tried.step, taken.step
