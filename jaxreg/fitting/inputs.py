"""Checking the data of one call, before any work."""

import dataclasses
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg import losses
from jaxreg.backend import Array, namespace
from jaxreg.devices import Placement, program
from jaxreg.fitting.alignment import (
    Names,
    check_row_order,
    column_names,
    response_order,
    survival_order,
)
from jaxreg.fitting.arrays import is_jax_sparse, refuse_value, to_labels, to_matrix, to_numbers
from jaxreg.fitting.options import Options, check_options
from jaxreg.fitting.precision import Mode
from jaxreg.losses.base import Loss, Response
from jaxreg.operators import Matrix
from jaxreg.operators.placing import for_fitting, for_predicting
from jaxreg.solvers.auto import resolve
from jaxreg.tracing import eagerly, is_concrete, is_traced, surely

_FLOAT32_REACH = 1e3  # float32 keeps four digits of a spread that is this much below the mean


class Data(NamedTuple):
    """Checked input. Concrete arrays other than X are NumPy's, in float64."""

    matrix: Matrix
    response: Response
    weights: Array  # (rows,)
    weight_unit: float  # concrete `weights` are the caller's over this
    offset: Array | None  # (outputs, rows)
    loss: Loss
    names: Names
    response_names: Names
    dtype: np.dtype  # of what JAX computes
    result_dtype: np.dtype
    home: Placement  # of the results
    on_cpu: bool  # whether NumPy may multiply by X; a concrete X is then float64

    @property
    def concrete(self) -> bool:
        return is_concrete((self.matrix, self.response.y, self.weights, self.offset, self.loss))


def check_data(mode: Mode, X: Any, y: Any, options: Options) -> Data:
    check_options(options)
    loss = losses.resolve(options.get("loss", "squared"))
    sample_weight, offset = options.get("sample_weight"), options.get("offset")
    check_row_order(X=X, y=y, sample_weight=sample_weight, offset=offset)
    matrix, names = to_matrix(X)
    dtype = mode.working_dtype(matrix.dtype)
    solver = resolve(options.get("solver", "auto"))
    target = None if options.get("device") is None else Placement.named(options["device"])
    matrix, on_cpu = for_fitting(matrix, solver is not None and solver.compiled, dtype, target)

    weights, weight_unit = weights_and_unit(sample_weight, matrix.shape[0])
    flaws: list[Array] | None = [] if is_traced(weights) else None
    response, response_names = check_response(y, loss, weights, flaws), column_names(y)
    offset = _check_offset(offset, weights, response.n_outputs, response_names)
    for leaf in jax.tree.leaves(loss):
        if np.size(leaf) > 1 and np.shape(leaf) != (response.n_outputs, 1):
            raise ValueError(
                f"each of the {loss} loss's numbers must be one number, or a column with one for "
                f"each of the {response.n_outputs} outputs, not of shape {np.shape(leaf)}"
            )
    result_dtype = dtype
    if (
        dtype == np.float32
        and loss.structure.residual_only
        and _outgrows_float32(response.y, offset, weights)
    ):
        result_dtype = mode.working_dtype(np.float64)
    encoded, offset, loss = jax.tree.map(_widened, (response.y, offset, loss))
    matrix = _usable_matrix(matrix, weights, names, flaws)
    if flaws:
        weights = jnp.where(jnp.stack(flaws).any(), jnp.nan, weights)
    return Data(
        matrix,
        response._replace(y=encoded),
        weights,
        weight_unit,
        offset,
        loss,
        names,
        None if loss.structure.couples_rows else response_names,
        dtype,
        result_dtype,
        target or Placement.of(X.data if is_jax_sparse(X) else X),
        on_cpu,
    )


def check_response(y: Any, loss: Loss, weights: Array, flaws: Any = None) -> Response:
    if y is None:
        raise ValueError("y is required, but is None")
    if loss.structure.takes_labels and not is_traced(y):
        labels = to_labels(y)
        one_per_row(labels.values, "y", len(weights))
        return loss.encode(labels, weights)
    values = usable(
        one_per_row(to_numbers(y, "y"), "y", len(weights)) * 1.0, "y", weights, flaws=flaws
    )
    if loss.structure.couples_rows and values.ndim == 2:
        values = values[:, survival_order(y)]
    return loss.encode(values, weights)


def _widened(array: Array) -> Array:
    return array * 1.0 if is_traced(array) else np.asarray(array, float)


def _outgrows_float32(y: Array, offset: Array | None, weights: Array) -> bool:
    """Whether a float64 `y` may be so far from zero that predictions need float64 too."""
    if y.dtype != np.float64 or not is_concrete((y, offset)):
        return y.dtype == np.float64
    rows = slice(None) if is_traced(weights) else weights > 0
    spread = (y if offset is None else y - offset)[:, rows].std(axis=1)
    return bool(((abs(y[:, rows].mean(axis=1)) > _FLOAT32_REACH * spread) & (spread > 0)).any())


