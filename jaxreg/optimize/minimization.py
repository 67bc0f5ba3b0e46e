"""ISTA and FISTA for any smooth function of a pytree, plus penalties."""

import functools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxreg.backend import Array, as_floats, is_traced, pytree, ratio, stop_gradient
from jaxreg.derivatives import implicit
from jaxreg.derivatives.fits import fixed_point_step, unless_failed
from jaxreg.derivatives.split_sums import split_tangent
from jaxreg.fitting.job import check_solver_options
from jaxreg.fitting.notices import warn_if_unconverged
from jaxreg.fitting.precision import Mode, computation
from jaxreg.optimize.closures import without_closure
from jaxreg.optimize.placement import as_array, map_parts, parts, penalties_in
from jaxreg.penalties import Penalty
from jaxreg.problem import Status, composite
from jaxreg.solvers.proximal_gradient import Composite, proximal_gradient
from jaxreg.solvers.solution import Settings


@pytree
class Minimum:
    """The result of `minimize`.

    Attributes:
        x: the minimizer, with the structure of `x0`.
        value: the function plus the penalties there.
        converged: whether the tolerance was reached.
        n_iter: iterations taken.
    """

    x: Any
    value: Array
    converged: Array
    n_iter: Array

    def __repr__(self) -> str:
        if is_traced(self.value) or np.ndim(self.value):
            return f"Minimum(value of shape {np.shape(self.value)})"
        leaves = jax.tree.leaves(self.x)
        size = f"{sum(map(np.count_nonzero, leaves))} of {sum(map(np.size, leaves))} nonzero"
        state = "converged" if self.converged else "NOT converged"
        return f"Minimum(value {self.value:.6g}, {size}, {state} after {self.n_iter} iterations)"


def minimize(
    fun: Callable[..., Array],
    x0: Any,
    penalty: Any = None,
    args: tuple[Any, ...] = (),
    *,
    solver: str = "auto",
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
        solver: ``"auto"`` or ``"fista"``, which are the same, or ``"ista"``.
        tol: the largest subgradient to accept, relative to the gradient's scale. By default 1e-10
            in float64 and 1e-6 in float32.
        max_iter: 100,000 by default.
    """
    check_solver_options(solver, tol, max_iter)
    if not callable(fun):
        raise TypeError(f"fun must be a function, not {fun!r}")
    if not isinstance(args, tuple):
        raise TypeError("args must be a tuple: write args=(value,) for one argument")
    with computation() as mode:
        dtype = _working_dtype(mode, x0, args)
        tol = (1e-10 if dtype == np.float64 else 1e-6) if tol is None else float(tol)
        settings = Settings(solver, tol, int(max_iter or 100_000), polish=False)
        fun, task = _prepare(fun, x0, penalty, args, dtype)
        programs = _programs(fun)

        def solve(task: _Task) -> tuple[Array, Any]:
            return programs.solve(solver != "ista", task, tol, np.int32(settings.max_iter))

        flat, (status, n_iter) = implicit.with_derivative(solve, programs.tangent, task)
        if not mode.transformed and status == Status.INVALID:
            raise ValueError("fun or its gradient is not finite at x0")
        warn_if_unconverged(status, np.nan * status, n_iter, settings, None)
        x, value = programs.finish(task, flat)
        return mode.deliver(Minimum(x, value, status == Status.CONVERGED, n_iter), dtype)


class _Task(NamedTuple):
    """The numbers of one call. Its methods see x as one row, as the solvers do."""

    x0: Any
    penalties: Any
    args: tuple[Any, ...]

    def tree(self, x: Array) -> Any:
        return ravel_pytree(self.x0)[1](x[0])

    def cost(self, x: Any, smooth: bool) -> Array:
        return sum(
            term(as_array(subtree)[0])
            for penalty, subtree in parts(self.penalties, x)
            for term in (penalty.terms if penalty is not None else ())
            if term.smooth == smooth
        )

    def gradient(self, fun: Callable[..., Array], x: Array) -> Array:
        def smooth(x: Array) -> Array:
            tree = self.tree(x)
            return fun(tree, *self.args) + self.cost(tree, smooth=True)

        value, gradient = jax.value_and_grad(smooth)(x)
        # Outside the domain, as for the logarithm of a negative number, a gradient may look fine.
        return gradient * jnp.where(jnp.isfinite(value), 1, jnp.nan).astype(x.dtype)

    def proximals(self) -> tuple[Callable[..., Array], ...]:
        """Map k applies the k-th piece of every penalty that has one."""

        def pieces(penalty: Penalty | None) -> tuple[Penalty, ...]:
            return () if penalty is None else composite.rough_part(penalty).pieces

        def proximal(k: int, x: Array, step: Array) -> Array:
            def shrink(penalty: Penalty | None, array: Array) -> Array:
                own = pieces(penalty)
                return own[k].prox(array, step.reshape(())) if k < len(own) else array

            return ravel_pytree(map_parts(shrink, self.penalties, self.tree(x)))[0][None]

        count = max((len(pieces(each)) for each in penalties_in(self.penalties)), default=1)
        return tuple(functools.partial(proximal, k) for k in range(count))

    def curvature(self, fun: Callable[..., Array], x: Array, gradient: Array) -> Array:
        """The Hessian's typical size at x, from one difference of gradients; 0 if unknown."""
        signs = np.random.default_rng(0).choice([-1.0, 1.0], x.shape).astype(x.dtype)
        move = jnp.finfo(x.dtype).eps ** 0.3 * jnp.where(x.any(), abs(x).max(), 1) * signs
        change = self.gradient(fun, x + move) - gradient
        return jnp.nan_to_num(_norm(change) / _norm(move), posinf=0)

    @property
    def convex(self) -> bool:
        return all(penalty.convex for penalty in penalties_in(self.penalties))


def _norm(x: Array) -> Array:
    largest = abs(x).max()  # squares would underflow in float32
    return (largest * jnp.sqrt((ratio(x, largest) ** 2).sum())).reshape(1, 1)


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
) -> tuple[Callable[..., Array], _Task]:
    """Convert and check the input, and turn what `fun` closes over into arguments."""
    penalties_in(penalty)
    x0 = jax.tree.map(lambda leaf: jnp.asarray(stop_gradient(leaf), dtype), x0)
    parts(penalty, x0)
    args = jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, int) else leaf, args)
    penalty, args = as_floats((penalty, args), jnp, dtype)
    converted, closed_over = without_closure(fun, x0, args)
    return converted, _Task(x0, penalty, (args, closed_over))


