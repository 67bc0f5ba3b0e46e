"""ISTA and FISTA for any smooth function of a pytree, plus penalties."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, pytree, stop_gradient
from jaxreg.fitting.notices import warn_if_unconverged
from jaxreg.fitting.options import check_solver_options
from jaxreg.fitting.precision import Mode, computation
from jaxreg.implicit import rule
from jaxreg.implicit.maps import LinearMap
from jaxreg.optimize.stages import Report, descend
from jaxreg.penalties import Penalty
from jaxreg.problem import Status
from jaxreg.problem.task import Task, check_call, make_task
from jaxreg.solvers.auto import resolve
from jaxreg.solvers.first_order.solver import FISTA
from jaxreg.storage import Stored
from jaxreg.tracing import is_traced
from jaxreg.tracing.closures import Detached
from jaxreg.typing import NDArray, PyTree, Scalar

_DOUBT = (
    "Check that fun is smooth and has a minimum. A narrow valley, as from a column far from zero "
    "or from unequal scales in one group, needs centred and scaled inputs, or float64."
)


@pytree
class Minimum(Stored):
    """The result of `minimize`.

    Attributes:
        x: the minimizer, with the structure of `x0`.
        value: the function plus the penalties there.
        converged: whether the tolerance was reached.
        n_iter: iterations taken.
        aux: with `has_aux`, the second result of `fun` at `x`.
        history: if asked for, the objective after each iteration. Under a transformation its length
            is `max_iter`, and it repeats its last value. It has no derivative.

    Examples:
        >>> jaxreg.minimize(lambda x: (x - 3) ** 2, 0.0, jaxreg.lasso(2.0))  # doctest: +ELLIPSIS
        Minimum(value 5, 1 of 1 nonzero, converged after ... iterations)
    """

    x: PyTree
    value: NDArray
    converged: NDArray
    n_iter: NDArray
    aux: PyTree = None
    history: NDArray | None = None

    def __repr__(self) -> str:
        if is_traced(self.value) or np.ndim(self.value):
            return f"Minimum(value of shape {np.shape(self.value)})"
        leaves = jax.tree.leaves(self.x)
        size = f"{sum(map(np.count_nonzero, leaves))} of {sum(map(np.size, leaves))} nonzero"
        state = "converged" if self.converged else "NOT converged"
        return f"Minimum(value {self.value:.6g}, {size}, {state} after {self.n_iter} iterations)"


def minimize(
    fun: Callable[..., Scalar],
    x0: PyTree,
    penalty: Penalty | PyTree = None,
    args: tuple[PyTree, ...] = (),
    *,
    solver: str | FISTA = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    has_aux: bool = False,
    history: bool = False,
) -> Minimum:
    """Minimize ``fun(x, *args) + penalty(x)``, differentiably in all that they depend on.

    Args:
        fun: a smooth function that JAX can trace, returning one number. It may close over traced
            values, and may be NaN or infinite outside its domain.
        x0: the start, an array or a pytree of arrays.
        penalty: one penalty for all of x, or a pytree prefix of `x0` holding penalties and None.
        args: arrays and numbers, or pytrees of them. New values do not recompile.
        solver: ``"auto"`` or ``"fista"``, which are the same, ``"ista"``, or their objects.
        tol: the largest subgradient to accept, relative to the gradient's scale, with each
            coordinate in its own units. By default 1e-10 in float64 and 1e-6 in float32.
        max_iter: 100,000 by default.
        has_aux: whether `fun` returns a pair, of its value and any pytree of arrays.
        history: whether to record the objective after each iteration.

    Returns:
        The minimizer, and whether it was reached.

    Examples:
        >>> def distance(x, target):
        ...     return ((x - target) ** 2).sum() / 2
        >>> found = jaxreg.minimize(distance, np.zeros(2), jaxreg.lasso(1.0), (np.array([3, 0.5]),))
        >>> found.x.round(6).tolist()
        [2.0, 0.0]
    """
    check_solver_options(solver, tol, max_iter)
    method = resolve(solver) or FISTA()
    if not isinstance(method, FISTA):
        raise ValueError(f"solver must be ISTA or FISTA to minimize a function, not {solver}")
    check_call(fun, x0, args)
    with computation() as mode:
        dtype = _working_dtype(mode, x0, args)
        tol = (1e-10 if dtype == np.float64 else 1e-6) if tol is None else float(tol)
        limits = tol, int(max_iter or 100_000)
        detached, task = make_task(fun, stop_gradient(x0), penalty, args, dtype, has_aux)
        accelerate = method.accelerate
        programs, length = _programs(detached), limits[1] * bool(history)

        def solve(numbers: tuple[Task, Array]) -> tuple[Array, Report]:
            return programs.solve(accelerate, length, *numbers, tol, np.int32(limits[1]))

        def tangent(numbers: tuple[Task, Array], *others: Any) -> Array:
            return programs.tangent(numbers[0], *others)

        numbers = task, stop_gradient(method.step_size)
        flat, (status, n_iter, _, values) = rule.with_derivative(solve, tangent, numbers)
        if not mode.transformed and status == Status.INVALID:
            raise ValueError("fun or its gradient is not finite at x0")
        warn_if_unconverged(status, np.nan * status, n_iter, limits, None, lambda: _DOUBT)
        x, value, result = programs.finish(task, flat)
        if history and not mode.transformed:
            values = np.asarray(values)[:n_iter]
        aux = result[1] if has_aux else None
        return mode.deliver(
            Minimum(x, value, status == Status.CONVERGED, n_iter, aux, values), dtype
        )


def _working_dtype(mode: Mode, x0: Any, args: tuple[Any, ...]) -> np.dtype:
    dtypes = [leaf.dtype for leaf in jax.tree.leaves((x0, args)) if hasattr(leaf, "dtype")]
    floats = [dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating)]
    return mode.working_dtype(max(floats, key=lambda d: d.itemsize, default=np.float64))


class _Programs(NamedTuple):
    solve: Callable[..., Any]
    tangent: Callable[..., Array]
    finish: Callable[..., Any]


@functools.lru_cache(maxsize=32)  # JAX's own cache would keep every function and shape ever seen
def _programs(fun: Detached) -> _Programs:
    return _Programs(
        jax.jit(functools.partial(descend, fun), static_argnums=(0, 1)),
        jax.jit(functools.partial(_tangent, fun)),
        jax.jit(functools.partial(_finish, fun)),
    )


def _tangent(
    fun: Detached, task: Task, x: Array, report: Report, tangents: list[Array | None]
) -> Array:
    def gradient(task: Task, x: Array) -> Array:
        return task.gradient(fun, x)

    def proximals(task: Task, step: Array) -> list[LinearMap]:
        return [functools.partial(proximal, step=step) for proximal in task.proximals()]

    step = rule.fixed_point_step(report.metric, task.convex, x.dtype)
    dx = rule.solution_tangent(gradient, proximals, x, step, task, tangents)
    return rule.unless_failed(dx, report.status == Status.CONVERGED)


def _finish(fun: Detached, task: Task, flat: Array) -> tuple[Any, Array, Any]:
    x = task.tree(flat + 0.0)  # turns -0.0 into 0.0
    return x, task.value(fun, x, smooth_only=False), fun(task.closed_over, x, *task.args)
