"""Keeping a fork from landing in the middle of a matrix product.

OpenBLAS stops its threads for a fork, and hangs if another thread is using them. So a fork waits
until jaxreg's other threads reach a checkpoint, and they wait there until it is done.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator

_LONGEST_WAIT = 60  # seconds; a user's loss or score might itself be waiting for the fork


class _Gate:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._computing: set[int] = set()
        self._forking: set[int] = set()

    @contextlib.contextmanager
    def computing(self, is_computing: bool = True) -> Iterator[None]:
        """Say whether this thread may be inside BLAS."""
        before = threading.get_ident() in self._computing
        try:
            self._mark(is_computing)
            yield
        finally:
            self._mark(before)

    def let_forks_pass(self) -> None:
        if self._forking:
            with self.computing(False):
                pass

    def _mark(self, is_computing: bool) -> None:
        with self._changed:
            if is_computing:
                self._changed.wait_for(lambda: not self._forking)
                self._computing.add(threading.get_ident())
            else:
                self._computing.discard(threading.get_ident())
                self._changed.notify_all()

    def before_fork(self) -> None:
        with self._changed:
            self._forking.add(threading.get_ident())
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._computing <= self._forking, _LONGEST_WAIT)

    def after_fork(self) -> None:
        with self._changed:
            self._forking.discard(threading.get_ident())
            self._changed.notify_all()


gate = _Gate()
if sys.platform != "win32":
    os.register_at_fork(
        before=gate.before_fork, after_in_parent=gate.after_fork, after_in_child=gate.reset
    )
