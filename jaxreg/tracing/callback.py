"""Calling NumPy code from compiled JAX code."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxreg import threads
from jaxreg.backend import Array
from jaxreg.tracing import is_traced


def through_callback(function: Callable[..., Any], results: Any, *arrays: Array) -> list[Array]:
    dtypes = [array.dtype for array in arrays]
    words = jax.pure_callback(
        lambda *words: list(map(_to_words, function(*map(_from_words, words, dtypes)))),
        [jax.eval_shape(_to_words, like) for like in results],
        *map(_to_words, arrays),
    )
    return list(map(_from_words, words, [like.dtype for like in results]))


def looped(
    function: Callable[[list[Array]], Sequence[Array]],
    batched: Sequence[bool],
    arrays: Sequence[Array],
    shapes: Sequence[tuple[int, ...]],
) -> list[np.ndarray]:
    """Apply `function` to each element of a batch, on every core."""
    results = list(map(np.empty, shapes))

    def fill(i: int) -> None:
        own = [a[i, ...] if flag else a for a, flag in zip(arrays, batched, strict=True)]
        with np.errstate(all="ignore"):
            for result, found in zip(results, function(own), strict=True):
                result[i] = found

    threads.run(fill, range(shapes[0][0]), threads.available())
    return results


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
