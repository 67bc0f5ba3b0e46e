"""Eager or traced. This package holds every use of JAX's extension interfaces.

A call learns once, from `is_transformed`, whether it runs under `jit`, `vmap` or `grad`. Values
that are concrete even then stay in NumPy, where they keep their precision and cost no compilation.
"""

from typing import Any

import jax
from jax.extend.core import find_top_trace

eagerly = jax.core.eval_context
"""A context in which JAX computes on concrete values at once, even under a caller's `jit`."""

with eagerly():
    _EAGER = type(find_top_trace(()))


def is_transformed() -> bool:
    return type(find_top_trace(())) is not _EAGER


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def is_concrete(tree: Any) -> bool:
    return not any(map(is_traced, jax.tree.leaves(tree)))


def surely(condition: Any) -> bool:
    """Whether a condition is known to hold. A traced one is not known."""
    return not is_traced(condition) and bool(condition)
