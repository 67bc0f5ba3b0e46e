"""A loss as the working-set method uses it: improved on a few features, and checked on all."""

import abc
import copy
from typing import NamedTuple, Self

import numpy as np

from jaxreg.penalties import Penalty
from jaxreg.problem import Evaluation, Problem, evaluate_at
from jaxreg.solvers.base import Settings
from jaxreg.solvers.quadratic.tolerance import Tolerance
from jaxreg.solvers.solution import pool
from jaxreg.solvers.working_set.features import Fits, scatter

TRIAL_PRODUCTS = 300  # after which a stored Hessian takes over, if there is room for one


class Improvement(NamedTuple):
    """The result of one round on the working sets of some folds."""

    coef: np.ndarray
    intercept: np.ndarray
    error: np.ndarray  # per lane; at most 1 where the aim was met
    residual: np.ndarray  # of the optimality condition, per coefficient
    last_move: np.ndarray
    n_iter: int


class Model(abc.ABC):
    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.problem, self.settings, self.curvature = problem, settings, problem.curvature

    def at(self, lams: slice) -> Self:
        model = copy.copy(self)
        model.problem = self.problem.at(lams)
        return model

    def evaluate(self, folds: np.ndarray, fits: Fits, free: np.ndarray) -> Evaluation:
        """The loss's side of the certificate, over all features."""
        problem = self.problem if len(folds) == self.problem.n_folds else self.problem.select(folds)
        p = problem.design.n_features
        columns, position = pool(fits.features, n_features=p)
        if len(columns) > p / 2 or problem.grams is not None:
            return evaluate_at(problem, scatter(fits.coef, fits.features, p), fits.intercept, free)
        coef = scatter(fits.coef, position[fits.features], len(columns))
        return evaluate_at(problem, coef, fits.intercept, free, columns)

    @abc.abstractmethod
    def begin_round(self, folds: np.ndarray, penalty: Penalty, features: np.ndarray) -> int:
        """Prepare for these folds' working sets; say how many `improve` should take together."""

    @abc.abstractmethod
    def improve(
        self, folds: np.ndarray, penalty: Penalty, fits: Fits, tolerance: Tolerance
    ) -> Improvement:
        """Optimize over the working set."""
