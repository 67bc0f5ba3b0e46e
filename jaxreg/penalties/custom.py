"""A user's own penalty, ``lam * value(b)``, from JAX functions."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, static
from jaxreg.penalties.base import Family, Penalty, ProximalMap
from jaxreg.penalties.parameters import number
from jaxreg.penalties.printing import written
from jaxreg.penalties.structure import Structure
from jaxreg.storage import Restorable, picklable
from jaxreg.tracing import is_concrete
from jaxreg.tracing.closures import call_detached


@dataclasses.dataclass(frozen=True)
class _Definition(Restorable):
    """The family that `custom_penalty` returns."""

    value: Callable[..., Array]
    prox: Any
    convex: bool
    separable: bool

    def __new__(cls, *fields: Any) -> Self:
        self = super().__new__(cls)
        cls.__init__(self, *fields)  # format 1 stored a named tuple, which skips `__init__`
        return self

    def __call__(self, /, lam: Any = 1.0, **parameters: Any) -> Penalty:
        return _construct(self, lam, **parameters)

    def _stored(self) -> dict[str, Any]:
        return vars(self) | {"value": picklable(self.value), "prox": picklable(self.prox)}


class Custom(Penalty):
    strength: Array
    parameters: tuple[Array, ...]  # flattened, so that lanes can be stacked in front
    layout: tuple[Any, ...] = static()  # their tree structure and shapes
    definition: _Definition = static()

    @property
    def structure(self) -> Structure:
        given = self.definition
        coupling: Any = "entry" if given.separable else "all"
        return Structure(coupling, given.convex, smooth=not given.prox, has_prox=bool(given.prox))

    def value(self, coef: Array) -> Array:
        return self.strength * _value(self, coef)[..., None, None]

    def proximal_map(self, step: Array) -> ProximalMap:
        return lambda v: _prox(self, v, step * self.strength)

    def unpenalized(self) -> Array:
        return self.strength == 0

    def in_each_lane(self, function: Callable[..., Array], result: str, *arrays: Array) -> Array:
        """Call `function` on arrays shaped as the user's coefficients, and on the parameters."""
        structure, shapes = self.layout

        def one_lane(*inputs: Array) -> Array:
            coefs = [x[0] if len(x) == 1 else x.T for x in inputs[: len(arrays)]]
            leaves = map(jnp.reshape, inputs[len(arrays) :], shapes)
            parameters = jax.tree.unflatten(structure, leaves)
            return call_detached(lambda coefs, named: function(*coefs, **named), coefs, parameters)

        axes = ["(k,p)"] * len(arrays) + [f"(one,n{i})" for i in range(len(shapes))]
        mapped = jnp.vectorize(one_lane, signature=f"{','.join(axes)}->{result}")
        return mapped(*arrays, *map(jnp.atleast_2d, self.parameters))

    def __repr__(self) -> str:
        name = getattr(self.definition.value, "__name__", "value")
        structure, shapes = self.layout
        values = [
            flat.reshape(shape) if flat.size == math.prod(shape) else flat  # else one for each lane
            for flat, shape in zip(self.parameters, shapes, strict=True)
        ]
        parameters = jax.tree.unflatten(structure, values)
        return written(f"custom_penalty({name})", self.strength, **parameters)


class Smooth(Custom):
    kind = "smooth"

    def proximal_map(self, step: Array) -> ProximalMap:
        raise ValueError(f"{self} was given no prox. It can still be fitted, through its gradient.")


@jax.jit
def _value(penalty: Custom, coef: Array) -> Array:
    def checked(coef: Array, /, **parameters: Any) -> Array:
        value = jnp.asarray(penalty.definition.value(coef, **parameters), coef.dtype)
        if value.shape:
            raise ValueError(f"value must return one number, but returned shape {value.shape}")
        return value

    return penalty.in_each_lane(checked, "()", coef)


@jax.jit
def _prox(penalty: Custom, v: Array, step: Array) -> Array:
    def checked(v: Array, step: Array, /, **parameters: Any) -> Array:
        step = step if penalty.definition.separable else step.ravel()[0]
        result = jnp.asarray(penalty.definition.prox(v, step, **parameters), v.dtype)
        if result.shape != v.shape:
            raise ValueError(f"prox must return shape {v.shape}, but returned {result.shape}")
        return result.reshape(len(v), -1).T

    return penalty.in_each_lane(checked, "(k,p)", *jnp.broadcast_arrays(v, step))


def _construct(definition: _Definition, lam: Any = 1.0, **parameters: Any) -> Penalty:
    """Families stored in format 1 name this function."""
    arrays = {}
    for name, given in parameters.items():
        try:
            arrays[name] = jax.tree.map(_as_array, given, is_leaf=lambda x: isinstance(x, list))
        except (TypeError, ValueError):
            raise TypeError(f"{name} must be numbers, not {given!r}") from None
    leaves, structure = jax.tree.flatten(arrays)
    layout = (structure, tuple(leaf.shape for leaf in leaves))
    cls = Smooth if definition.prox is None else Custom
    return cls(number(lam, "lam"), tuple(leaf.ravel() for leaf in leaves), layout, definition)


def _as_array(given: Any) -> Array:
    traced = not is_concrete(given)
    return jnp.asarray(given) * 1.0 if traced else np.array(given, float)


def custom_penalty(
    value: Callable[..., jax.Array],
    prox: Callable[..., jax.Array] | None = None,
    *,
    convex: bool = True,
    separable: bool = False,
) -> Family:
    """Make the family ``family(lam, **parameters)``, whose value is ``lam * value(coef)``.

    Both functions are written with JAX, and see coefficients of shape (features,), or
    (features, k) for several outputs. Numbers passed as `parameters` reach them as keywords, and
    can be traced, differentiated and changed without recompiling.

    Args:
        value: ``value(coef, **parameters)``, one number.
        prox: ``prox(v, step, **parameters)``, the minimizer of
            ``step * value(b) + ||b - v||**2 / 2``; `step` includes `lam`. Leave it out if `value`
            is differentiable everywhere.
        convex: pass False if it is not. Fits are then local solutions.
        separable: promises that `prox` works entry by entry, with `step` shaped like `v`. Each
            column then gets its own step, and fits on a CPU get working sets.

    Returns:
        The family.

    Examples:
        >>> positive_part = jaxreg.custom_penalty(
        ...     lambda coef: jax.nn.relu(coef).sum(),
        ...     lambda v, step: jax.nn.relu(v - step) - jax.nn.relu(-v),
        ...     separable=True,
        ... )
        >>> positive_part(0.5).prox([3.0, -1.5]).tolist()
        [2.5, -1.5]
    """
    if not callable(value):
        raise TypeError(f"value must be a function of the coefficients, not {value!r}")
    if prox is not None and not callable(prox):
        raise TypeError(f"prox must be a function of a point and a step, not {prox!r}")
    return _Definition(value, prox, bool(convex), bool(separable))
