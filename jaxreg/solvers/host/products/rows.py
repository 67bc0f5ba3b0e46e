"""The passes over the rows that Newton steps need, in float32 while that is precise enough.

Predictors are updated by their changes, so rounding errs independently from row to row and averages
out of the gradient. The certificate is in float64 regardless.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import numpy as np

from jaxreg.backend import as_floats
from jaxreg.designs import Matrix
from jaxreg.problem import Problem

_FEWEST_ROWS = 400  # with fewer, little is saved and little averages out
_RANGE = 1e8


class Gradient(NamedTuple):
    coef: np.ndarray
    intercept: np.ndarray
    pull: np.ndarray  # the negative gradient in the coefficients
    slope: np.ndarray  # the gradient in the intercept


class Rows:
    """`eta` is the current predictor, and `problem` is in its precision."""

    def __init__(
        self, problem: Problem, coef: np.ndarray, intercept: np.ndarray, rough: bool
    ) -> None:
        self.rough = rough and _suits_float32(problem)
        problem = dataclasses.replace(
            problem, loss=problem.loss.for_rows(problem.y, problem.weights)
        )
        self.problem = as_floats(problem, np, np.float32) if self.rough else problem
        self.eta = problem.predict(coef, intercept).astype(self.problem.dtype, copy=False)

    @functools.cached_property
    def squares(self) -> Matrix:
        """The matrix with every entry squared."""
        return jax.tree.map(
            lambda a: a * a if a.dtype.kind == "f" else a, self.problem.design.matrix
        )

    def change(self, move: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """Of the predictor, when the coefficients change by `move` and the intercept by `shift`."""
        design, dtype = self.problem.design, self.problem.dtype
        raw = move * design.gain
        change = design.matrix.dot(raw.astype(dtype, copy=False))
        change += (shift - np.vecdot(raw, design.mean)[..., None]).astype(dtype, copy=False)
        return change

    def derivative(self, eta: np.ndarray) -> np.ndarray:
        return self.problem.loss.derivative(eta, self.problem.y, self.problem.weights)

    def value(self, eta: np.ndarray) -> np.ndarray:
        return self.problem.loss.value(eta, self.problem.y, self.problem.weights).astype(float)

    def gradient(self, coef: np.ndarray, intercept: np.ndarray, eta: np.ndarray) -> Gradient:
        problem, design = self.problem, self.problem.design
        rows = self.derivative(eta)
        rows *= problem.weights
        total = rows.sum(axis=-1, keepdims=True).astype(float)
        pull = (total * design.mean - design.matrix.transpose_dot(rows)) * design.gain
        return Gradient(coef, intercept, pull, total * problem.fit_intercept)


def _suits_float32(problem: Problem) -> bool:
    """Running sums and residuals would lose too much, and so would extreme units."""
    design, loss = problem.design, problem.loss
    if design.n_rows < _FEWEST_ROWS or loss.couples_rows or not loss.unbounded_fit:
        return False
    if not problem.raw_weights.any(axis=0).all():  # rows that no moment has seen may hold anything
        leaves = jax.tree.leaves((design.matrix, problem.y, problem.offset))
        if any(max(a.max(initial=0), -a.min(initial=0)) > _RANGE**2 for a in leaves):
            return False
    used = design.gain > 0
    sizes = np.r_[design.gain[used], design.variance[used] ** 0.5, problem.null_curvature.ravel()]
    return bool(sizes.min() > 1 / _RANGE and sizes.max() < _RANGE)
