"""The set-up shared by analyses that run on NumPy."""

from typing import Any

from jaxreg.fitting.inputs import check_data
from jaxreg.fitting.job import Job
from jaxreg.fitting.options import Options
from jaxreg.fitting.precision import Mode
from jaxreg.operators.placing import to_numpy
from jaxreg.tracing import is_concrete


def require_concrete(caller: str, *values: Any) -> None:
    if not is_concrete(values):
        raise TypeError(f"{caller} needs concrete input: call it outside jit, vmap and grad")


def host_job(mode: Mode, caller: str, X: Any, y: Any, options: Options) -> Job:
    """A job on float64 NumPy arrays, wherever the data live."""
    data = check_data(mode, X, y, options)
    require_concrete(caller, data.matrix, data.response.y, data.weights, data.offset, data.loss)
    matrix = to_numpy(data.matrix)
    return Job(mode._replace(transformed=False), data._replace(matrix=matrix, on_cpu=True), options)
