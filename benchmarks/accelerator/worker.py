"""A process that can be killed at a cap, which a call waiting on an accelerator cannot be."""

import multiprocessing
import os
import signal
import time
import traceback
import warnings
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Self


class Reply(NamedTuple):
    values: list[Any]
    error: str = ""
    killed_after: float | None = None  # seconds since the last value


class Worker:
    """Starts on first use, and again after a kill. Use it in a `with` block."""

    def __init__(self, cpu_only: bool) -> None:
        self._cpu_only = cpu_only
        self._process: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()  # in case it has no group yet
            self._process.join()
            self._process = None

    def call(self, generator: str, *args: Any, cap: float) -> Reply:
        """What `module.generator` of this package yields within `cap` seconds.

        It goes by name so that the calling process never imports JAX.
        """
        if cap <= 0:
            return Reply([], "the run was out of time")
        values, heard = [], time.monotonic()
        deadline = heard + cap
        try:
            self._start()
            self._pipe.send((generator, args))
            while self._pipe.poll(max(0, deadline - time.monotonic())):
                kind, value = self._pipe.recv()
                if kind == "end":
                    return Reply(values, value)
                values.append(value)
                heard = time.monotonic()
            error = "" if values else f"no result within {cap:.0f} s"
            reply = Reply(values, error, time.monotonic() - heard)
        except (EOFError, OSError):
            reply = Reply(values, "its process died")
        self.__exit__()
        return reply

    def _start(self) -> None:
        if not self._process:
            context = multiprocessing.get_context("spawn")
            self._pipe, far_end = context.Pipe()
            process = context.Process(target=_serve, args=(far_end, self._cpu_only))
            process.start()
            far_end.close()
            self._process = process


def _serve(pipe: Connection, cpu_only: bool) -> None:
    os.setsid()  # so that its forks die with it
    multiprocessing.set_start_method("fork", force=True)  # whose locks a kill does not leak
    warnings.simplefilter("ignore")  # the judge decides what converged
    os.environ.update(JAX_ENABLE_X64="1", JAX_ENABLE_COMPILATION_CACHE="0")
    if cpu_only:
        os.environ.update(JAX_PLATFORMS="cpu", CUDA_VISIBLE_DEVICES="")
    elif "cpu" not in (os.environ.get("JAX_PLATFORMS") or "cpu"):
        os.environ["JAX_PLATFORMS"] += ",cpu"  # the checks need both
    while True:
        generator, args = pipe.recv()
        module, name = generator.split(".")
        try:
            for value in getattr(import_module(f"{__package__}.{module}"), name)(*args):
                pipe.send(("value", value))
            pipe.send(("end", ""))
        except Exception as error:
            pipe.send(("end", summarize(error)))


def summarize(error: Exception) -> str:
    """One line, with the innermost place outside the installed libraries."""
    frames = traceback.extract_tb(error.__traceback__)
    place = next((f for f in reversed(frames) if "-packages" not in f.filename), frames[-1])
    message = " ".join(str(error).split())[:200]
    return f"{type(error).__name__}: {message} ({os.path.basename(place.filename)}:{place.lineno})"
