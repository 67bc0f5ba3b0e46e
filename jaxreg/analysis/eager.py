"""The set-up shared by analyses that run on NumPy."""

from typing import Any

import numpy as np

from jaxreg.backend import as_floats, is_concrete
from jaxreg.designs import DenseMatrix, ResidentMatrix
from jaxreg.devices import to_host
from jaxreg.fitting.job import Job, Options, checked
from jaxreg.fitting.precision import Mode


def require_concrete(caller: str, *values: Any) -> None:
    if not is_concrete(values):
        raise TypeError(f"{caller} needs concrete input: call it outside jit, vmap and grad")


def host_job(mode: Mode, caller: str, X: Any, y: Any, options: Options) -> Job:
    """A job on float64 NumPy arrays, wherever the data live."""
    data = checked(mode, X, y, options)
    arrays = (data.matrix, data.response.y, data.weights, data.offset, data.loss)
    require_concrete(caller, arrays)
    matrix, y, weights, offset, loss = as_floats(to_host(arrays), np, float)
    if isinstance(matrix, ResidentMatrix):
        matrix = DenseMatrix(matrix.values)
    data = data._replace(
        matrix=matrix,
        response=data.response._replace(y=y),
        weights=weights,
        offset=offset,
        loss=loss,
        on_cpu=True,
    )
    return Job(mode._replace(transformed=False), data, options)
