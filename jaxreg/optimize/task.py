"""A function of a pytree and its penalties, as the solvers see them: functions of one row."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxreg.backend import Array
from jaxreg.optimize.placement import map_parts, penalized_arrays, penalties_in
from jaxreg.penalties import Penalty
from jaxreg.penalties.base import all_of
from jaxreg.penalties.trees import prox_of_array, shared
from jaxreg.problem import composite
from jaxreg.tracing.closures import Detached


class Task(NamedTuple):
    """The numbers of one call."""

    x0: Any
    penalties: Any
    args: tuple[Any, ...]
    closed_over: list[Array]

    def tree(self, x: Array) -> Any:
        return ravel_pytree(self.x0)[1](x[0])

    def value(self, fun: Detached, tree: Any, *, smooth_only: bool) -> Array:
        return fun(self.closed_over, tree, *self.args) + sum(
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
