"""Tracing a user's function apart from the NumPy arrays that it closes over.

JAX converts a NumPy array once, and reuses that conversion in either precision for as long as some
trace holds it. jaxreg traces in 64-bit mode for 32-bit callers, so a trace of ours could break
the caller's own code, and a trace of theirs could break ours.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprTypeError, check_jaxpr, jaxpr_as_fun

from jaxreg.backend import Array
from jaxreg.tracing import is_concrete, is_transformed


@dataclasses.dataclass(frozen=True)
class Detached:
    """Equal for the same function and the same trace, so that compiled code is reused."""

    original: int
    text: str
    structures: tuple[Any, Any]  # of the arguments and of the result
    jaxpr: Any = dataclasses.field(compare=False)
    keep_alive: Any = dataclasses.field(compare=False)  # so that `original` is not reused

    def __call__(self, closed_over: list[Array], *arguments: Any) -> Any:
        results = jaxpr_as_fun(self.jaxpr)(*closed_over, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(self.structures[1], results)


def detach(function: Callable[..., Any], *arguments: Any) -> tuple[Detached, list[Array]]:
    """Return g and c such that ``g(c, *arguments) == function(*arguments)``.

    `c` holds copies of the arrays, and the tracers, that `function` closes over.
    """
    traced, result = trace(function, *arguments)
    closed_over = [
        value if isinstance(value, jax.Array) else jnp.asarray(np.array(value))
        for value in traced.consts
    ]

    def evaluate(closed_over: list[Array], leaves: list[Array]) -> list[Array]:
        return jax.core.eval_jaxpr(traced.jaxpr, closed_over, *leaves)

    jaxpr = jax.make_jaxpr(evaluate)(closed_over, jax.tree.leaves(arguments))  # holds no constants
    structures = (jax.tree.structure(arguments), jax.tree.structure(result))
    return Detached(id(function), str(jaxpr), structures, jaxpr, function), closed_over


def call_detached(function: Callable[..., Any], *arguments: Any) -> Any:
    """``function(*arguments)``, for use inside a trace that JAX will keep."""
    detached, closed_over = detach(function, *arguments)
    return detached(closed_over, *arguments)


def trace(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Any]:
    """The function's jaxpr and the shapes of its result, with every array in today's precision."""
    if isinstance(function, jax.stages.Wrapped):  # `jit` would keep a trace of its own
        function = getattr(function, "__wrapped__", function)

    def attempt() -> tuple[Any, Any]:
        # A new `partial` each time, or JAX would keep the trace and its stale values.
        traced, result = jax.make_jaxpr(functools.partial(function), return_shape=True)(*arguments)
        check_jaxpr(traced.jaxpr)
        return traced, result

    try:
        return attempt()
    except (TypeError, JaxprTypeError) as error:
        if not ("32" in str(error) and "64" in str(error)):
            raise
    jax.clear_caches()  # the only way to make JAX forget a conversion
    return attempt()


def closes_over_tracers(function: Callable[..., Any], *arguments: Any) -> bool:
    return is_transformed() and not is_concrete(trace(function, *arguments)[0].consts)


call_compiled = jax.jit(call_detached, static_argnums=0)
