"""A function of a pytree and its penalties, as the solvers see them: functions of one row."""

import functools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxreg.backend import Array, as_floats
from jaxreg.penalties import Penalty, lanes
from jaxreg.penalties.base import all_of
from jaxreg.penalties.checks import check_user_terms
from jaxreg.penalties.placement import map_parts, penalized_arrays, penalties_in
from jaxreg.penalties.trees import prox_of_array, shared
from jaxreg.problem import composite
from jaxreg.tracing.closures import Detached, detach
from jaxreg.tracing.modes import varying, varying_axes


class Task(NamedTuple):
    """The numbers of one call."""

    x0: Any
    penalties: Any
    args: tuple[Any, ...]
    closed_over: list[Array]

    def tree(self, x: Array) -> Any:
        return ravel_pytree(self.x0)[1](x[0])

    def value(self, fun: Detached, tree: Any, *, smooth_only: bool) -> Array:
        return jax.tree.leaves(fun(self.closed_over, tree, *self.args))[0] + sum(
            term(array)
            for penalty, array in penalized_arrays(self.penalties, tree)
            for term in penalty.terms
            if term.structure.smooth or not smooth_only
        )

    def gradient(self, fun: Detached, x: Array) -> Array:
        smooth = jax.value_and_grad(lambda x: self.value(fun, self.tree(x), smooth_only=True))
        value, gradient = smooth(x)
        # Outside the domain, as for the logarithm of a negative number, a gradient may look fine.
        return gradient * jnp.where(jnp.isfinite(value), 1, jnp.nan).astype(x.dtype)

    def proximals(self) -> tuple[Callable[..., Array], ...]:
        """Map k applies the k-th piece of every penalty that has one. Its steps are `evened`."""

        def pieces(penalty: Penalty | None) -> tuple[Penalty, ...]:
            return () if penalty is None else composite.nonsmooth_part(penalty).pieces

        def proximal(k: int, x: Array, step: Array) -> Array:
            def shrink(penalty: Penalty | None, array: Array, steps: Array) -> Array:
                own = pieces(penalty)
                return prox_of_array(own[k], array, steps) if k < len(own) else array

            return self._map(shrink, x, step)

        count = max((len(pieces(each)) for each in penalties_in(self.penalties)), default=1)
        return tuple(functools.partial(proximal, k) for k in range(count))

    def evened(self, metric: Array) -> Array:
        """The metric, averaged over the coordinates that a prox couples."""

        def even(penalty: Penalty | None, array: Array) -> Array:
            return array if penalty is None else shared(composite.nonsmooth_part(penalty), array)

        return self._map(even, metric)

    def _map(self, change: Callable[..., Array], *rows: Array) -> Array:
        return as_row(map_parts(change, self.penalties, *map(self.tree, rows)))

    @property
    def convex(self) -> bool:
        return all(penalty.structure.convex for penalty in penalties_in(self.penalties))

    def is_valid(self) -> Array:
        return all_of(penalty.is_valid() for penalty in penalties_in(self.penalties))


def as_row(tree: Any) -> Array:
    return ravel_pytree(tree)[0][None]


def check_call(fun: Any, x0: Any, args: Any) -> None:
    if not callable(fun):
        raise TypeError(f"fun must be a function, not {fun!r}")
    if not isinstance(args, tuple):
        raise TypeError("args must be a tuple: write args=(value,) for one argument")
    for name, tree in (("x0", x0), ("args", args)):
        for leaf in jax.tree.leaves(tree):
            kind = getattr(getattr(leaf, "dtype", None), "kind", "O")
            if not isinstance(leaf, numbers.Real) and kind in "cOSU":
                raise TypeError(f"{name} must hold real arrays and numbers, not {leaf!r}")
    if not sum(map(np.size, jax.tree.leaves(x0))):
        raise ValueError("x0 must hold at least one number")


def make_task(
    fun: Callable[..., Any],
    x0: Any,
    penalty: Any,
    args: tuple[Any, ...],
    dtype: np.dtype,
    has_aux: bool = False,
) -> tuple[Detached, Task]:
    """Convert and check the input, and turn what `fun` closes over into arguments."""
    penalties_in(penalty)
    x0 = jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), x0)
    for own, array in penalized_arrays(penalty, x0):
        n = len(array) if array.ndim else 1
        check_user_terms(lanes.single_lane(own.bind(n, None)), (array.size // max(n, 1), n))
    args = jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, int) else leaf, args)
    penalty, args = as_floats((penalty, args), jnp, dtype)
    detached, closed_over = detach(fun, x0, *args)
    # Under `shard_map`, x will differ between devices wherever the objective does.
    if axes := varying_axes((x0, penalty, detached.jaxpr.out_avals[:1])):
        x0 = varying(x0, axes)
        detached, closed_over = detach(fun, x0, *args)
    result = jax.tree.unflatten(detached.structures[1], detached.jaxpr.out_avals)
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    value = (result[0] if is_pair else None) if has_aux else result
    if getattr(value, "shape", None) != ():
        wanted = "one number and its aux" if has_aux else "one number"
        hint = ". For a pair, pass has_aux=True" * (is_pair and not has_aux)
        raise ValueError(f"fun must return {wanted}, but returns {result}{hint}")
    return detached, Task(x0, penalty, args, closed_over)
