"""Checking the data of one call, before any work."""

import dataclasses
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg import losses
from jaxreg.backend import Array, as_floats, is_concrete, is_traced, namespace
from jaxreg.designs import DenseMatrix, Matrix, ResidentMatrix
from jaxreg.devices import Placement, is_on_one_cpu, program, require_memory, to_host
from jaxreg.fitting.arrays import Names, refuse_value, to_matrix, to_numbers
from jaxreg.fitting.precision import Mode
from jaxreg.losses.base import Loss, Response


class Data(NamedTuple):
    """Checked input. If anything is traced, all arrays are JAX's. If not, all but X are NumPy's."""

    matrix: Matrix
    response: Response
    weights: Array  # (rows,)
    offset: Array | None  # (outputs, rows)
    loss: Loss
    names: Names
    dtype: np.dtype  # of the results
    home: Placement  # of the results
    on_cpu: bool  # whether NumPy may multiply by X; concrete data are then float64


def check_data(
    mode: Mode, X: Any, y: Any, loss: str | Loss, sample_weight: Any, offset: Any, compiled: bool
) -> Data:
    """With `compiled`, a dense X is kept for the compiled plan even where NumPy could have it."""
    loss = losses.resolve(loss)
    matrix, names = to_matrix(X)
    n = matrix.shape[0]
    dtype = mode.working_dtype(matrix.dtype)
    # Narrowing waits until a column's offset is out, which only a NumPy design can arrange.
    narrows = namespace(matrix.values) is np and matrix.dtype.itemsize > dtype.itemsize
    movable = isinstance(matrix, DenseMatrix) and not narrows
    on_cpu = is_on_one_cpu(matrix.values) and not (compiled and movable)

    weights = check_weights(sample_weight, n)
    if y is None:
        raise ValueError("y is required, but is None")
    if loss.takes_labels and not is_traced(y):
        y = one_per_row(np.asarray(to_host(y)), "y", n)
    else:
        y = usable(one_per_row(to_numbers(y, "y"), "y", n) * 1.0, "y", weights)
    response = loss.encode(y, weights)
    offset = _check_offset(offset, weights, response.n_outputs)

    rest = (response.y * 1.0, weights, offset, loss)
    concrete = is_concrete((matrix, rest))
    working = np.dtype(np.float64) if concrete and on_cpu else dtype
    matrix = _usable_matrix(_placed(matrix, on_cpu, dtype), weights, names)
    y, weights, offset, loss = as_floats(rest, np if concrete else jnp, working)
    matrix = matrix if concrete else as_floats(matrix, jnp, working)
    home = Placement.of(getattr(X, "data", X) if hasattr(X, "nse") else X)
    return Data(matrix, response._replace(y=y), weights, offset, loss, names, dtype, home, on_cpu)


def _placed(matrix: Matrix, on_cpu: bool, dtype: np.dtype) -> Matrix:
    """The matrix in floats: float64 for NumPy, and otherwise `dtype`."""
    values = matrix.values
    if is_traced(values):
        return dataclasses.replace(matrix, values=values.astype(dtype))
    if on_cpu:
        return dataclasses.replace(matrix, values=np.asarray(values, float))
    with jax.core.eval_context():
        placement = Placement.of(values).with_automatic_axes()
        if placement.sharding is None:
            require_memory(
                f"X of shape {values.shape}", values.size * dtype.itemsize, placement.free_bytes
            )
        return ResidentMatrix(jax.device_put(values.astype(dtype), placement.sharding))


def one_per_row(array: Array, name: str, n: int) -> Array:
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise ValueError(f"{name} must have shape (rows,) or (rows, columns), not {array.shape}")
    if len(array) != n:
        raise ValueError(f"{name} has {len(array)} rows, but X has {n}")
    return array


def check_weights(sample_weight: Any, n: int) -> Array:
    if sample_weight is None:
        return np.ones(n)
    weights = to_numbers(sample_weight, "sample_weight") * 1.0
    if weights.ndim == 0:
        weights = weights * np.ones(n)
    if one_per_row(weights, "sample_weight", n).size != n:
        raise ValueError(
            f"sample_weight must have one value per row, but has shape {weights.shape}"
        )
    weights = weights.reshape(n)
    if is_traced(weights):
        return weights
    weights = np.asarray(weights, float)
    if not np.isfinite(weights).all():
        row = int(np.argmin(np.isfinite(weights)))
        refuse_value("sample_weight", weights[row], [row])
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative at row {weights.argmin()}: {weights.min():g}")
    if weights.max() == 0:
        raise ValueError("sample_weight is zero in every row")
    return weights / weights.max()


