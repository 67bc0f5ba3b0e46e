"""The few operations that NumPy and JAX spell differently.

Penalties, losses and operators are written once against these, and run on NumPy arrays in the
host engine and on JAX arrays in compiled solvers and derivative rules.

Inside the package, coefficients have shape ``(folds, lambdas, responses, features)`` and linear
predictors ``(folds, lambdas, responses, rows)``. One (fold, lambda) pair is a *lane*. Anything
with one value per lane keeps two trailing axes of length 1, so that it broadcasts. `neg_grad` is
the loss's negative gradient in the coefficients, which at a solution the penalty balances.
"""

import abc
import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.tracing import is_traced
from jaxreg.tracing.batches import largest_in_batch
from jaxreg.tracing.modes import loop

Array: TypeAlias = Any  # a NumPy array, a JAX array or a tracer
T = TypeVar("T")

_HOST_TYPES = (np.ndarray, np.generic, float, int)


def namespace(*arrays: Array) -> Any:
    """Return ``jax.numpy`` if any argument is a JAX array, else ``numpy``."""
    for array in arrays:
        if not isinstance(array, _HOST_TYPES) and isinstance(array, jax.Array):
            return jnp
    return np


def static(**options: Any) -> Any:
    """Mark a field of a `pytree` class as structure rather than data."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field, static))
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass that JAX transformations see through."""
    frozen = dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
    fields = dataclasses.fields(frozen)  # type: ignore[arg-type]
    fixed = [field.name for field in fields if field.metadata.get("static")]
    data = [field.name for field in fields if field.name not in fixed]
    read = operator.attrgetter(*data, *fixed, "__class__", "__class__")  # two always give a tuple

    # `register_dataclass` makes two classes with equally many fields compare as one structure, so
    # that `jit` can run a lasso's program for a ridge. Here the class is part of the structure.
    def flatten(self: Any) -> tuple[Any, Any]:
        values = read(self)
        return values[: len(data)], values[len(data) :]

    def with_keys(self: Any) -> tuple[list[Any], Any]:
        values, structure = flatten(self)
        return list(zip(map(jax.tree_util.GetAttrKey, data), values, strict=True)), structure

    def unflatten(structure: Any, values: Any) -> T:
        self = object.__new__(cls)
        vars(self).update(zip(data + fixed, (*values, *structure), strict=False))
        return self

    jax.tree_util.register_pytree_with_keys(frozen, with_keys, unflatten, flatten)
    return frozen


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field, static))
class Extensible(abc.ABC):  # noqa: B024
    """The base of what users may subclass. Every subclass becomes a `pytree`."""

    def __init_subclass__(cls) -> None:
        if "__init__" in vars(cls):
            raise TypeError(
                f"{cls.__name__} must list its numbers as fields, such as `strength: float`, "
                "instead of defining __init__: JAX rebuilds it from those fields"
            )
        if "structure" in cls.__annotations__ and "ClassVar" not in str(
            cls.__annotations__["structure"]
        ):
            raise TypeError(
                f"{cls.__name__} must set `structure = ...` without an annotation, which would "
                "make it one of its numbers"
            )
        pytree(cls)


def matmul(a: Array, b: Array) -> Array:
    if namespace(a, b) is np:
        return a @ b
    # Accelerators otherwise round float32 operands to 10 bits. Float64 is never rounded, and asking
    # for precision makes a CPU's product with one vector several times slower.
    narrow = jnp.result_type(a, b) != np.float64
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST if narrow else None)


def lane_product(matrices: Array, vectors: Array) -> Array:
    """Multiply all of each fold's `vectors`, of shape (folds, ..., m), by its matrix.

    A square one must be symmetric, which spares XLA a transposition.
    """
    flat = vectors.reshape(len(vectors), -1, vectors.shape[-1])
    if namespace(matrices, vectors) is np:
        found = flat @ (matrices if matrices.shape[1] == matrices.shape[2] else matrices.mT)
    elif len(flat) == 1:
        found = _product(matrices[0], flat[0])
    else:
        found = jax.vmap(_product)(matrices, flat)
    return found.reshape(*vectors.shape[:-1], matrices.shape[-2])


