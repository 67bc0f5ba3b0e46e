"""JAX's strict modes and `shard_map`, which check a caller's code and need not reach into ours."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax

T = TypeVar("T")


@contextlib.contextmanager
def lenient() -> Iterator[None]:
    """Lanes broadcast, masks multiply numbers, and NaN marks what is unknown: all on purpose.

    Derivative rules need it again, since they run after the call that they belong to has returned.
    """
    with (
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
    ):
        yield


def varying_axes(tree: Any) -> frozenset[Any]:
    """The axes of a `shard_map` along which any leaf differs from device to device."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return frozenset()
    types = (
        a if isinstance(a, jax.core.ShapedArray) else jax.typeof(a) for a in jax.tree.leaves(tree)
    )
    return frozenset().union(*(each.manual_axis_type.varying for each in types))


def varying(tree: T, axes: frozenset[Any]) -> T:
    """Mark every leaf as differing along `axes`."""

    def cast(leaf: Any) -> Any:
        missing = tuple(axes - varying_axes(leaf))
        return jax.lax.pcast(leaf, missing, to="varying") if missing else leaf

    return jax.tree.map(cast, tree) if axes else tree


def loop(keep_going: Callable[[T], Any], step: Callable[[T], T], state: T) -> T:
    """`jax.lax.while_loop`, which under `shard_map` wants to know from the start what will vary."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return jax.lax.while_loop(keep_going, step, state)
    axes = varying_axes((state, jax.eval_shape(lambda s: (step(s), keep_going(s)), state)))
    return jax.lax.while_loop(keep_going, lambda s: varying(step(s), axes), varying(state, axes))


def repeat(count: Any, step: Callable[[Any, T], T], state: T) -> T:
    """`jax.lax.fori_loop` from 0, as a `loop`."""
    start = (0 * count, state)
    return loop(lambda s: s[0] < count, lambda s: (s[0] + 1, step(*s)), start)[1]
