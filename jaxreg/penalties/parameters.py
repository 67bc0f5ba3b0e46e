"""Checks on the numbers that penalties are built from.

They run in the constructor functions, because JAX rebuilds the classes with placeholders.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, namespace
from jaxreg.tracing import is_traced


def number(value: Any, name: str, low: float = 0.0, high: float = math.inf) -> Array:
    """Check one finite number in ``[low, high]``. A traced one passes on its shape alone."""
    if not isinstance(value, float):
        if np.ndim(value) != 0:
            raise ValueError(f"{name} must be a single number, but has shape {np.shape(value)}")
        if is_traced(value):
            return _as_float(value)
        if np.asarray(value).dtype.kind not in "biuf":
            raise TypeError(f"{name} must be a number, not {value!r}")
    value = float(value)
    if not (math.isfinite(value) and low <= value <= high):
        allowed = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise ValueError(f"{name} must be finite and {allowed}, but is {value:g}")
    return value


def _as_float(traced: Array) -> Array:
    return traced if jnp.issubdtype(traced.dtype, jnp.floating) else traced.astype(float)


def is_by_name(values: Any) -> bool:
    """Whether `values` is a mapping or a series whose keys are all strings."""
    return hasattr(values, "keys") and all(isinstance(key, str) for key in values.keys())  # noqa: SIM118


def check_length(length: int, n_features: int, name: str) -> None:
    if length != n_features:
        raise ValueError(
            f"the penalty's {name} has {length} entries, but there are {n_features} features"
        )


def per_feature_values(values: Any, name: str, low: float = 0.0) -> Any:
    """Check values given in column order, or by column name as a mapping or labelled series.

    Arrays come back with features on the last axis. Infinite values are allowed.
    """
    if values is None:
        return None
    if is_by_name(values):
        return {key: per_feature_values(value, name, low) for key, value in values.items()}
    if isinstance(values, Mapping):
        raise TypeError(f"{name} given as a mapping must have column names as keys")
    if is_traced(values) or (isinstance(values, list | tuple) and any(map(is_traced, values))):
        return _as_float(jnp.asarray(values).T)
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has a missing (masked) value at entry {values.mask.argmax()}")
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be numbers: {error}") from None
    if array.ndim > 2:
        raise ValueError(f"{name} must have one value per feature, but has shape {array.shape}")
    if not (array >= low).all():
        position = int(np.argmin(np.atleast_1d(array >= low).ravel()))
        rule = "must not be NaN" if low == -math.inf else f"must be at least {low:g}"
        raise ValueError(f"{name} {rule}, but entry {position} is {array.flat[position]:g}")
    return array.T


def in_column_order(
    values: Mapping[str, Any], names: Sequence[str] | None, name: str, default: Any
) -> list[Any]:
    """List values given by column name, with `default` for the columns left out."""
    if names is None:
        raise ValueError(f"{name} are given by column name, but X has no column names")
    if unknown := sorted(set(values) - set(names)):
        raise ValueError(f"{name} name columns that X does not have: {unknown}")
    return [values.get(column, default) for column in names]


def weighted(strength: Array, weights: Array | None, factor: Array = 1.0) -> Array:
    """Return ``factor * strength * weights``, where an infinite weight stays infinite.

    The plain product is NaN at strength 0, and so is its derivative at any strength.
    """
    if weights is None:
        return factor * strength
    xp = namespace(strength, weights, factor)
    excluded = xp.isinf(weights)
    return xp.where(excluded, xp.inf, factor * strength * xp.where(excluded, 0, weights))


def weighted_cost(strength: Array, weights: Array | None, size: Array) -> Array:
    """Return ``strength * weights * size``, where an infinite weight costs nothing at size 0."""
    if weights is None:
        return strength * size
    xp = namespace(strength, weights, size)
    excluded = xp.isinf(weights)
    cost = strength * xp.where(excluded, 0, weights) * size
    return xp.where(excluded & (size != 0), xp.inf, cost)
