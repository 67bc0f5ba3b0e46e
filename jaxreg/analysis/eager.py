"""The set-up shared by analyses that run on NumPy."""

from typing import Any

import numpy as np

from jaxreg.backend import as_floats, is_concrete
from jaxreg.designs import DenseMatrix, ResidentMatrix
from jaxreg.devices import to_host
from jaxreg.fitting.inputs import check_data
from jaxreg.fitting.job import Job
from jaxreg.fitting.options import Options
from jaxreg.fitting.precision import Mode


def require_concrete(caller: str, *values: Any) -> None:
    if not is_concrete(values):
        raise TypeError(f"{caller} needs concrete input: call it outside jit, vmap and grad")


def host_job(mode: Mode, caller: str, X: Any, y: Any, options: Options) -> Job:
    """A job on float64 NumPy arrays, wherever the data live."""
    data = check_data(mode, X, y, options)
    require_concrete(caller, data.matrix, data.response.y, data.weights, data.offset, data.loss)
    matrix = as_floats(to_host(data.matrix), np, float)
    if isinstance(matrix, ResidentMatrix):
        matrix = DenseMatrix(matrix.values)
    return Job(mode._replace(transformed=False), data._replace(matrix=matrix, on_cpu=True), options)
