"""A user's entrywise penalty, written in JAX, as the NumPy engine needs it.

JAX compiles for each shape, and the user's code may hold values for every feature. So a working set
is put back among all the features for each call, and the lanes are padded to a power of two.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np

from jaxreg.backend import Array, static
from jaxreg.penalties.base import Penalty, ProximalMap
from jaxreg.penalties.structure import Structure
from jaxreg.tracing import eagerly
from jaxreg.tracing.closures import call_compiled

_TINY_STEP = 1e-9  # as a share of a usual one; short enough for the penalty to look linear
_OVERSHOOT = 8.0


def can_run_on_host(penalty: Penalty) -> bool:
    facts = (term.structure for term in penalty.terms)
    return all(each.portable or (each.coupling == "entry" and each.has_prox) for each in facts)


def for_host(penalty: Penalty, n_features: int) -> Penalty:
    """The same penalty in lanes, taking and returning NumPy arrays."""
    if penalty.structure.portable:
        return penalty
    terms = (t if t.structure.portable else OnHost(t, None, n_features) for t in penalty.terms)
    return functools.reduce(operator.add, terms)


class OnHost(Penalty):
    inner: Penalty
    index: Array  # after `take`: each fold's features
    n_features: int = static()

    @property
    def structure(self) -> Structure:
        return self.inner.structure._replace(screens=True)

    def value(self, coef: Array) -> Array:
        return self._call(_value, coef)

    def proximal_map(self, step: Array) -> ProximalMap:
        def proximal(v: Array) -> Array:
            moved = self._call(_prox, v, np.maximum(step, 1e-100))  # the user may divide by it
            return moved.copy() if self.index is None else np.take_along_axis(moved, self.index, -1)

        return proximal

    def kkt_ratio(self, neg_grad: Array, step: Array) -> Array:
        """A tiny step that overshoots the threshold is cut back by just that threshold."""
        point = _OVERSHOOT * _TINY_STEP * step * neg_grad
        cut = abs(point - self.proximal_map(_TINY_STEP * step)(point)) / (_TINY_STEP * step)
        estimate = abs(neg_grad) / np.maximum(cut, 1e-9 * abs(neg_grad) + 1e-300)
        # A prox that jumps, or a bound away from zero, shows only in the real step.
        return np.where(
            self.proximal_map(step)(step * neg_grad) != 0,
            np.maximum(estimate, 1 + 1e-12),
            np.minimum(estimate, 1),
        )

    def dual_points(self, neg_grad: Array) -> list[tuple[Array, Array]]:
        return self._call(_dual_points, neg_grad)

    def unpenalized(self) -> Array:
        free = np.asarray(self.inner.unpenalized())
        if self.index is None or free.shape[-1:] < (2,):
            return free
        return np.take_along_axis(free, self.index, -1)

    def take(self, index: np.ndarray) -> Self:
        return self.replace(index=index)

    def _call(self, method: Callable[..., Any], *arrays: Array) -> Any:
        leaves = jax.tree.leaves(self)
        lanes = np.broadcast_shapes(*(np.shape(each)[:2] for each in (*arrays, *leaves)))
        count = lanes[0] * lanes[1]
        order = np.minimum(np.arange(1 << (count - 1).bit_length()), count - 1)

        def in_a_row(array: Array) -> np.ndarray:
            entries = array.shape[2:]
            return np.broadcast_to(array, (*lanes, *entries)).reshape(count, *entries)[order, None]

        def among_all(array: Array, elsewhere: float) -> np.ndarray:
            wide = np.full((*lanes, arrays[0].shape[2], self.n_features), elsewhere)
            if self.index is None:
                wide[:] = array
            else:
                np.put_along_axis(wide, self.index, array, -1)
            return wide

        wide = list(map(among_all, arrays, (0.0, 1.0)))  # a point, and perhaps its steps
        with jax.enable_x64(True), eagerly():
            result = call_compiled(method, *jax.tree.map(in_a_row, (self.inner, *wide)))
        return jax.tree.map(lambda a: np.asarray(a)[:count].reshape(*lanes, *a.shape[2:]), result)


def _value(penalty: Penalty, coef: Array) -> Array:
    return penalty.value(coef)


def _prox(penalty: Penalty, v: Array, step: Array) -> Array:
    return penalty.proximal_map(step)(v)


def _dual_points(penalty: Penalty, neg_grad: Array) -> list[tuple[Array, Array]]:
    return penalty.dual_points(neg_grad)
