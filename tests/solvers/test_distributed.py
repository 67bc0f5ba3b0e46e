"""Two processes of two devices each, joined by jax.distributed."""

import math
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg as jr

EXAMPLE = Path(__file__).parents[2] / "examples" / "distributed" / "multi_host.py"


def run_example(programs):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    unproxied = {name: text for name, text in os.environ.items() if "proxy" not in name.lower()}
    processes = [
        subprocess.Popen(
            [sys.executable, EXAMPLE, address, "2", str(i)],
            stdout=subprocess.PIPE,
            text=True,
            env=unproxied
            | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
            | {"XLA_FLAGS": f"--xla_dump_to={programs / str(i)} --xla_dump_hlo_as_text"},
        )
        for i in range(2)
    ]
    try:
        outputs = [process.communicate(timeout=240)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    return outputs


@pytest.mark.slow
def test_the_multi_host_example_is_right_and_never_gathers_x(tmp_path, x64):
    outputs = run_example(tmp_path)

    rngs = [np.random.default_rng(process) for process in range(2)]
    parts = [(rng.standard_normal((1200, 37)), rng.standard_normal(1200)) for rng in rngs]
    X, noise = map(np.concatenate, zip(*parts, strict=True))
    y = X[:, :3] @ [3.0, -2.0, 1.0] + noise
    cv = jr.cross_validate(X, y, jr.lasso, cv=5, n_lams=30)
    slope = jax.grad(lambda lam: jr.cv_score(X, y, jr.lasso(lam), cv=5))(0.1)
    for output in outputs:
        printed = [float(number) for number in re.findall(r" (-?\d+\.\d{5,})", output)]
        assert_allclose(printed, [cv.lam_min, *cv.best.coef[:3], slope], atol=1e-7)

    programs = [file.read_text() for file in tmp_path.glob("0/*after_optimizations.txt")]
    shapes = {shape for text in programs for shape in re.findall(r"f64\[([\d,]+)\]", text)}
    shapes = [tuple(map(int, shape.split(","))) for shape in shapes]
    assert max(math.prod(shape) for shape in shapes if 37 in shape) == X.size / 4
