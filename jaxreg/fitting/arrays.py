"""Turning what users pass into numeric arrays, with errors that name the cause."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse

from jaxreg.backend import Array, is_traced
from jaxreg.designs import DenseMatrix, Matrix, SparseMatrix
from jaxreg.devices import to_host

Names = tuple[str, ...] | None


def to_numbers(value: Any, name: str) -> Array:
    """An array of real numbers, in its own dtype. Missing values become NaN.

    It is a NumPy array unless it is traced.
    """
    if type(value) is not np.ndarray:
        if any(map(is_traced, value if isinstance(value, list | tuple) else [value])):
            value = jnp.asarray(value)
        elif nw.dependencies.is_into_dataframe(value) or nw.dependencies.is_into_series(value):
            value = _from_frame(value, name)
        elif np.ma.isMaskedArray(value):
            value = np.ma.filled(value.astype(float), np.nan)
        elif isinstance(value, jax.Array):
            value = to_host(value)
        else:
            try:
                value = np.asarray(value.toarray() if scipy.sparse.issparse(value) else value)
            except ValueError as error:
                raise ValueError(f"{name} must be rectangular: {error}") from None
    if value.dtype.names:  # such as scikit-survival's records of event and time
        raise TypeError(f"{name} must be a table of numbers, not records of {value.dtype.names}")
    if value.dtype.kind in "OUS":
        return _from_objects(value, name)
    if value.dtype.kind in "cMm":
        raise TypeError(f"{name} must hold real numbers, not {value.dtype}")
    return value


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    for position, entry in np.ndenumerate(array):
        if isinstance(entry, str | bytes):
            raise TypeError(
                f"{name} must hold numbers, but has the text {str(entry)!r} at {_place(position)}"
            )
    try:
        return array.astype(float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers, with none missing: {error}") from None


def _from_frame(data: Any, name: str) -> np.ndarray:
    wrapped = nw.from_native(data, eager_only=True, allow_series=True)
    if isinstance(wrapped, nw.Series):
        if wrapped.dtype.is_numeric() and (array := wrapped.to_numpy()).dtype.kind in "iuf":
            return array
        return _from_frame(wrapped.alias(name).to_frame(), name)[:, 0]
    schema = wrapped.schema
    kinds = set(schema.values())
    if not all(map(_may_be_numeric, kinds)):
        _refuse_columns(name, [column for column in schema if not _may_be_numeric(schema[column])])
    if not kinds & {nw.Object, nw.Decimal, nw.Unknown}:
        array = wrapped.to_numpy()
        if array.dtype in (np.float64, np.int64) or (
            array.dtype == np.float32 and kinds == {nw.Float32}
        ):
            return array
    columns = []
    for column in wrapped.iter_columns():
        try:
            missing = column.is_null().to_numpy()
            columns.append(_from_column(column.to_numpy(), missing, name))
        except TypeError:
            _refuse_columns(name, [column.name])
    return np.array(columns).reshape(len(columns), len(wrapped)).T


def _from_column(values: np.ndarray, missing: np.ndarray, name: str) -> np.ndarray:
    return to_numbers(np.where(missing, np.nan, values), name).astype(float)


def _may_be_numeric(kind: Any) -> bool:
    return kind.is_numeric() or kind in (nw.Boolean, nw.Object, nw.Unknown)  # as sparse columns are


def _refuse_columns(name: str, columns: list[Any]) -> None:
    raise TypeError(
        f"{name} has columns that are not numeric: {columns}. Encode them first, with "
        f"pandas.get_dummies({name}, columns={columns}, drop_first=True) "
        f"or, in polars, {name}.to_dummies({columns}, drop_first=True)."
    )


def to_matrix(X: Any) -> tuple[Matrix, Names]:
    """X in its own dtype and on its own devices, and its column names if it has any."""
    if scipy.sparse.issparse(X) or hasattr(X, "nse"):
        return _to_sparse(X), None
    names = None
    if type(X) is not np.ndarray and nw.dependencies.is_into_dataframe(X):
        names = tuple(map(str, nw.from_native(X, eager_only=True).columns))
    stays = isinstance(X, jax.Array) and X.dtype.kind != "c"
    values = X if stays else to_numbers(X, "X")
    _check_shape(values.shape)
    return DenseMatrix(values), names


def _to_sparse(X: Any) -> SparseMatrix:
    _check_shape(X.shape)
    if not scipy.sparse.issparse(X):  # JAX's BCOO or BCSR
        X = X.to_bcoo() if hasattr(X, "to_bcoo") else X
        if X.n_sparse != 2:
            raise ValueError("a sparse X must have no batch or dense dimensions")
        if is_traced(X.data) or is_traced(X.indices):
            return SparseMatrix.from_coordinates(X.data, X.indices, X.shape)
        indices = np.asarray(X.indices)
        real = (indices < X.shape).all(axis=1)  # BCOO pads with indices out of range
        X = scipy.sparse.coo_array((np.asarray(X.data)[real], tuple(indices[real].T)), X.shape)
    if X.dtype.kind not in "biuf":
        raise TypeError(f"X must hold real numbers, not {X.dtype}")
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    # Widen first: summing duplicate entries could wrap around in a narrow integer type.
    columns = scipy.sparse.csc_array(X.astype(dtype, copy=True))
    columns.sum_duplicates()
    return SparseMatrix.from_scipy(columns)


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        hint = " Use X.reshape(-1, 1) for one feature or X.reshape(1, -1) for one row."
        raise ValueError(
            f"X must have shape (rows, features), not {shape}." + hint * (len(shape) == 1)
        )
    if 0 in shape:
        raise ValueError(f"X must have at least one row and one feature, but has shape {shape}")


def _place(position: Sequence[int], names: Names = None) -> str:
    if len(position) != 2:
        return f"row {position[0] if position else 0}"
    return (
        f"row {position[0]}, column {names[position[1]]!r}"
        if names
        else "row {}, column {}".format(*position)
    )


def refuse_value(name: str, value: Array, position: Sequence[int], names: Names = None) -> None:
    kind = "a missing value (NaN)" if value != value else f"the value {value}"
    reason = "" if not np.isfinite(value) else ", which is too large to square"
    raise ValueError(f"{name} has {kind} at {_place(position, names)}{reason}")
