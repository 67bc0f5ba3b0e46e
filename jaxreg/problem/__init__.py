"""Design, loss and penalty together: the objective and its optimality conditions."""

from jaxreg.problem.certificate import (
    Evaluation,
    Status,
    certify,
    evaluate,
    evaluate_at,
    free_features,
)
from jaxreg.problem.problem import Problem, make_problem

__all__ = [
    "Evaluation",
    "Problem",
    "Status",
    "certify",
    "evaluate",
    "evaluate_at",
    "free_features",
    "make_problem",
]
