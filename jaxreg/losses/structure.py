"""What a loss declares about itself, so that methods need not ask which loss it is."""

from typing import NamedTuple


class LossStructure(NamedTuple):
    """The defaults suit any smooth, convex function of one predictor and one response."""

    quadratic: bool = False  # the second derivative is 1 everywhere
    residual_only: bool = False  # it depends on y - eta alone
    log_scale: bool = False  # eta is a logarithm, so that a change of 1 is large in any data
    has_intercept: bool = True  # if not, it ignores any shift of eta
    takes_labels: bool = False
    couples_rows: bool = False  # rows cannot be scored apart from one another
    couples_predictors: bool = False  # the second derivative is not diagonal
    relative_outputs: bool = False  # only differences between outputs matter
    has_gap: bool = False
    portable: bool = False  # it computes in NumPy when given NumPy arrays
    first_order_gap: bool = False  # `fenchel_gap` is linear in 1 - scale, not quadratic
    why_unbounded: str = "the loss falls forever"  # when an unpenalized fit does not exist
