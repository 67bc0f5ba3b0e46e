"""ISTA and FISTA for any smooth function of a pytree, plus penalties."""

import functools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, as_floats, pytree, stop_gradient
from jaxreg.fitting.notices import warn_if_unconverged
from jaxreg.fitting.options import check_solver_options
from jaxreg.fitting.precision import Mode, computation
from jaxreg.implicit import rule
from jaxreg.implicit.maps import LinearMap
from jaxreg.optimize.placement import parts, penalized_arrays, penalties_in
from jaxreg.optimize.stages import Report, descend
from jaxreg.optimize.task import Task
from jaxreg.penalties import Penalty, lanes
from jaxreg.penalties.checks import check_user_terms
from jaxreg.problem import Status
from jaxreg.solvers.auto import resolve
from jaxreg.solvers.first_order.solver import FISTA
from jaxreg.storage import Stored
from jaxreg.tracing import is_traced
from jaxreg.tracing.closures import Detached, detach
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

    Examples:
        >>> jaxreg.minimize(lambda x: (x - 3) ** 2, 0.0, jaxreg.lasso(2.0))  # doctest: +ELLIPSIS
        Minimum(value 5, 1 of 1 nonzero, converged after ... iterations)
    """

    x: PyTree
    value: NDArray
    converged: NDArray
    n_iter: NDArray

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
    if not callable(fun):
        raise TypeError(f"fun must be a function, not {fun!r}")
    if not isinstance(args, tuple):
        raise TypeError("args must be a tuple: write args=(value,) for one argument")
    with computation() as mode:
        dtype = _working_dtype(mode, x0, args)
        tol = (1e-10 if dtype == np.float64 else 1e-6) if tol is None else float(tol)
        limits = tol, int(max_iter or 100_000)
        detached, task = _prepare(fun, x0, penalty, args, dtype)
        programs = _programs(detached)

        def solve(task: Task) -> tuple[Array, Report]:
            return programs.solve(method.accelerate, task, tol, np.int32(limits[1]))

        flat, (status, n_iter, _) = rule.with_derivative(solve, programs.tangent, task)
        if not mode.transformed and status == Status.INVALID:
            raise ValueError("fun or its gradient is not finite at x0")
        warn_if_unconverged(status, np.nan * status, n_iter, limits, None, lambda: _DOUBT)
        x, value = programs.finish(task, flat)
        return mode.deliver(Minimum(x, value, status == Status.CONVERGED, n_iter), dtype)


def _working_dtype(mode: Mode, x0: Any, args: tuple[Any, ...]) -> np.dtype:
    for name, tree in (("x0", x0), ("args", args)):
        for leaf in jax.tree.leaves(tree):
            kind = getattr(getattr(leaf, "dtype", None), "kind", "O")
            if not isinstance(leaf, numbers.Real) and kind in "cOSU":
                raise TypeError(f"{name} must hold real arrays and numbers, not {leaf!r}")
    if not sum(map(np.size, jax.tree.leaves(x0))):
        raise ValueError("x0 must hold at least one number")
    dtypes = [leaf.dtype for leaf in jax.tree.leaves((x0, args)) if hasattr(leaf, "dtype")]
    floats = [dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating)]
    return mode.working_dtype(max(floats, key=lambda d: d.itemsize, default=np.float64))


def _prepare(
    fun: Callable[..., Array], x0: Any, penalty: Any, args: tuple[Any, ...], dtype: np.dtype
) -> tuple[Detached, Task]:
    """Convert and check the input, and turn what `fun` closes over into arguments."""
    penalties_in(penalty)
    x0 = jax.tree.map(lambda leaf: jnp.asarray(stop_gradient(leaf), dtype), x0)
    parts(penalty, x0)
    for own, array in penalized_arrays(penalty, x0):
        n = len(array) if array.ndim else 1
        check_user_terms(lanes.single_lane(own.bind(n, None)), (array.size // max(n, 1), n))
    args = jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, int) else leaf, args)
    penalty, args = as_floats((penalty, args), jnp, dtype)
    detached, closed_over = detach(fun, x0, *args)
    results = detached.jaxpr.out_avals
    if [result.shape for result in results] != [()] or detached.structures[1].num_nodes > 1:
        raise ValueError(f"fun must return one number, but returns {results}")
    return detached, Task(x0, penalty, args, closed_over)


class _Programs(NamedTuple):
    solve: Callable[..., Any]
    tangent: Callable[..., Array]
    finish: Callable[..., Any]


@functools.lru_cache(maxsize=32)  # JAX's own cache would keep every function and shape ever seen
def _programs(fun: Detached) -> _Programs:
    return _Programs(
        jax.jit(functools.partial(descend, fun), static_argnums=0),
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


def _finish(fun: Detached, task: Task, flat: Array) -> tuple[Any, Array]:
    x = task.tree(flat + 0.0)  # turns -0.0 into 0.0
    return x, task.value(fun, x, smooth_only=False)
