"""Putting X where its products will be computed."""

import dataclasses

import jax
import numpy as np

from jaxreg.backend import as_floats, in_dtype
from jaxreg.devices import is_on_one_cpu, require_memory, to_host
from jaxreg.operators.dense import DenseMatrix
from jaxreg.operators.implicit import ImplicitMatrix
from jaxreg.operators.matrix import Matrix
from jaxreg.operators.resident import ResidentMatrix
from jaxreg.tracing import eagerly, is_traced


def for_fitting(matrix: Matrix, compiled: bool, dtype: np.dtype) -> tuple[Matrix, bool]:
    """X in floats, and whether NumPy may multiply by it, in which case a concrete X is float64.

    A dense X goes to its device, as `dtype`, if the solver is a `compiled` one.
    """
    if isinstance(matrix, ImplicitMatrix):
        return in_dtype(matrix, dtype), False
    values = matrix.values
    # Narrowing waits until a column's offset is out, which only a NumPy design can arrange.
    narrows = matrix.in_numpy and matrix.dtype.itemsize > dtype.itemsize
    moves = compiled and isinstance(matrix, DenseMatrix) and not narrows
    on_cpu = is_on_one_cpu(values) and not moves
    if is_traced(values):
        return dataclasses.replace(matrix, values=values.astype(dtype)), on_cpu
    if on_cpu:
        return dataclasses.replace(matrix, values=np.asarray(values, float)), True
    with eagerly():
        placement = matrix.placement.with_automatic_axes()
        if placement.sharding is None:
            needed = values.size * dtype.itemsize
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
    return as_floats(to_host(matrix), np, float)
