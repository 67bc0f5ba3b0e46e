"""The two numbers behind the mean squared error and R^2."""

from typing import Any

import jax
import numpy as np

from jaxreg.backend import Array, namespace
from jaxreg.fitting.alignment import Names, response_order
from jaxreg.fitting.arrays import to_numbers
from jaxreg.fitting.inputs import one_per_row, usable, weights_and_unit
from jaxreg.tracing.modes import lenient


@lenient()
def squared_errors(
    predicted: Array, y: Any, sample_weight: Any, responses: Names
) -> tuple[Array, Array]:
    """For each response, the mean squared error of (..., rows, responses) and the variance."""
    n, k = predicted.shape[-2:]
    weights, order = weights_and_unit(sample_weight, n)[0], response_order(y, responses)
    y = usable(one_per_row(to_numbers(y, "y"), "y", n) * 1.0, "y", weights).reshape(n, -1)
    if y.shape[1] != k:
        raise ValueError(f"y has {y.shape[1]} columns, but the model predicts {k}")
    xp = namespace(predicted, y, weights)
    shares = xp.asarray(weights / weights.sum(), predicted.dtype)[:, None]
    y = xp.asarray(y[:, order], predicted.dtype)
    shifted = y - y[shares.argmax()]  # makes the variance of a constant exactly zero
    variance = (shares * (shifted - (shares * shifted).sum(axis=0)) ** 2).sum(axis=0)
    return (shares * (predicted - y) ** 2).sum(axis=-2), variance


def check_resolution(**tables: Any) -> None:
    """Refuse to score a traced float32 model on float64 columns whose spread it cannot resolve."""
    for name, table in tables.items():
        on_host = hasattr(table, "__array__") and not isinstance(table, jax.Array)
        if not on_host or len(table) < 10:  # a few rows may be close by chance
            continue
        values = np.asarray(to_numbers(table, name), float)
        spread, rounding = values.std(axis=0), np.finfo(np.float32).eps * abs(values[0])
        if ((np.ptp(values, axis=0) > 0) & (rounding > 0.1 * spread)).any():
            raise ValueError(
                f"{name} has a column too far from zero, for its spread, to be scored in float32. "
                "Centre it, use cv_score, or turn on JAX's 64-bit mode."
            )
