"""Which precision a call computes in, and which arrays it returns."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, namespace
from jaxreg.devices import Placement, cpu_device, to_host
from jaxreg.fitting.conventions import CONVENTIONS
from jaxreg.forks import gate
from jaxreg.tracing import is_traced, is_transformed
from jaxreg.tracing.modes import lenient

T = TypeVar("T")


class Mode(NamedTuple):
    transformed: bool  # whether the call is under the caller's jit, vmap or grad
    callers_x64: bool
    forbids_nan: bool  # the caller has turned `jax_debug_nans` on

    def reported(self, gap: Array) -> Array:
        """An unknown gap is NaN, or infinite for a caller whom a NaN would stop."""
        return (
            namespace(gap).nan_to_num(gap, nan=np.inf, posinf=np.inf) if self.forbids_nan else gap
        )

    def working_dtype(self, dtype: Any) -> np.dtype:
        narrow = jnp.issubdtype(dtype, jnp.floating) and np.dtype(dtype).itemsize <= 4
        wide = not narrow and (self.callers_x64 or not self.transformed)
        return np.dtype(np.float64 if wide else np.float32)

    def deliver(self, result: T, dtype: np.dtype, home: Placement | None = None) -> T:
        """Give JAX arrays, except in float64 to a 32-bit caller, whose JAX would degrade them.

        They are copied to each device of `home`. If that names none, they stay on the host.
        """
        layout = None if home is None else home.layout()
        to_numpy = dtype == np.float64 and not self.callers_x64
        to_numpy |= CONVENTIONS.get().numpy_results and not self.transformed

        def convert(leaf: Array) -> Array:
            if not hasattr(leaf, "dtype"):
                return leaf
            wanted = {"f": dtype, "i": np.dtype(np.int32)}.get(leaf.dtype.kind, leaf.dtype)
            if to_numpy:
                return np.asarray(to_host(leaf), wanted)[()]
            if namespace(leaf) is np and not self.transformed:
                leaf = np.asarray(leaf, wanted)[...]  # a new view: see tracing/closures.py
                return _on_cpu(leaf) if layout is None else jax.device_put(leaf, layout)
            leaf = jnp.asarray(leaf, jax.dtypes.canonicalize_dtype(wanted))
            return leaf if layout is None or is_traced(leaf) else jax.device_put(leaf, layout)

        return jax.tree.map(convert, result)


def _on_cpu(array: np.ndarray) -> Array:
    """Not committed to the CPU, so that JAX may move it to whatever it is combined with."""
    if (cpu := cpu_device()) is None:
        return array[()]
    with jax.default_device(cpu):
        return jax.device_put(array)


@contextlib.contextmanager
def computation() -> Iterator[Mode]:
    """Turn 64-bit mode on for this thread, unless a transformation has fixed the mode already."""
    mode = Mode(is_transformed(), bool(jax.config.read("jax_enable_x64")), jax.debug_nans.value)
    precision = contextlib.nullcontext() if mode.transformed else jax.enable_x64(True)
    with precision, lenient(), gate.computing():
        yield mode
