"""Starts a contender in a fresh process, times calls in it, and kills those that run too long."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Self

from benchmarks.contenders import Contender
from benchmarks.memory import MemoryWatch
from benchmarks.problem import Job, Solution
from benchmarks.worker import REPLY_MARK

_PACKAGE = Path(__file__).parent
_UNTIMED_LIMIT = 120.0  # seconds, for starting up and for saving a solution
_SAMPLING_INTERVAL = 0.05


class Missing(Exception):
    """The contender is not installed."""


class Failed(Exception):
    """The contender raised an error or died."""


class TooSlow(Exception):
    """The call did not return within its limit."""


@dataclass(frozen=True)
class Interpreters:
    rscript: str = "Rscript"
    pythons: dict[str, str] = field(default_factory=dict)  # by library

    def command(self, contender: Contender) -> list[str]:
        script = _PACKAGE / "contenders" / contender.script
        if script.suffix == ".R":
            return [self.rscript, str(script)]
        python = self.pythons.get(contender.library, sys.executable)
        return [python, "-m", "benchmarks.worker", script.stem, contender.library]


class Setting(NamedTuple):
    job: Job
    tol: float | None = None
    parallel: bool = False


class Run(NamedTuple):
    setting: Setting
    seconds: float
    was_first_call: bool
    peak_megabytes: float
    solution: Solution


class Process:
    """A worker that holds the problem saved in `folder`. Use it in a `with` block."""

    def __init__(self, command: list[str], folder: Path) -> None:
        self._folder = folder
        self._replies: SimpleQueue[dict[str, Any] | None] = SimpleQueue()
        self._other_output: deque[str] = deque(maxlen=20)
        self.is_fresh = True
        try:
            self._child = subprocess.Popen(
                [*command, str(folder)],
                cwd=_PACKAGE.parent,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                process_group=0,  # so that its forks die with it
            )
        except FileNotFoundError:
            raise Missing(f"no {Path(command[0]).name}") from None
        threading.Thread(target=self._listen, daemon=True).start()

    def __enter__(self) -> Self:
        try:
            greeting = self._await_reply(_UNTIMED_LIMIT)
            if "missing" in greeting:
                raise Missing(greeting["missing"])
        except BaseException as error:
            self.__exit__()
            if isinstance(error, TooSlow):  # which must not pass for a bound on its time
                raise Failed("it did not start") from None
            raise
        self.version: str = greeting["version"]
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()

    def run(self, setting: Setting, limit: float) -> Run:
        """One call, with its solution and memory."""
        was_first_call, memory = self.is_fresh, MemoryWatch(self._child.pid)
        self._request(setting, save=True)
        seconds = self._await_reply(limit, memory)["seconds"]
        peak = memory.peak_megabytes()
        self._await_reply(_UNTIMED_LIMIT)
        return Run(setting, seconds, was_first_call, peak, Solution.load(self._folder / "solution"))

    def time(self, setting: Setting, limit: float) -> float:
        """One call, for its seconds alone."""
        self._request(setting, save=False)
        return self._await_reply(limit)["seconds"]

    def _request(self, setting: Setting, save: bool) -> None:
        self.is_fresh = False
        print(json.dumps(setting._asdict() | {"save": save}), file=self._child.stdin, flush=True)

    def _await_reply(self, limit: float, memory: MemoryWatch | None = None) -> dict[str, Any]:
        deadline = time.monotonic() + limit
        while time.monotonic() < deadline:
            try:
                reply = self._replies.get(timeout=_SAMPLING_INTERVAL)
            except Empty:
                if memory:
                    memory.sample_forks()
                continue
            if reply is None:
                raise Failed("\n".join(self._other_output) or "it died without a message")
            return reply
        raise TooSlow

    def _listen(self) -> None:
        for line in self._child.stdout:
            if line.startswith(REPLY_MARK):
                self._replies.put(json.loads(line.removeprefix(REPLY_MARK)))
            elif line.strip():
                self._other_output.append(line.rstrip())
        self._replies.put(None)