def one_per_row(array: Array, name: str, n: int) -> Array:
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise ValueError(f"{name} must have shape (rows,) or (rows, columns), not {array.shape}")
    if len(array) != n:
        raise ValueError(f"{name} has {len(array)} rows, but X has {n}")
    return array


def weights_and_unit(sample_weight: Any, n: int) -> tuple[Array, float]:
    """Concrete weights come divided by their largest, which is the second result."""
    if sample_weight is None:
        return np.ones(n), 1.0
    weights = to_numbers(sample_weight, "sample_weight") * 1.0
    if weights.ndim == 0:
        weights = weights * np.ones(n)
    if one_per_row(weights, "sample_weight", n).size != n:
        raise ValueError(
            f"sample_weight must have one value per row, but has shape {weights.shape}"
        )
    weights = weights.reshape(n)
    if is_traced(weights):
        return weights, 1.0
    weights = np.asarray(weights, float)
    if not np.isfinite(weights).all():
        row = int(np.argmin(np.isfinite(weights)))
        refuse_value("sample_weight", weights[row], [row])
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative at row {weights.argmin()}: {weights.min():g}")
    if weights.max() == 0:
        raise ValueError("sample_weight is zero in every row")
    return weights / weights.max(), float(weights.max())


def _largest(dtype: Any) -> float:
    """Sums of squares of values below this cannot overflow."""
    return float(jnp.finfo(dtype).max) ** 0.45


@program
def _all_below(array: Array, limit: float) -> Array:
    return (abs(array) < limit).all()


def usable(
    array: Array,
    name: str,
    weights: Array,
    names: Names = None,
    matrix: Matrix | None = None,
    flaws: list[Array] | None = None,
) -> Array:
    """Refuse values that cannot be computed with; in rows of weight zero, replace them by 0.

    `array` has rows on its first axis, or else it holds the values of `matrix`. Given a list
    of `flaws`, it replaces them in every row, and adds whether any row counted. The result then
    does not depend on the weights, so that a `vmap` over those can share it.
    """
    concrete = not is_traced(array)
    if not concrete and surely(weights.min() > 0):
        return array
    limit = _largest(array.dtype)
    if namespace(array) is np:
        flat = array.ravel(order="K")
        with np.errstate(all="ignore"):
            if flat @ flat < limit**2:  # one pass, and no array as large as X
                return array
    elif concrete:
        with eagerly():
            if _all_below(array, limit):
                return array
    by_row = weights.reshape(-1, *(1,) * (array.ndim - 1))
    per_entry = by_row if matrix is None else matrix.weights_of_values(weights)
    wild = ~(abs(array) < limit)
    counted = wild & (per_entry > 0)
    if concrete and surely(counted.any()):
        position = tuple(map(int, np.unravel_index(int(counted.argmax()), counted.shape)))
        refuse_value(
            name, array[position], matrix.position(position) if matrix else position, names
        )
    if surely(~wild.any()):
        return array
    if flaws is None:
        return namespace(array, counted).where(wild & ~counted, 0, array)
    if per_entry.shape != wild.shape:  # rows first, or a `vmap` over weights would repeat all of X
        counted = wild.reshape(len(wild), -1).any(axis=1) & (weights > 0)
    flaws.append(counted.any())
    return namespace(array).where(wild, 0, array)


def _usable_matrix(matrix: Matrix, weights: Array, names: Names, flaws: Any = None) -> Matrix:
    if not matrix.values.size:
        return matrix
    with eagerly() if is_concrete((matrix, weights)) else nullcontext():
        return dataclasses.replace(
            matrix, values=usable(matrix.values, "X", weights, names, matrix, flaws)
        )


def check_new_data(
    X: Any, offset: Any, names: Names, shape: tuple[int, int], response_names: Names = None
) -> tuple[Matrix, Array | None]:
    """Check rows to predict against a model's column `names` and its (outputs, features)."""
    check_row_order(X=X, offset=offset)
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
    matrix = _usable_matrix(for_predicting(matrix), weights, names)
    return matrix, _check_offset(offset, weights, shape[0], response_names)


def _check_offset(offset: Any, weights: Array, n_outputs: int, responses: Names) -> Array | None:
    if offset is None:
        return None
    n, by_name = len(weights), column_names(offset)
    shuffled = by_name and responses and sorted(by_name) == sorted(responses)
    order = response_order(offset, responses) if shuffled else slice(None)
    offset = to_numbers(offset, "offset") * 1.0
    offset = offset * np.ones(n) if offset.ndim == 0 else one_per_row(offset, "offset", n)
    offset = usable(offset, "offset", weights).reshape(n, -1)[:, order].T
    if len(offset) not in (1, n_outputs):
        raise ValueError(f"offset has {len(offset)} columns, but the model has {n_outputs} outputs")
    return namespace(offset).broadcast_to(offset, (n_outputs, n))