@jax.custom_batching.custom_vmap
def _product(matrix: Array, vectors: Array) -> Array:
    """XLA is fastest with a lone vector on the right, and with several on the left."""
    if len(vectors) == 1:
        return matmul(matrix, vectors[0])[None]
    return matmul(vectors, matrix if len(matrix) == matrix.shape[1] else matrix.T)


@_product.def_vmap
def _(size: int, batched: list[bool], matrix: Array, vectors: Array) -> tuple[Array, bool]:
    if batched[0]:
        return jax.vmap(_product.fun, (0, 0 if batched[1] else None))(matrix, vectors), True
    found = _product(matrix, vectors.reshape(-1, vectors.shape[-1]))
    return found.reshape(*vectors.shape[:-1], len(matrix)), True


def clip(x: Array, lower: Array, upper: Array) -> Array:
    """Clip, with the bound's derivative at a tie where ``jnp.clip`` would average the two."""
    if namespace(x, lower, upper) is np:
        return np.minimum(np.maximum(x, lower), upper)
    return jnp.where(x >= upper, upper, jnp.where(x <= lower, lower, x))


def ratio(numerator: Array, denominator: Array, otherwise: float = 0.0) -> Array:
    """Divide, giving `otherwise` (and a finite derivative) where the denominator is zero."""
    xp = namespace(numerator, denominator)
    nonzero = denominator != 0
    return xp.where(nonzero, numerator / xp.where(nonzero, denominator, 1), otherwise)


def root(x: Array) -> Array:
    """The square root, with derivative 0 at 0."""
    if namespace(x) is np:
        return np.sqrt(x)
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


def lane_sum(x: Array) -> Array:
    return x.sum(axis=(-2, -1), keepdims=True)


def lane_dot(a: Array, b: Array) -> Array:
    if namespace(a, b) is np:  # spares an array of the products
        return np.vecdot(a, b).sum(axis=-1)[..., None, None]
    return lane_sum(a * b)


def lane_max(x: Array) -> Array:
    return x.max(axis=(-2, -1), keepdims=True)


def stop_gradient(tree: T) -> T:
    return jax.tree.map(lambda x: jax.lax.stop_gradient(x) if is_traced(x) else x, tree)


def while_loop(xp: Any, keep_going: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
    if xp is jnp:
        return loop(keep_going, step, state)
    while keep_going(state):
        state = step(state)
    return state


def only_where(needed: Array, compute: Callable[[], T], otherwise: T) -> T:
    """``compute()`` where `needed`. Under `vmap`, it runs only if some element needs it."""

    def replaced() -> T:
        return jax.tree.map(lambda a, b: jnp.where(needed, a, b), compute(), otherwise)

    return jax.lax.cond(largest_in_batch(needed.any(), None), replaced, lambda: otherwise)


def bisect(is_above: Callable[[Array], Array], lower: Array, upper: Array, steps: int) -> Array:
    """Halve a bracket `steps` times around the point where `is_above` turns true; give its top."""
    xp = namespace(lower, upper)

    def halve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        done, low, high = state
        middle = (low + high) / 2
        above = is_above(middle)
        return done + 1, xp.where(above, low, middle), xp.where(above, middle, high)

    return while_loop(xp, lambda state: state[0] < steps, halve, (0, lower, upper))[2]


def as_floats(tree: T, xp: Any, dtype: Any) -> T:
    """Move every leaf to `xp`, and the floating-point ones to `dtype`."""

    def convert(leaf: Array) -> Array:
        floating = isinstance(leaf, int | float) or jnp.issubdtype(leaf.dtype, jnp.floating)
        if isinstance(leaf, np.ndarray):
            leaf = leaf[
                ...
            ]  # a new view, which JAX has not converted before: see tracing/closures.py
        return xp.asarray(leaf, dtype=dtype if floating else None)

    return jax.tree.map(convert, tree)


def in_dtype(tree: T, dtype: Any) -> T:
    """Convert the floating-point leaves to `dtype`, each where it is."""
    return jax.tree.map(lambda leaf: as_floats(leaf, namespace(leaf), dtype), tree)


def concatenated(parts: Sequence[T], axis: int = 0) -> T:
    """Join pytrees of arrays, leaf by leaf. A lone one is not copied."""
    if len(parts) == 1:
        return parts[0]
    return jax.tree.map(lambda *leaves: namespace(*leaves).concatenate(leaves, axis), *parts)
