"""Turning what users pass into numeric arrays, with errors that name the cause."""

import sys
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np
import scipy

from jaxreg.backend import Array
from jaxreg.devices import to_host
from jaxreg.fitting.alignment import Names, column_names
from jaxreg.labels import as_labels
from jaxreg.losses.labels import Labels
from jaxreg.operators import DenseMatrix, ImplicitMatrix, Matrix, Operator, SparseMatrix
from jaxreg.tracing import is_traced

_DATES = (
    "Turn dates and durations into numbers in a unit of your choice, such as days: "
    "(column - column.min()).dt.days for pandas dates, or .dt.total_days() in polars."
)


def to_numbers(value: Any, name: str) -> Array:
    """An array of real numbers, in its own dtype. Missing values become NaN.

    It is a NumPy array unless it is traced.
    """
    if type(value) is not np.ndarray:
        refuse_lazy(value, name)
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
                value = np.asarray(value.toarray() if is_scipy_sparse(value) else value)
            except ValueError as error:
                raise ValueError(f"{name} must be rectangular: {error}") from None
    if value.dtype.names:  # such as scikit-survival's records of event and time
        raise TypeError(f"{name} must be a table of numbers, not records of {value.dtype.names}")
    if value.dtype.kind in "OUS":
        return _from_objects(value, name)
    if value.dtype.kind in "cMm":
        hint = f". {_DATES}" * (value.dtype.kind != "c")
        raise TypeError(f"{name} must hold real numbers, not {value.dtype}{hint}")
    return value


def to_labels(y: Any) -> Labels:
    refuse_lazy(y, "y")
    levels = None
    if nw.dependencies.is_into_dataframe(y) and y.shape[1] == 1:
        y = next(nw.from_native(y, eager_only=True).iter_columns()).to_native()
    if str(getattr(y, "dtype", None)) == "category":  # pandas
        levels = y.dtype.categories.tolist()
    elif nw.dependencies.is_into_series(y):
        kind = nw.from_native(y, series_only=True).dtype
        levels = list(kind.categories) if isinstance(kind, nw.Enum) else None
    return Labels(as_labels(to_host(y) if isinstance(y, jax.Array) else y), levels)


def refuse_lazy(value: Any, name: str) -> None:
    if nw.dependencies.is_polars_lazyframe(value):
        raise TypeError(f"{name} is a LazyFrame, which holds no values yet: pass {name}.collect()")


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
    if dated := [column for column in schema if schema[column].is_temporal()]:
        raise TypeError(f"{name} has columns of dates or durations: {dated}. {_DATES}")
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
    if isinstance(X, Operator):
        return ImplicitMatrix.of(X), None
    if is_scipy_sparse(X) or is_jax_sparse(X):
        return _to_sparse(X), None
    names = column_names(X)
    if names and is_sparse_frame(X):
        return _sparse_frame(X), names
    stays = isinstance(X, jax.Array) and X.dtype.kind != "c"
    values = X if stays else to_numbers(X, "X")
    _check_shape(values.shape)
    return DenseMatrix(values), names


def is_scipy_sparse(X: Any) -> bool:
    return "scipy.sparse" in sys.modules and scipy.sparse.issparse(X)  # without importing it


def is_jax_sparse(X: Any) -> bool:
    return type(X).__module__.startswith("jax.experimental.sparse")  # without importing it


def is_sparse_frame(X: Any) -> bool:
    """Whether some column of a pandas frame stores only its nonzeros."""
    return nw.dependencies.is_pandas_dataframe(X) and any(map(_omits_zeros, set(X.dtypes)))


def _omits_zeros(dtype: Any) -> bool:
    return str(dtype).startswith("Sparse") and dtype.kind in "biuf" and dtype.fill_value in (0,)


def _sparse_frame(X: Any) -> SparseMatrix:
    omits = np.array(list(map(_omits_zeros, X.dtypes)))
    parts = [X.loc[:, omits].sparse.to_coo()]
    if not omits.all():
        parts.append(scipy.sparse.coo_array(to_numbers(X.loc[:, ~omits], "X") * 1.0))
    back = np.argsort(np.argsort(~omits, stable=True))
    return _to_sparse(scipy.sparse.hstack(parts, format="csc")[:, back])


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
