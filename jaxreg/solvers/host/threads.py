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

T = TypeVar("T")
R = TypeVar("R")

_worker = threading.local()


@functools.cache
def _blas() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _BlasLimit:
    """Holds BLAS to one thread while any worker, of any call, is running.

    OpenBLAS has one limit for the process, so the first worker saves it and the last restores it.
    MKL and OpenMP builds have one for each thread, so every worker sets its own.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()  # never held during work
        self._n_workers = 0
        self._saved: list[int] = []

    def usual(self) -> list[int]:
        """Each library's limit, as it is without workers."""
        with self._lock:
            return self._usual()

    def _usual(self) -> list[int]:
        return self._saved if self._n_workers else [each.num_threads for each in _blas()]

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            self._saved = self._usual()
            self._n_workers += 1
            for library in _blas():
                library.set_num_threads(1)
        try:
            yield
        finally:
            with self._lock:
                self._n_workers -= 1
                if not self._n_workers:
                    self._restore()

    def _restore(self) -> None:
        for library, limit in zip(_blas(), self._saved, strict=True):
            library.set_num_threads(limit)

    def after_fork(self) -> None:
        """A child process has none of its parent's workers."""
        if self._n_workers:
            self._restore()
        self._lock, self._n_workers = threading.Lock(), 0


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
    """Stop a worker whose caller has given up. Ctrl-C itself reaches only the main thread."""
    cancelled = getattr(_worker, "cancelled", None)
    if cancelled is not None and cancelled.is_set():
        raise CancelledError


def run(work: Callable[[T], R], jobs: Sequence[T], n_threads: int) -> list[R]:
    """Map `work` over `jobs`. It should call `checkpoint` often."""
    if n_threads == 1 or len(jobs) == 1:
        return list(map(work, jobs))
    cancelled = threading.Event()

    def on_one_core(job: T) -> R:
        _worker.cancelled = cancelled
        with _limit.held():
            return work(job)

    with ThreadPoolExecutor(n_threads) as pool:
        try:
            return list(pool.map(on_one_core, jobs))
        finally:
            cancelled.set()  # after Ctrl-C or an error, the pool still waits for its threads
