"""A linear NumPy function as a JAX operation, to any order of derivative.

Outside `jit` it runs at once: nothing is compiled, and the data that it closes over are not copied.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxreg.backend import Array
from jaxreg.tracing.routine import Routine


@dataclasses.dataclass(frozen=True, eq=False)
class HostLinear:
    forward: Callable[[np.ndarray], np.ndarray]
    transposed: Callable[[np.ndarray], np.ndarray]
    in_shape: tuple[int, ...]
    out_shape: tuple[int, ...]
    takes_jax: bool = False  # both functions also take JAX arrays, with any axes in front
    most_sharing: float = 0  # as in `Routine`

    def __call__(self, x: Array) -> Array:
        """Apply the map to `x`, which may have more axes in front."""
        return _apply.bind(x, linear=self)


def _result(x: Array, *, linear: HostLinear) -> Any:
    batch = x.shape[: x.ndim - len(linear.in_shape)]
    return x.update(
        batch + linear.out_shape, x.dtype, False, sharding=x.sharding.update(spec=jax.P())
    )


def _evaluate(x: Array, *, linear: HostLinear) -> Array:
    result = _result(jax.typeof(x), linear=linear)

    def run(x: np.ndarray) -> np.ndarray:
        each = np.asarray(x, float).reshape(-1, *linear.in_shape)
        return np.stack(list(map(linear.forward, each))).reshape(result.shape)

    routine = Routine(
        linear.forward if linear.takes_jax else None, run, most_sharing=linear.most_sharing
    )
    return routine(jax.ShapeDtypeStruct(result.shape, result.dtype), x)


def _transpose(cotangent: Array, _: Any, *, linear: HostLinear) -> list[Array]:
    flipped = dataclasses.replace(
        linear,
        forward=linear.transposed,
        transposed=linear.forward,
        in_shape=linear.out_shape,
        out_shape=linear.in_shape,
    )
    return [flipped(cotangent)]


def _batch(arguments: Any, axes: Any, *, linear: HostLinear) -> tuple[Array, int]:
    return linear(jnp.moveaxis(arguments[0], axes[0], 0)), 0


_apply = Primitive("jaxreg_host_linear")
_apply.def_impl(_evaluate)
_apply.def_abstract_eval(_result)
ad.deflinear2(_apply, _transpose)
batching.primitive_batchers[_apply] = _batch
mlir.register_lowering(_apply, mlir.lower_fun(_evaluate, multiple_results=False), cacheable=False)
