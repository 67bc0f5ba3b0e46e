"""Least-squares responses under a separable penalty, each on a working set of its own."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

from jaxreg.backend import lane_sum
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem
from jaxreg.solvers.solution import Solution, pool


def _own(values: np.ndarray, response: int) -> np.ndarray:
    return values if values.shape[-2] == 1 else values[..., response, None, :]


def one_response(problem: Problem, penalty: Penalty, response: int) -> tuple[Problem, Penalty]:
    shared = (problem.y, problem.null_intercept, problem.correlation, penalty)
    y, intercept, correlation, penalty = jax.tree.map(lambda each: _own(each, response), shared)
    null = lane_sum(problem.weights * (y - intercept) ** 2) / 2
    null = np.maximum(null, 1e-16 * problem.null_objective)  # the response may be constant
    fields = {"null_intercept": intercept, "null_objective": null, "correlation": correlation}
    return dataclasses.replace(problem, y=y, **fields), penalty


def one_by_one(
    solve: Callable[[Problem, Penalty, Solution | None], Solution],
    problem: Problem,
    penalty: Penalty,
    start: Solution | None,
) -> Solution:
    p = problem.design.n_features
    parts, shares = [], []
    for response in range(problem.n_outputs):
        alone, own = one_response(problem, penalty, response)
        begin = start and start._replace(
            coef=_own(start.coef, response), intercept=_own(start.intercept, response)
        )
        parts.append(solve(alone, own, begin))
        shares.append((alone.null_objective / problem.null_objective)[..., 0, 0])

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
        np.bitwise_or.reduce([part.methods for part in parts]),
        None if len(columns) == p else columns,
    )
