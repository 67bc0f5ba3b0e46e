"""Putting X where its products will be computed."""

import dataclasses

import jax
import numpy as np

from jaxreg.backend import as_floats, in_dtype
from jaxreg.devices import Placement, is_on_one_cpu, require_memory, to_host
from jaxreg.operators.dense import DenseMatrix
from jaxreg.operators.implicit import ImplicitMatrix
from jaxreg.operators.matrix import Matrix
from jaxreg.operators.resident import ResidentMatrix
from jaxreg.tracing import eagerly, is_traced


def for_fitting(
    matrix: Matrix, compiled: bool, dtype: np.dtype, target: Placement | None = None
) -> tuple[Matrix, bool]:
    """X in floats, and whether NumPy may multiply by it, in which case a concrete X is float64.

    A dense X goes to its device, as `dtype`, if the solver is a `compiled` one. A `target` replaces
    the place where X is.
    """
    values, dense = matrix.values, isinstance(matrix, DenseMatrix)
    if target is not None and not (dense or target.is_one_cpu):
        raise ValueError(
            "device needs a dense X. A sparse X is solved on the CPU, and an operator where its "
            "arrays are."
        )
    if isinstance(matrix, ImplicitMatrix):
        return in_dtype(matrix, dtype), False
    # Narrowing waits until a column's offset is out, which only a NumPy design can arrange.
    narrows = matrix.in_numpy and matrix.dtype.itemsize > dtype.itemsize
    on_cpu = is_on_one_cpu(values) if target is None else target.is_one_cpu
    on_cpu = on_cpu and not (compiled and dense and not narrows)
    if is_traced(values):
        values = values if target is None else jax.device_put(values, target.sharding)
        return dataclasses.replace(matrix, values=values.astype(dtype)), on_cpu
    if on_cpu or narrows:
        return dataclasses.replace(matrix, values=np.asarray(to_host(values), float)), on_cpu
    with eagerly():
        placement = (target or matrix.placement).with_automatic_axes()
        if matrix.in_numpy:
            needed = values.size * dtype.itemsize // placement.n_row_shards
            require_memory(f"X of shape {values.shape}", needed, placement.free_bytes)
        return ResidentMatrix(jax.device_put(values.astype(dtype), placement.sharding)), False


def for_predicting(matrix: Matrix) -> Matrix:
    values = matrix.values
    if is_on_one_cpu(values) and not is_traced(values):
        return dataclasses.replace(matrix, values=np.asarray(values, float))
    return dataclasses.replace(matrix, values=values.astype(jax.numpy.result_type(values, "f4")))


def to_numpy(matrix: Matrix) -> Matrix:
    """A concrete X in float64 with every capability, for closed forms that need its entries."""
    if isinstance(matrix, ResidentMatrix | ImplicitMatrix):
        matrix = DenseMatrix(matrix.to_dense())
    is_ready = matrix.in_numpy and matrix.dtype == float
    return matrix if is_ready else as_floats(to_host(matrix), np, float)
