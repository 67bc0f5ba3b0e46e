"""The contract of a method for ``b' H b / 2 - linear . b + penalty(b)`` on a working set."""

import abc
import functools
from typing import NamedTuple

import numpy as np

from jaxreg.penalties import Penalty
from jaxreg.solvers.quadratic.hessians import Hessian
from jaxreg.solvers.quadratic.tolerance import Tolerance


class QuadraticTerm:
    """The smooth part, given by its negative gradient at `centre`, or at zero without one."""

    def __init__(self, hessian: Hessian, neg_grad: np.ndarray, centre: np.ndarray | None = None):
        self._hessian, self._neg_grad, self.centre = hessian, neg_grad, centre

    @functools.cached_property
    def linear(self) -> np.ndarray:
        if self.centre is None:
            return self._neg_grad
        return self._neg_grad + self._hessian.product(self.centre)

    def neg_grad(self, coef: np.ndarray) -> np.ndarray:
        return self._neg_grad if coef is self.centre else self.linear - self._hessian.product(coef)


class Start(NamedTuple):
    coef: np.ndarray  # (folds, lambdas, outputs, features)
    neg_grad: np.ndarray  # at `coef`, or a prediction of it
    last_move: np.ndarray  # (folds, 1, outputs, features): how `coef` has been moving


class Outcome(NamedTuple):
    coef: np.ndarray
    subgradient: np.ndarray  # of the penalty
    residual: np.ndarray  # of the optimality condition, per coefficient
    error: np.ndarray  # per lane, from `Tolerance.error`
    n_iter: int
    disagreement: np.ndarray | float = 0.0  # between the pieces of a split penalty, as a gradient


class Method(abc.ABC):
    """It keeps its factorizations, since Newton's method asks again with other linear terms."""

    def __init__(
        self, hessian: Hessian, penalty: Penalty, start: Start, tolerance: Tolerance
    ) -> None:
        self.hessian, self.penalty, self.start = hessian, penalty, start
        # Where a loss is nearly flat, a long step would let a nonconvex prox jump out of the model.
        least = tolerance.curvature * (1e-6 if penalty.structure.convex else 1)
        self.diagonal = np.maximum(hessian.diagonal(), least)

    @staticmethod
    @abc.abstractmethod
    def supports(hessian: Hessian, penalty: Penalty) -> bool: ...

    @abc.abstractmethod
    def improve(
        self, quadratic: QuadraticTerm, coef: np.ndarray, last: Outcome | None, tolerance: Tolerance
    ) -> Outcome | None:
        """Go on from `coef`, which is the `last` outcome's if there is one. None if it fails."""


def evened(penalty: Penalty, values: np.ndarray) -> np.ndarray:
    """Positive values, made equal over the coefficients that the prox couples."""
    if penalty.structure.coupling == "entry":
        return values
    return np.exp(penalty.block_mean(np.log(values)))
