"""The measurements, each made in a new process that has only imported the libraries."""

import multiprocessing
import resource
import threading
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import jax
from tqdm import tqdm

from benchmarks.corners.calls import Call, Calls, Case
from jaxreg import ConvergenceWarning

N_DATA_SETS = 200
_WARM_SECONDS = 0.1
Findings = dict[str, Any]


class Limits(NamedTuple):
    cap: float
    clock: Callable[[], float]


def isolated(measure: Callable[..., Iterator[Findings]], case: Case, limits: Limits) -> Findings:
    """What `measure` has yielded when it ends, or when a step of it passes the cap."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_report, args=(sender, measure, case, limits))
    process.start()
    sender.close()
    findings = receiver.recv()
    try:
        while receiver.poll(limits.cap):
            findings |= receiver.recv()
    except EOFError:
        process.join(limits.cap)
    process.kill()
    process.join()
    return findings


def _report(sender: Connection, measure: Callable, case: Case, limits: Limits) -> None:
    sender.send({})
    tqdm.set_lock(threading.RLock())  # its own lock is a semaphore, which a killed process leaks
    warnings.simplefilter("ignore")
    warnings.simplefilter("always", ConvergenceWarning)
    warnings.showwarning = lambda *_: sender.send({"note": "did not converge"})
    try:
        for findings in measure(case, limits):
            sender.send(findings)
    except Exception as error:
        sender.send({"note": f"{type(error).__name__}: {error}"[:70]})


def _seconds(call: Call, limits: Limits) -> float:
    start = limits.clock()
    jax.block_until_ready(call())
    return limits.clock() - start


def _times(call: Call | None, limits: Limits) -> Iterator[Findings]:
    yield {"exists": call is not None}
    if call is not None:
        first = _seconds(call, limits)
        yield {"first": first, "warm": first}
        warm = [_seconds(call, limits)]
        while sum(warm) < _WARM_SECONDS and len(warm) < 9:
            warm.append(_seconds(call, limits))
        yield {"warm": min(warm)}


def our_times(case: Case, limits: Limits) -> Iterator[Findings]:
    return _times(Calls(case).ours(), limits)


def scikit_learn_times(case: Case, limits: Limits) -> Iterator[Findings]:
    return _times(Calls(case).scikit_learn(), limits)


def time_and_memory(case: Case, limits: Limits) -> Iterator[Findings]:
    """Memory is the peak of Python's and NumPy's allocations."""
    call = Calls(case).ours()
    tracemalloc.start()
    call()
    yield {"megabytes": tracemalloc.get_traced_memory()[1] / 1e6}
    tracemalloc.stop()
    yield {"warm": _seconds(call, limits)}


def loop(case: Case, limits: Limits) -> Iterator[Findings]:
    """Stops early at twice the cap. Growth is that of the peak resident memory."""
    compilations: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: (
            event.endswith("backend_compile_duration") and compilations.append(event)
        )
    )
    deadline, seconds, peaks, counts = time.monotonic() + 2 * limits.cap, 0.0, [], []
    for index in range(N_DATA_SETS):
        size = (60 + index, 5 + 7 * index % 31)
        seconds += _seconds(Calls(replace(case, size=size, seed=index)).ours(), limits)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)
        counts.append(len(compilations))
        yield {
            "data sets": index + 1,
            "seconds each": seconds / (index + 1),
            "compilations": counts[-1],
            "in the second half": counts[-1] - counts[index // 2],
            "MB gained in it": peaks[-1] - peaks[index // 2],
        }
        if time.monotonic() > deadline:
            return
