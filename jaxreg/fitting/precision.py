"""Which precision a call computes in, and which arrays it returns."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import find_top_trace

from jaxreg.backend import Array, namespace

T = TypeVar("T")

with jax.core.eval_context():
    _EAGER = type(find_top_trace(()))


class Mode(NamedTuple):
    transformed: bool  # whether the call is under the caller's jit, vmap or grad
    callers_x64: bool

    def working_dtype(self, dtype: Any) -> np.dtype:
        narrow = jnp.issubdtype(dtype, jnp.floating) and np.dtype(dtype).itemsize <= 4
        wide = not narrow and (self.callers_x64 or not self.transformed)
        return np.dtype(np.float64 if wide else np.float32)

    def deliver(self, result: T, dtype: np.dtype) -> T:
        """Give JAX arrays, except in float64 to a 32-bit caller, whose JAX would degrade them."""
        to_numpy = dtype == np.float64 and not self.callers_x64

        def convert(leaf: Array) -> Array:
            if not hasattr(leaf, "dtype"):
                return leaf
            wanted = dtype if leaf.dtype.kind == "f" else leaf.dtype
            if to_numpy:
                return np.asarray(leaf, wanted)[()]
            if namespace(leaf) is np and not self.transformed:
                return jax.device_put(np.asarray(leaf, wanted))
            return jnp.asarray(leaf, jax.dtypes.canonicalize_dtype(wanted))

        return jax.tree.map(convert, result)


@contextlib.contextmanager
def computation() -> Iterator[Mode]:
    """Turn 64-bit mode on for this thread, unless a transformation has fixed the mode already."""
    mode = Mode(type(find_top_trace(())) is not _EAGER, bool(jax.config.read("jax_enable_x64")))
    with contextlib.nullcontext() if mode.transformed else jax.enable_x64(True):
        yield mode
