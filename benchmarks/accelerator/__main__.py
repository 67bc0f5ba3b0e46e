"""Run the tests that suit a GPU on JAX's default device, and then time jaxreg there beside peers.

Each step is a process with a time limit, and each line that it prints is saved at once. The status
is 1 if a test or one of jaxreg's jobs fails or runs out of time.
"""

import argparse
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

_TESTS = [
    "tests/fitting/test_device.py",
    "tests/solvers/test_compact.py",
    "tests/solvers/test_compiled_plan.py",
    "tests/transformations",
]
_JOBS = ["grid", "batch", "gradient", "tall", "logistic"]
_TEST_CAP, _JOB_CAP, _PEER_CAP, _DEADLINE = 170, 50, 20, 465  # seconds


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("accelerator.txt"), metavar="FILE")
    output, start = parser.parse_args().output.open("w", buffering=1), time.monotonic()

    def say(line: str) -> None:
        for stream in (sys.stdout, output):
            print(f"[{time.monotonic() - start:3.0f} s] {line.rstrip()}", file=stream, flush=True)

    def run(cap: float, *arguments: str) -> bool:
        cap, name = min(cap, start + _DEADLINE - time.monotonic()), " ".join(arguments[-2:])
        if cap < 2:
            say(f"{name}: not started, for lack of time")
            return False
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(
            [sys.executable, "-um", *arguments], process_group=0, **pipes
        ) as step:
            timer = threading.Timer(cap, os.killpg, (step.pid, signal.SIGKILL))
            timer.start()
            try:
                for line in step.stdout:
                    say(line)
            finally:  # also after Ctrl-C, which does not reach the step's own group
                timer.cancel()
                if step.poll() is None and sys.exception():
                    os.killpg(step.pid, signal.SIGKILL)
        if step.returncode == -signal.SIGKILL:
            say(f"{name}: stopped after {cap:.0f} s")
        return step.returncode == 0

    jobs = "benchmarks.accelerator.jobs"
    passed = [run(_TEST_CAP, "pytest", "-v", "--tb=short", *_TESTS, "-m", "gpu")]
    passed += [run(_JOB_CAP, jobs, job, "jaxreg") for job in _JOBS]
    for job in _JOBS:  # last, in case time runs out
        run(_PEER_CAP, jobs, job, "peer")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
