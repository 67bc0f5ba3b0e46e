"""Calling NumPy code from traced JAX code."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jaxreg.backend import Array
from jaxreg.forks import gate
from jaxreg.tracing import is_traced


def on_host(function: Callable[..., Any], results: Any, *arguments: Any) -> Any:
    """Evaluate ``function(*arguments)`` with NumPy arrays as leaves.

    `results` gives the shapes and dtypes. Concrete leaves never pass through JAX, so they keep
    their precision and are not copied; with no traced leaf the call happens at once.
    """
    leaves, structure = jax.tree.flatten(arguments)
    wanted, result_structure = jax.tree.flatten(results)
    fixed = [None if is_traced(leaf) else leaf for leaf in leaves]
    traced = [leaf for leaf in leaves if is_traced(leaf)]

    def call(*arrived: np.ndarray) -> list[np.ndarray]:
        supply = iter(arrived)
        arrays = [next(supply) if leaf is None else np.asarray(leaf) for leaf in fixed]
        with np.errstate(all="ignore"), gate.computing():
            outputs = jax.tree.leaves(function(*jax.tree.unflatten(structure, arrays)))
        return [np.asarray(x, like.dtype) for x, like in zip(outputs, wanted, strict=True)]

    if not traced:
        return jax.tree.unflatten(result_structure, map(jnp.asarray, call()))
    shapes = tuple(jax.core.ShapedArray(like.shape, like.dtype) for like in wanted)
    return jax.tree.unflatten(result_structure, _host_call.bind(*traced, call=call, shapes=shapes))


def _at_once(*arrays: Array, call: Callable[..., Any], shapes: Any) -> list[Array]:
    return jax.device_put(call(*map(np.asarray, arrays)))


def _batched(arrays: Any, axes: Any, *, call: Callable[..., Any], shapes: Any) -> Any:
    """Loop on the host. Outside `jit`, a callback under `vmap` would be compiled at every call."""
    size = next(a.shape[axis] for a, axis in zip(arrays, axes, strict=True) if axis is not None)
    shapes = tuple(jax.core.ShapedArray((size, *like.shape), like.dtype) for like in shapes)

    def each(*arrays: np.ndarray) -> list[np.ndarray]:
        outputs = [np.empty(like.shape, like.dtype) for like in shapes]
        for i in range(size):
            pairs = zip(arrays, axes, strict=True)
            own = (a if axis is None else np.moveaxis(a, axis, 0)[i, ...] for a, axis in pairs)
            for output, result in zip(outputs, call(*own), strict=True):
                output[i] = result
        return outputs

    return _host_call.bind(*arrays, call=each, shapes=shapes), [0] * len(shapes)


def _through_callback(*arrays: Array, call: Callable[..., Any], shapes: Any) -> list[Array]:
    dtypes = [array.dtype for array in arrays]
    words = jax.pure_callback(
        lambda *words: list(map(_to_words, call(*map(_from_words, words, dtypes)))),
        [jax.eval_shape(_to_words, like) for like in shapes],
        *map(_to_words, arrays),
    )
    return list(map(_from_words, words, [like.dtype for like in shapes]))


_host_call = Primitive("jaxreg_host_call")
_host_call.multiple_results = True
_host_call.def_impl(_at_once)
_host_call.def_abstract_eval(lambda *_, call, shapes: shapes)
batching.primitive_batchers[_host_call] = _batched
mlir.register_lowering(_host_call, mlir.lower_fun(_through_callback), cacheable=False)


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
