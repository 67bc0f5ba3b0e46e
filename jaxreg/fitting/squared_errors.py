"""The two numbers behind the mean squared error and R^2."""

from typing import Any

from jaxreg.backend import Array, namespace
from jaxreg.fitting.alignment import Names, response_order
from jaxreg.fitting.arrays import to_numbers
from jaxreg.fitting.inputs import one_per_row, usable, weights_and_unit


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
