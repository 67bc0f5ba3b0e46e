"""Turning the arrays and tracers that a function closes over into arguments.

`jax.closure_convert` caches its trace. That keeps stale values, and it keeps alive JAX's 64-bit
view of closed-over NumPy arrays, which then breaks the caller's own 32-bit code.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from jaxreg.backend import Array, is_traced


@dataclasses.dataclass(frozen=True)
class _Converted:
    """Equal for the same function and the same trace, so that compiled code is reused."""

    original: int
    text: str
    structure: Any
    jaxpr: Any = dataclasses.field(compare=False)
    keep_alive: Any = dataclasses.field(compare=False)  # so that `original` is not reused

    def __call__(self, x: Any, args: Any, closed_over: list[Array]) -> Array:
        return jaxpr_as_fun(self.jaxpr)(*closed_over, *jax.tree.leaves((x, args)))[0]


def without_closure(fun: Callable[..., Array], x: Any, args: Any) -> tuple[Any, list[Array]]:
    """Return g and c such that ``g(x, args, c) == fun(x, *args)``."""
    traced, result = jax.make_jaxpr(functools.partial(fun), return_shape=True)(x, *args)
    if getattr(result, "shape", None) != ():
        raise ValueError(f"fun must return one number, but returns {result}")
    closed_over = [
        value if is_traced(value) or isinstance(value, jax.Array) else jnp.asarray(np.array(value))
        for value in traced.consts
    ]

    def evaluate(closed_over: list[Array], leaves: list[Array]) -> list[Array]:
        return jax.core.eval_jaxpr(traced.jaxpr, closed_over, *leaves)

    jaxpr = jax.make_jaxpr(evaluate)(closed_over, jax.tree.leaves((x, args)))  # holds no constants
    return _Converted(id(fun), str(jaxpr), jax.tree.structure((x, args)), jaxpr, fun), closed_over
