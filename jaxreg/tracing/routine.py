"""A computation in float64 that JAX sees as one operation, in the caller's own precision.

Entering 64-bit mode under a 32-bit caller's trace would break the caller's later transformations.
So the operation stays closed until the program is lowered, and only then is its JAX code traced, or
its NumPy code attached as a callback. By then the batches of every `vmap` around it are known too.
It has no derivative: those come from rules outside it.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import batching, mlir

from jaxreg.forks import gate
from jaxreg.tracing import eagerly, is_traced
from jaxreg.tracing.batches import Arrays, in_chunks
from jaxreg.tracing.callback import looped, through_callback
from jaxreg.tracing.modes import lenient, varying, varying_axes

# Numbers that the elements of one chunk may hold between them: a CPU's cache, or a GPU's fill.
CPU_ENTRIES, _ACCELERATOR_ENTRIES = 2**17, 2**27


def entries_at_once(on_cpu: bool) -> int:
    return CPU_ENTRIES if on_cpu else _ACCELERATOR_ENTRIES


class Routine(NamedTuple):
    """One function in up to three forms.

    Attributes:
        in_jax: takes float64 arrays. Equal ones share their compiled code.
        in_numpy: takes NumPy arrays. It runs whenever nothing is traced.
        batch_in_numpy: ``batch_in_numpy(batched, *arguments)``, where `batched` holds True for the
            leaves with a batch axis in front. It may return None, to leave the batch to a loop.
        entries: from `batched`, about how many numbers `in_jax` works on for one element.
        most_sharing: on a CPU, `in_numpy` is faster once more elements than this share the first
            leaf of the arguments. An exported program still takes `in_jax`.
    """

    in_jax: Callable[..., Any] | None = None
    in_numpy: Callable[..., Any] | None = None
    batch_in_numpy: Callable[..., Any] | None = None
    entries: Callable[[Any], int] | None = None
    most_sharing: float = 0

    def __call__(self, results: Any, *arguments: Any) -> Any:
        """`results` gives the shapes and dtypes. Concrete leaves keep their precision."""
        leaves, structure = jax.tree.flatten(arguments)
        wanted, result_structure = jax.tree.flatten(results)
        fixed = tuple(None if is_traced(leaf) else leaf for leaf in leaves)
        call = _Call(self, structure, fixed, tuple(wanted), (), jax.config.read("jax_enable_x64"))
        traced = [leaf for leaf in leaves if is_traced(leaf)]
        found = _bind(traced, call) if traced else _at_once(call=call)
        return jax.tree.unflatten(result_structure, found)


class _Level(NamedTuple):
    """One `vmap`."""

    size: int
    batched: tuple[bool, ...]  # for each leaf


@dataclasses.dataclass(frozen=True, eq=False)
class _Call:
    routine: Routine
    structure: Any
    fixed: tuple[Any, ...]  # the concrete leaves, with None in place of the traced ones
    results: tuple[jax.ShapeDtypeStruct, ...]
    levels: tuple[_Level, ...]  # innermost first
    x64: bool

    def leaves(self, traced: Sequence[Any], fixed: Sequence[Any]) -> list[Any]:
        supply = iter(traced)
        return [next(supply) if leaf is None else leaf for leaf in fixed]

    @property
    def prefers_numpy(self) -> bool:
        sharing = math.prod(level.size for level in self.levels if not level.batched[0])
        return self.routine.in_numpy is not None and sharing > self.routine.most_sharing

    def in_numpy(self, *traced: np.ndarray) -> list[np.ndarray]:
        def evaluate(levels: tuple[_Level, ...], leaves: Arrays) -> Arrays:
            routine: Any = self.routine
            arguments = jax.tree.unflatten(self.structure, leaves)
            if not levels:
                return jax.tree.leaves(routine.in_numpy(*arguments))
            if len(levels) == 1 and routine.batch_in_numpy and levels[0].size:
                batched = jax.tree.unflatten(self.structure, levels[0].batched)
                if (found := routine.batch_in_numpy(batched, *arguments)) is not None:
                    return jax.tree.leaves(found)
            shapes = [each.shape[len(self.levels) - len(levels) :] for each in self.results]
            return looped(
                functools.partial(evaluate, levels[:-1]), levels[-1].batched, leaves, shapes
            )

        with np.errstate(all="ignore"), gate.computing():
            found = evaluate(self.levels, list(map(np.asarray, self.leaves(traced, self.fixed))))
        return [np.asarray(x, like.dtype) for x, like in zip(found, self.results, strict=True)]

    def static(self, on_cpu: bool) -> tuple[Any, Any, Any, int, Any]:
        """The arguments of `_in_jax` that are not arrays."""
        room = entries_at_once(on_cpu)
        if self.levels and self.routine.entries:
            flags = map(any, zip(*(level.batched for level in self.levels), strict=True))
            room //= self.routine.entries(jax.tree.unflatten(self.structure, flags))
        dtypes = tuple(each.dtype for each in self.results)
        return self.routine.in_jax, self.structure, self.levels, room, dtypes


def _in_jax(
    function: Callable[..., Any],
    structure: Any,
    levels: tuple[_Level, ...],
    room: int,
    dtypes: tuple[np.dtype, ...],
    leaves: Arrays,
) -> Arrays:
    if levels:
        inner = functools.partial(_in_jax, function, structure, levels[:-1], room, dtypes)
        at_once = room // max(math.prod(level.size for level in levels[:-1]), 1)
        return in_chunks(inner, levels[-1].batched, max(at_once, 1), leaves)
    wide = [a.astype(float) if jnp.issubdtype(a.dtype, jnp.floating) else a for a in leaves]
    found = jax.tree.leaves(function(*jax.tree.unflatten(structure, wide)))
    return [array.astype(dtype) for array, dtype in zip(found, dtypes, strict=True)]


_compiled = jax.jit(_in_jax, static_argnums=range(5))


def _view(leaf: Any) -> Any:
    """A new view, which JAX has not converted to 32 bits before: see closures.py."""
    return leaf if leaf is None or isinstance(leaf, jax.Array) else np.asarray(leaf)[...]


def _at_once(*traced: Any, call: _Call) -> Arrays:
    if call.routine.in_numpy is not None and (call.prefers_numpy or not call.levels):
        with eagerly():
            return jax.device_put(call.in_numpy(*traced))
    leaves = call.leaves(traced, list(map(_view, call.fixed)))
    with eagerly(), jax.enable_x64(True), lenient():
        return _compiled(*call.static(jax.default_backend() == "cpu"), leaves)


def _bind(traced: Arrays, call: _Call) -> Arrays:
    return _operation.bind(*varying(traced, varying_axes(traced)), call=call)


def _types(first: Any, *_: Any, call: _Call) -> list[Any]:
    whole = first.sharding.update(spec=jax.P())
    return [first.update(like.shape, like.dtype, False, sharding=whole) for like in call.results]


def _batched(
    traced: Arrays, axes: Sequence[int | None], *, call: _Call
) -> tuple[Arrays, list[int]]:
    pairs = list(zip(traced, axes, strict=True))
    size = next(a.shape[axis] for a, axis in pairs if axis is not None)
    unbatched = [None if leaf is None else False for leaf in call.fixed]
    level = _Level(size, tuple(call.leaves([axis is not None for axis in axes], unbatched)))
    results = tuple(jax.ShapeDtypeStruct((size, *each.shape), each.dtype) for each in call.results)
    wider = dataclasses.replace(call, results=results, levels=(*call.levels, level))
    traced = [a if axis is None else jnp.moveaxis(a, axis, 0) for a, axis in pairs]
    return _bind(traced, wider), [0] * len(results)


def _lower(context: Any, *operands: Any, call: _Call) -> Any:
    on_cpu = set(context.module_context.platforms) == {"cpu"}
    portable = context.module_context.lowering_parameters.for_export or not on_cpu
    by_callback = call.prefers_numpy and not (portable and call.routine.in_jax)

    def compiled(*traced: Any) -> Arrays:
        # Without the barrier, XLA would multiply out constants while compiling, and slowly.
        fixed = jax.lax.optimization_barrier(list(map(_view, call.fixed)))
        return _in_jax(*call.static(on_cpu), call.leaves(traced, fixed))

    function = functools.partial(through_callback, call.in_numpy, call.results)
    # Each device runs it on its own share, so what varies between devices no longer matters.
    plain = [jax.core.ShapedArray(each.shape, each.dtype) for each in context.avals_in]
    with jax.enable_x64(call.x64 or not by_callback), lenient():
        lowering = mlir.lower_fun(function if by_callback else compiled)
        # An export for several platforms passes the platform's index to every inner function.
        integer = mlir.dtype_to_ir_type(jax.dtypes.canonicalize_dtype(np.int64))
        index = [
            stablehlo.convert(ir.RankedTensorType.get((), integer), each)
            for each in context.dim_var_values
        ]
        inner = context.replace(avals_in=plain, dim_var_values=index)
        found = lowering(inner, *operands)
    context.set_tokens_out(inner.tokens_out)
    return found


_operation = Primitive("jaxreg_routine")
_operation.multiple_results = True
_operation.def_impl(_at_once)
_operation.def_abstract_eval(_types)
batching.primitive_batchers[_operation] = _batched
mlir.register_lowering(_operation, _lower, cacheable=False)
