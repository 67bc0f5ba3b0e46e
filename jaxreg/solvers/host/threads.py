"""Giving each core its own folds, since BLAS shares thin products badly among threads."""

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

# The BLAS thread limit is global, so two callers must not set and restore it at once.
_limit_lock = threading.Lock()


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def available() -> int:
    """As many as BLAS may use, so that OMP_NUM_THREADS and joblib's limits are respected."""
    with _limit_lock:
        return min((library.num_threads for library in _blas().lib_controllers), default=1)


def run(work: Callable[[T, threading.Event], R], jobs: Sequence[T], n_threads: int) -> list[R]:
    """Map `work` over `jobs`. Its second argument is set when it should give up early."""
    cancelled = threading.Event()
    if n_threads == 1 or len(jobs) == 1:
        return [work(job, cancelled) for job in jobs]
    with _limit_lock, _blas().limit(limits=1), ThreadPoolExecutor(n_threads) as pool:
        try:
            return list(pool.map(lambda job: work(job, cancelled), jobs))
        finally:
            cancelled.set()  # after Ctrl-C or an error, the pool still waits for its threads
