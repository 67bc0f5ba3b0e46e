"""The default device: what it is, how to time work on it, and how fast it multiplies."""

import platform
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.accelerator.report import DTYPES
from benchmarks.problem import N_CORES

_WARM_SECONDS = 2.0
_WARM_CALLS = 5

matmul = partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


def batched_plan() -> dict[str, str]:
    """The keywords that select jaxreg's accelerator plan: on an accelerator, none."""
    return {"solver": "fista"} if jax.default_backend() == "cpu" else {}


def put(dtype: str, *arrays: np.ndarray) -> tuple[Any, float]:
    """The arrays on the device, and the seconds that the transfer took."""
    return timed(partial(jax.device_put, [array.astype(dtype, copy=False) for array in arrays]))


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return result, time.perf_counter() - start


def warm_median(call: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < _WARM_CALLS and sum(times) < _WARM_SECONDS:
        times.append(timed(call)[1])
    return statistics.median(times)


def describe() -> Iterator[dict[str, Any]]:
    """Hardware and versions, and then the FLOP/s of a large matrix product in each dtype."""
    device = jax.devices()[0]
    versions = {name: _version(name) for name in ("jax", "numpy", "scikit-learn")}
    machine = {
        "platform": device.platform,
        "device": device.device_kind,
        "processor": _processor(),
        "cores": N_CORES,
        "versions": {"Python": platform.python_version(), **versions},
        "matmul_flops": {},
    }
    yield machine
    size = 1024 if device.platform == "cpu" else 8192
    matrix = np.random.default_rng(0).random((size, size))
    for dtype in DTYPES:
        (a,), _ = put(dtype, matrix)
        timed(product := partial(jax.jit(matmul), a, a))
        machine["matmul_flops"][dtype] = 2 * size**3 / warm_median(product)
        yield machine


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "missing"


def _processor() -> str:
    with open("/proc/cpuinfo") as file:
        names = (line.partition(":")[2].strip() for line in file if line.startswith("model name"))
        return next(names, platform.machine())
