"""Calling NumPy code from traced JAX code."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, as_floats, is_traced
from jaxreg.problem import Problem, make_problem


def on_host(function: Callable[..., Any], results: Any, *arguments: Any) -> Any:
    """Evaluate ``function(*arguments)`` with NumPy arrays as leaves.

    `results` gives the shapes and dtypes. Concrete leaves never pass through JAX, so they keep
    their precision and are not copied; with no traced leaf the call happens at once.
    """
    leaves, structure = jax.tree.flatten(arguments)
    wanted, result_structure = jax.tree.flatten(results)
    fixed = [None if is_traced(leaf) else leaf for leaf in leaves]
    traced = [leaf for leaf in leaves if is_traced(leaf)]
    dtypes = [leaf.dtype for leaf in traced]

    def call(*words: Array) -> list[np.ndarray]:
        arrived = map(_from_words, words, dtypes)
        arrays = [next(arrived) if leaf is None else np.asarray(leaf) for leaf in fixed]
        with np.errstate(all="ignore"):
            outputs = jax.tree.leaves(function(*jax.tree.unflatten(structure, arrays)))
        return [np.asarray(x, like.dtype) for x, like in zip(outputs, wanted, strict=True)]

    if not traced:
        return jax.tree.unflatten(result_structure, map(jnp.asarray, call()))
    words = jax.pure_callback(
        lambda *words: [_to_words(output) for output in call(*words)],
        [jax.eval_shape(_to_words, like) for like in wanted],
        *map(_to_words, traced),
        vmap_method="sequential",
    )
    return jax.tree.unflatten(
        result_structure, map(_from_words, words, [like.dtype for like in wanted])
    )


# A callback can run on a thread where `jax.enable_x64` is off, and JAX then rounds 64-bit
# arguments and results to 32 bits. They cross as pairs of 32-bit words instead.


def _to_words(x: Array) -> Array:
    if x.dtype.itemsize < 8:
        return x
    if is_traced(x):
        return jax.lax.bitcast_convert_type(x, np.uint32)
    return np.ascontiguousarray(x).view(np.uint32).reshape(*x.shape, 2)


def _from_words(words: Array, dtype: np.dtype) -> Array:
    if not is_traced(words):
        words = np.asarray(words)
        return words if dtype.itemsize < 8 else words.view(dtype)[..., 0]
    return words if dtype.itemsize < 8 else jax.lax.bitcast_convert_type(words, dtype)


def in_double_precision(problem: Problem) -> Problem:
    """Widen a problem. Moments are recomputed, since Gram matrices need them exact."""
    if problem.dtype == np.float64:
        return problem
    widen = functools.partial(as_floats, xp=np, dtype=np.float64)
    wide = make_problem(
        *widen(
            (problem.design.matrix, problem.y, problem.raw_weights, problem.offset, problem.loss)
        ),
        n_outputs=problem.n_outputs,
        fit_intercept=problem.fit_intercept or not problem.loss.has_intercept,
        standardize=problem.standardize,
    )
    return dataclasses.replace(
        wide, y=wide.y + wide.y_shift, null_intercept=wide.null_intercept + wide.y_shift
    )
