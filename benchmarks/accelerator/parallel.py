"""Independent tasks on all cores, until a cap. Only for processes that have not started JAX."""

import multiprocessing
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from benchmarks.problem import N_CORES


class Outcome(NamedTuple):
    seconds: float  # so far, if the task was cut short
    result: Any = None


def run_tasks(
    function: Callable[[Any], Any], tasks: Sequence[Any], cap: float
) -> tuple[dict[Any, Outcome], float]:
    """The outcome of each task that started, and the wall time, less that of making processes."""
    # Forks inherit the data, and unlike threads they are not held up by the GIL.
    context = multiprocessing.get_context("fork")
    children = {}
    with threadpool_limits(1):
        try:
            for _ in range(min(N_CORES, len(tasks))):
                pipe, far_end = context.Pipe()
                child = context.Process(target=_serve, args=(function, far_end))
                child.start()
                far_end.close()
                children[pipe] = child
            return _deal(list(children), tasks, cap)
        finally:
            for child in children.values():
                child.kill()
                child.join()


def _deal(idle: list[Any], tasks: Sequence[Any], cap: float) -> tuple[dict[Any, Outcome], float]:
    waiting, running, outcomes = list(reversed(tasks)), {}, {}
    start = time.perf_counter()
    while (waiting or running) and (left := start + cap - time.perf_counter()) > 0:
        while idle and waiting:
            pipe, task = idle.pop(), waiting.pop()
            running[pipe] = task, time.perf_counter()
            pipe.send(task)
        for pipe in wait(list(running), left):
            (task, began), result = running.pop(pipe), pipe.recv()
            if isinstance(result, Exception):
                raise result
            outcomes[task] = Outcome(time.perf_counter() - began, result)
            idle.append(pipe)
    end = time.perf_counter()
    return outcomes | {task: Outcome(end - began) for task, began in running.values()}, end - start


def _serve(function: Callable[[Any], Any], pipe: Connection) -> None:
    while True:
        task = pipe.recv()
        try:
            pipe.send(function(task))
        except Exception as error:
            pipe.send(error)