class _Programs(NamedTuple):
    solve: Callable[..., Any]
    tangent: Callable[..., Array]
    finish: Callable[..., Any]


@functools.lru_cache(maxsize=32)  # JAX's own cache would keep every function and shape ever seen
def _programs(fun: Callable[..., Array]) -> _Programs:
    return _Programs(
        jax.jit(functools.partial(_solve, fun), static_argnums=0),
        jax.jit(functools.partial(_tangent, fun)),
        jax.jit(functools.partial(_finish, fun)),
    )


def _solve(
    fun: Callable[..., Array], accelerate: bool, task: _Task, tol: Array, max_iter: Array
) -> tuple[Array, tuple[Array, Array]]:
    start = ravel_pytree(task.x0)[0][None]
    eps, first = jnp.finfo(start.dtype).eps, task.gradient(fun, start)
    valid = jnp.isfinite(first).all()

    def reached(x: Array, residual: Array) -> Array:
        gradient = task.gradient(fun, x)
        # The first gradient is no guide if the start was far away, so the local scale caps it.
        local = task.curvature(fun, x, gradient) * (_norm(x) + eps**0.5 * _norm(start))
        scale = jnp.minimum(jnp.maximum(_norm(first), _norm(gradient)), local + _norm(gradient))
        return _norm(residual) <= tol * scale + 4 * eps * (local + _norm(gradient)) * (tol > 0)

    curvature = task.curvature(fun, start, first)
    objective = Composite(
        functools.partial(task.gradient, fun),
        task.proximals(),
        jnp.where(curvature > 0, curvature, 1),
        longest_step=1e12 if task.convex else 1.0,
    )
    x, residual, n_iter = proximal_gradient(
        objective, start, lambda x, residual: reached(x, residual) | ~valid, max_iter, accelerate
    )
    status = jnp.where(reached(x, residual)[0, 0], Status.CONVERGED, Status.UNFINISHED)
    return x, (jnp.where(valid, status, Status.INVALID), n_iter[0, 0])


def _tangent(
    fun: Callable[..., Array], task: _Task, x: Array, report: Any, tangents: list[Array | None]
) -> Array:
    def gradient(task: _Task, x: Array) -> Array:
        return task.gradient(fun, x)

    def proximals(task: _Task, step: Array) -> list[implicit.LinearMap]:
        return [functools.partial(proximal, step=step) for proximal in task.proximals()]

    curvature = stop_gradient(task.curvature(fun, x, gradient(task, x)))
    step = fixed_point_step(jnp.where(curvature > 0, curvature, 1), task.convex)
    if len(task.proximals()) > 1:
        dx = split_tangent(gradient, proximals, x, step, task, tangents)
    else:
        dx = implicit.solution_tangent(
            gradient, lambda task, v: proximals(task, step)[0](v), x, step, task, tangents
        )
    return unless_failed(dx, report[0])


def _finish(fun: Callable[..., Array], task: _Task, flat: Array) -> tuple[Any, Array]:
    x = task.tree(flat + 0.0)  # turns -0.0 into 0.0
    return x, fun(x, *task.args) + task.cost(x, smooth=True) + task.cost(x, smooth=False)