def _largest(dtype: Any) -> float:
    """Sums of squares of values below this cannot overflow."""
    return float(jnp.finfo(dtype).max) ** 0.45


@program
def _all_below(array: Array, limit: float) -> Array:
    return (abs(array) < limit).all()


def usable(
    array: Array, name: str, weights: Array, names: Names = None, rows: Array = None
) -> Array:
    """Refuse values that cannot be computed with; in rows of weight zero, replace them by 0."""
    xp = namespace(array, weights, rows)
    concrete = not is_traced(array)
    limit = _largest(array.dtype)
    if namespace(array) is np:
        flat = array.ravel(order="K")
        with np.errstate(all="ignore"):
            if flat @ flat < limit**2:  # one pass, and no array as large as X
                return array
    elif concrete:
        with jax.core.eval_context():
            if _all_below(array, limit):
                return array
    per_entry = (
        weights.reshape(-1, *(1,) * (array.ndim - 1)) if rows is None else xp.asarray(weights)[rows]
    )
    wild = ~(abs(array) < limit)
    counted = wild & (per_entry > 0)
    if concrete and not is_traced(counted) and counted.any():
        position = tuple(map(int, np.unravel_index(int(counted.argmax()), counted.shape)))
        refuse_value(name, array[position], position, names)
    return (
        xp.where(wild & ~counted, 0, array)
        if not concrete or is_traced(wild) or wild.any()
        else array
    )


def _usable_matrix(matrix: Matrix, weights: Array, names: Names) -> Matrix:
    values = matrix.values
    if isinstance(matrix, DenseMatrix):
        with jax.core.eval_context() if is_concrete((values, weights)) else nullcontext():
            return dataclasses.replace(matrix, values=usable(values, "X", weights, names))
    if namespace(values, weights) is np:
        counted = ~(abs(values) < _largest(values.dtype)) & (weights[matrix.rows] > 0)
        if counted.any():
            entry = int(counted.argmax())
            column = int(np.searchsorted(matrix.column_starts, entry, side="right")) - 1
            refuse_value("X", values[entry], (matrix.rows[entry], column))
    return dataclasses.replace(matrix, values=usable(values, "X", weights, rows=matrix.rows))


def check_new_data(
    X: Any, offset: Any, names: Names, shape: tuple[int, int]
) -> tuple[Matrix, Array | None]:
    """Check rows to predict against a model's column `names` and its (outputs, features)."""
    matrix, new_names = to_matrix(X)
    if names and new_names and new_names != names:
        missing, extra = sorted(set(names) - set(new_names)), sorted(set(new_names) - set(names))
        if missing or extra:
            raise ValueError(
                f"X's columns differ from those fitted: missing {missing}, unexpected {extra}"
            )
        position = {name: j for j, name in enumerate(new_names)}
        matrix = matrix.take_columns(np.array([position[name] for name in names]))
    n, p = matrix.shape
    if p != shape[1]:
        raise ValueError(f"X has {p} features, but the model was fitted with {shape[1]}")
    weights = np.ones(n)
    if is_on_one_cpu(matrix.values) and not is_traced(matrix.values):
        values = np.asarray(matrix.values, float)
    else:
        values = matrix.values.astype(jnp.result_type(matrix.dtype, np.float32))
    matrix = _usable_matrix(dataclasses.replace(matrix, values=values), weights, names)
    return matrix, _check_offset(offset, weights, shape[0])


def _check_offset(offset: Any, weights: Array, n_outputs: int) -> Array | None:
    if offset is None:
        return None
    n = len(weights)
    offset = to_numbers(offset, "offset") * 1.0
    offset = offset * np.ones(n) if offset.ndim == 0 else one_per_row(offset, "offset", n)
    offset = usable(offset, "offset", weights).reshape(n, -1).T
    if len(offset) not in (1, n_outputs):
        raise ValueError(f"offset has {len(offset)} columns, but the model has {n_outputs} outputs")
    return namespace(offset).broadcast_to(offset, (n_outputs, n))
