"""A Python contender's process: `python -m benchmarks.worker MODULE LIBRARY FOLDER`.

It loads FOLDER/problem and replies {"version"} or {"missing"}. For each line of standard input,
{"job", "tol", "parallel", "save"}, it runs once and replies {"seconds"}; if "save" is true it then
writes FOLDER/solution and replies {}. A reply is a line of JSON that starts with "@reply", so that
whatever a library prints is harmless.
"""

import json
import sys
import time
import warnings
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.problem import Problem

REPLY_MARK = "@reply"


def serve(module: str, library: str, folder: Path) -> None:
    warnings.simplefilter("ignore")  # the judge decides what converged
    problem = Problem.load(folder / "problem")
    try:
        contender = import_module(f"benchmarks.contenders.{module}")
    except ImportError as error:
        _reply(missing=str(error))
        return
    if getattr(contender, "ROW_MAJOR", False) and isinstance(problem.X, np.ndarray):
        problem = replace(problem, X=np.ascontiguousarray(problem.X))
    _reply(version=getattr(sys.modules[library], "__version__", "unknown"))

    for line in sys.stdin:
        request = json.loads(line)
        start = time.perf_counter()
        solution = contender.run(problem, request["job"], request["tol"], request["parallel"])
        _reply(seconds=time.perf_counter() - start)
        if request["save"]:
            solution.save(folder / "solution")
            _reply()


def _reply(**message: object) -> None:
    print(f"\n{REPLY_MARK}", json.dumps(message), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
