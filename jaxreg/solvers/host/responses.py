"""Several responses under a separable penalty, each fitted on a working set of its own.

Solved together, every response would pay for the features of all the others.
"""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

from jaxreg.backend import lane_sum
from jaxreg.penalties import Penalty
from jaxreg.solvers.host.models import LeastSquares
from jaxreg.solvers.host.working_set import pool
from jaxreg.solvers.solution import Solution


def one_by_one(
    solve: Callable[[LeastSquares, Penalty, Solution | None], Solution],
    model: LeastSquares,
    penalty: Penalty,
    start: Solution | None,
) -> Solution:
    problem, p = model.problem, model.problem.design.n_features
    parts, shares = [], []
    for response in range(problem.n_outputs):

        def own(values: np.ndarray, response: int = response) -> np.ndarray:
            return values if values.shape[-2] == 1 else values[..., response, None, :]

        y, intercept = own(problem.y), own(problem.null_intercept)
        null = lane_sum(problem.weights * (y - intercept) ** 2) / 2
        null = np.maximum(null, 1e-16 * problem.null_objective)  # the response may be constant
        alone = dataclasses.replace(problem, y=y, null_intercept=intercept, null_objective=null)
        single = LeastSquares(alone, model.full_grams, own(model.null_pull))
        single.rough_matrix = model.rough_matrix
        begin = start and start._replace(coef=own(start.coef), intercept=own(start.intercept))
        parts.append(solve(single, jax.tree.map(own, penalty), begin))
        shares.append((null / problem.null_objective)[..., 0, 0])

    used = [np.arange(p) if part.columns is None else part.columns for part in parts]
    columns, position = pool(*used, n_features=p)
    coef = np.zeros((*parts[0].gap.shape, len(parts), len(columns)))
    for response, (part, features) in enumerate(zip(parts, used, strict=True)):
        coef[:, :, response, position[features]] = part.coef[:, :, 0]
    return Solution(
        coef,
        np.concatenate([part.intercept for part in parts], axis=2),
        sum(share * part.gap for share, part in zip(shares, parts, strict=True)),
        np.max([part.status for part in parts], axis=0),
        np.max([part.n_iter for part in parts], axis=0),
        None if len(columns) == p else columns,
    )
