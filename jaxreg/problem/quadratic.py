"""The squared loss's side of a certificate, from a Gram matrix's products and not from the rows."""

from jaxreg.backend import Array, lane_sum
from jaxreg.problem.certificate import Evaluation


def quadratic_evaluation(coef: Array, null_pull: Array, pull: Array, null: Array) -> Evaluation:
    """`pull` and `null_pull` are the negative gradients at `coef` and at zero."""
    loss = null - lane_sum(coef * (null_pull + pull)) / 2
    return Evaluation(pull, lambda scale: (1 - scale) ** 2 * loss)
