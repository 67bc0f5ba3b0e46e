"""What `vmap` alone does badly: loops that wait for a whole batch, and facts about all of it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, Literal

Arrays = Sequence[Any]


def in_chunks(
    function: Callable[[Arrays], Arrays], batched: Sequence[bool], at_once: int, arrays: Arrays
) -> Arrays:
    """`vmap` over the arrays that are `batched`, with at most `at_once` elements at a time.

    A chunk stays in the cache, and its loops wait only for its own slowest element.
    """

    def mapped(own: Arrays) -> Arrays:
        supply = iter(own)
        return function(
            [next(supply) if flag else a for a, flag in zip(arrays, batched, strict=True)]
        )

    own = [array for array, flag in zip(arrays, batched, strict=True) if flag]
    size = len(own[0])
    if size <= at_once:
        return jax.vmap(mapped)(own)
    n_chunks = -(-size // at_once)
    width = -(-size // n_chunks)
    shapes = [jax.ShapeDtypeStruct((width, *a.shape[1:]), a.dtype) for a in own]
    of_chunk, results = _with_shared_work_done(jax.vmap(mapped), shapes)

    def add(i: Any, found: Arrays) -> Arrays:  # the last chunk moves back until it fits
        new = of_chunk([jax.lax.dynamic_slice_in_dim(a, i * width, width) for a in own])
        pairs = zip(found, new, strict=True)
        return [jax.lax.dynamic_update_slice_in_dim(a, b, i * width, 0) for a, b in pairs]

    empty = [jnp.zeros((size, *each.shape[1:]), each.dtype) for each in results]
    return jax.lax.fori_loop(0, n_chunks, add, empty)


def _with_shared_work_done(
    function: Callable[[Arrays], Arrays], shapes: Arrays
) -> tuple[Callable[[Arrays], Arrays], Arrays]:
    """Compute now what does not depend on the argument. XLA would repeat it for every chunk."""
    traced = jax.make_jaxpr(function)(shapes)
    jaxpr, early, late = traced.jaxpr, [], []
    own = set(jaxpr.invars)
    for equation in jaxpr.eqns:
        if any(not isinstance(each, Literal) and each in own for each in equation.invars):
            late.append(equation)
            own.update(equation.outvars)
        else:
            early.append(equation)
    shared = [*jaxpr.constvars, *(each for equation in early for each in equation.outvars)]

    def run(equations: Any, given: Any, wanted: Any, values: Arrays) -> Arrays:
        part = Jaxpr([], given, wanted, equations, debug_info=jaxpr.debug_info.with_unknown_names())
        return jax.core.eval_jaxpr(part, [], *values)

    known = run(early, jaxpr.constvars, shared, traced.consts)
    given = [*shared, *jaxpr.invars]
    return lambda arrays: run(late, given, jaxpr.outvars, [*known, *arrays]), traced.out_avals


@jax.custom_batching.custom_vmap
def largest_in_batch(values: Any, unless_batched: Any = None) -> Any:
    """Nonnegative `values`, or under `vmap` their maximum, which is then no longer batched."""
    return values


@largest_in_batch.def_vmap
def _(size: int, batched: list[Any], values: Any, unless_batched: Any) -> tuple[Any, bool]:
    if any(jax.tree.leaves(batched[1])):
        return values, batched[0]
    return largest_in_batch(values.max(axis=0, initial=0), unless_batched), False
