"""Giving each core its own folds, since BLAS shares thin products badly among threads."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import LibController, ThreadpoolController

from jaxreg.forks import gate

T = TypeVar("T")
R = TypeVar("R")

_worker = threading.local()


def _limits() -> dict[LibController, int]:
    return {library: library.num_threads for library in _libraries("scipy.linalg" in sys.modules)}


@functools.cache
def _libraries(with_scipy: bool) -> list[LibController]:
    """Searching for them is slow, but SciPy brings a second one when it is first used."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _BlasLimit:
    """Holds BLAS to one thread during a call, without making other calls wait.

    OpenBLAS has one limit for the process, which threadpoolctl lets only one thread change. So the
    first caller sets and restores it, and calls that overlap with that one leave it alone.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()  # never held during work
        self._saved: dict[LibController, int] | None = None

    def usual(self) -> list[int]:
        """Each library's limit, as it is between calls."""
        with self._lock:
            return list((self._saved or _limits()).values())

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if is_first := self._saved is None:
                self._saved = _limits()
        try:
            if is_first:
                self.apply()
            yield
        finally:
            if is_first:
                with self._lock:
                    self._restore()

    def apply(self) -> None:
        """MKL and OpenMP builds have a limit for each thread, so workers call this too."""
        with self._lock:
            for library in self._saved or {}:
                if library.num_threads != 1:
                    library.set_num_threads(1)

    def _restore(self) -> None:
        for library, limit in (self._saved or {}).items():
            library.set_num_threads(limit)
        self._saved = None

    def after_fork(self) -> None:
        """A child process has none of its parent's calls."""
        self._lock = threading.Lock()
        if self._saved is not None:
            self._restore()


_limit = _BlasLimit()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_limit.after_fork)


def available() -> int:
    """As many as BLAS may use, so that OMP_NUM_THREADS and joblib's limits are respected."""
    if hasattr(_worker, "cancelled"):  # a call from a user's score function: the cores are taken
        return 1
    if limits := _limit.usual():
        return min(limits)
    # Apple's Accelerate cannot be asked. These are the settings that it and joblib use.
    settings = [os.environ.get(name, "") for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS")]
    return max(min([os.cpu_count() or 1, *map(int, filter(str.isdigit, settings))]), 1)


def checkpoint() -> None:
    """Let a fork pass, and stop a worker whose caller has given up, as after Ctrl-C."""
    gate.let_forks_pass()
    cancelled = getattr(_worker, "cancelled", None)
    if cancelled is not None and cancelled.is_set():
        raise CancelledError


def run(work: Callable[[T], R], jobs: Sequence[T], n_threads: int) -> list[R]:
    """Map `work` over `jobs`. It should call `checkpoint` often."""
    if n_threads == 1 or len(jobs) == 1:
        return list(map(work, jobs))
    cancelled = threading.Event()

    def start_worker() -> None:
        _worker.cancelled = cancelled
        _limit.apply()

    def compute(job: T) -> R:
        with gate.computing():
            return work(job)

    pool = ThreadPoolExecutor(n_threads, initializer=start_worker)
    with _limit.held(), gate.computing(False), pool:
        try:
            return list(pool.map(compute, jobs))
        finally:
            cancelled.set()  # after Ctrl-C or an error, the pool still waits for its threads
