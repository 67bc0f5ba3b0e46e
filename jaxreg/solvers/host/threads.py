"""Giving each core its own folds, since BLAS shares thin products badly among threads."""

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

# The BLAS thread limit is global, so two callers must not set and restore it at once.
_limit_lock = threading.Lock()
_worker = threading.local()


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def available() -> int:
    """As many as BLAS may use, so that OMP_NUM_THREADS and joblib's limits are respected."""
    with _limit_lock:
        return min((library.num_threads for library in _blas().lib_controllers), default=1)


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
    pool = ThreadPoolExecutor(
        n_threads, initializer=setattr, initargs=(_worker, "cancelled", cancelled)
    )
    with _limit_lock, _blas().limit(limits=1), pool:
        try:
            return list(pool.map(work, jobs))
        finally:
            cancelled.set()  # after Ctrl-C or an error, the pool still waits for its threads
