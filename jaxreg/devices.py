"""Where X lives, and how the arrays that go with it get there and back."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jaxreg.backend import Array
from jaxreg.memory import device_memory
from jaxreg.tracing import eagerly, is_traced, is_transformed

P = ParamSpec("P")
T = TypeVar("T")
Axes = tuple[str, ...]

# With autotuning, a single product took seconds to compile on an H100, and went to cuBLAS anyway.
_NO_AUTOTUNING = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


class Placement(NamedTuple):
    """X's devices. Without a `sharding` it is in NumPy or traced, and JAX decides."""

    sharding: Any = None

    @classmethod
    def of(cls, array: Array) -> Self:
        return cls(
            array.sharding if isinstance(array, jax.Array) and not is_traced(array) else None
        )

    @classmethod
    def named(cls, device: Any) -> Self:
        """From the ``device=`` argument."""
        if isinstance(device, str):
            platform, _, index = device.partition(":")
            try:
                device = jax.local_devices(backend=platform)[int(index or 0)]
            except (RuntimeError, IndexError, ValueError):
                raise ValueError(f"JAX has no device {device!r}, only {jax.devices()}") from None
        if isinstance(device, jax.Device):
            with eagerly():
                return cls.of(jax.device_put(np.zeros(0), device))
        if not isinstance(device, jax.sharding.Sharding):
            raise TypeError(f"device must be a JAX device or a name such as 'gpu', not {device!r}")
        return cls(device)

    @property
    def is_one_cpu(self) -> bool:
        return self.sharding.num_devices == 1 and self.device.platform == "cpu"

    @property
    def _meshed(self) -> bool:
        return isinstance(self.sharding, NamedSharding)

    def _axes(self, dimension: int) -> Axes:
        entry = (*self.sharding.spec, None, None)[dimension] if self._meshed else None
        return (entry,) if isinstance(entry, str) else tuple(entry or ())

    @property
    def spare_axes(self) -> Axes:
        """The axes of the mesh along which X is copied rather than split."""
        names = self.sharding.mesh.axis_names if self._meshed else ()
        return tuple(name for name in names if name not in self._axes(0) + self._axes(1))

    @property
    def n_row_shards(self) -> int:
        return math.prod(self.sharding.mesh.shape[name] for name in self._axes(0))

    @property
    def n_copies(self) -> int:
        return math.prod(self.sharding.mesh.shape[name] for name in self.spare_axes)

    @property
    def device(self) -> Any:
        """One of this process's devices that will do the work."""
        if self.sharding is None:
            with eagerly():
                return jax.device_put(np.zeros(0)).device
        return min(self.sharding.addressable_devices, key=lambda device: device.id)

    @property
    def free_bytes(self) -> int:
        """On one device. Processes must agree on it, so each of several counts half its total."""
        n_sharers = 1 if self.sharding is None else len(self.sharding.addressable_devices)
        total, free = device_memory(self.device, n_sharers)
        return free if self.sharding is None or self.sharding.is_fully_addressable else total // 2

    def with_automatic_axes(self) -> Self:
        """The same layout, on a mesh where the compiler may choose that of everything else."""
        if not self._meshed:
            return self
        return type(self)(NamedSharding(_automatic(self.sharding.mesh), self.sharding.spec))

    def layout(self, ndim: int = 0, *, rows: bool = False, spread: bool = False) -> Any:
        """Whole on each device, or split by `rows` on its last axis and `spread` on its first."""
        if not self._meshed:
            return self.sharding
        spec: list[Axes | None] = [None] * ndim
        if rows:
            spec[-1] = self._axes(0) or None
        if spread:
            spec[0] = self.spare_axes
        return NamedSharding(self.sharding.mesh, PartitionSpec(*spec))

    def put(self, tree: T, *, rows: bool = False, spread: bool = False) -> T:
        """Move each leaf to X's devices, with the given `layout`."""
        layouts = jax.tree.map(lambda a: self.layout(np.ndim(a), rows=rows, spread=spread), tree)
        return jax.device_put(tree, layouts if self.sharding is not None else None)


def require_memory(job: str, needed: int, free: int) -> None:
    if needed > free:
        raise MemoryError(
            f"{job} would take about {needed / 1e9:.3g} GB on each device, but {free / 1e9:.3g} GB "
            "are free. Use float32, fewer folds or lambdas, X sharded by rows over more devices, "
            'or the CPU, by passing X as a NumPy array with solver="auto".'
        )


def _automatic(mesh: Any) -> Any:
    return mesh.update(axis_types=(AxisType.Auto,) * len(mesh.axis_names))


def on_automatic_axes(function: Callable[P, T]) -> Callable[P, T]:
    """Let a function of X run where sharding is explicit, and give results whole on each device.

    On explicit axes, every sum over rows would have to say where its result goes.
    """

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        meshes = [jax.typeof(a).sharding.mesh for a in (*args, *kwargs.values()) if is_traced(a)]
        meshes.append(jax.sharding.get_abstract_mesh())
        mesh = next((mesh for mesh in meshes if AxisType.Explicit in mesh.axis_types), None)
        if mesh is None:
            return function(*args, **kwargs)
        with jax.sharding.use_abstract_mesh(_automatic(mesh)):
            args, kwargs = _resharded((args, kwargs), _automatic(mesh))
            result = function(*args, **kwargs)
        return _resharded(result, mesh)

    return wrapped


def _resharded(tree: T, mesh: Any) -> T:
    """Whole on explicit axes; on automatic ones, an empty spec leaves the layout as it is."""
    whole = NamedSharding(mesh, PartitionSpec())
    return jax.tree.map(lambda a: jax.sharding.reshard(a, whole) if is_traced(a) else a, tree)


def program(
    function: Callable[..., T], static: tuple[int, ...] = (), donated: tuple[int, ...] = ()
) -> Callable[..., T]:
    """`jax.jit`, with the options that only an outermost program may have."""
    inner = jax.jit(function, static_argnums=static)
    outermost = jax.jit(
        function, static_argnums=static, donate_argnums=donated, compiler_options=_NO_AUTOTUNING
    )
    return lambda *arguments: (inner if is_transformed() else outermost)(*arguments)


def cpu_device() -> Any:
    """None if JAX was told to start without its CPU backend, as by ``JAX_PLATFORMS=cuda``."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def n_devices(array: Any) -> int:
    """Under `shard_map`, each device has an array of its own."""
    if is_traced(array):
        mesh = jax.typeof(array).sharding.mesh
        return math.prod(n for axis, n in mesh.shape.items() if axis not in mesh.manual_axes)
    return len(array.devices()) if isinstance(array, jax.Array) else 1


def is_on_one_cpu(array: Any) -> bool:
    """Whether NumPy can have the array without a transfer. A tracer may end up anywhere."""
    if not isinstance(array, jax.Array):
        return True
    platform = jax.default_backend() if is_traced(array) else next(iter(array.devices())).platform
    return platform == "cpu" and n_devices(array) == 1


def to_host(tree: T) -> T:
    """Concrete JAX arrays as NumPy arrays, whole in every process. Other leaves are kept."""

    def fetch(leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array) or is_traced(leaf):
            return leaf
        if leaf.is_fully_addressable or leaf.is_fully_replicated:
            return np.asarray(leaf)
        with eagerly():
            return multihost_utils.process_allgather(leaf, tiled=True)

    return jax.tree.map(fetch, tree)
