"""The semismooth Newton method (solvers/semismooth.py) on a working set.

Overlapping groups leave chains of ever smaller coefficients, along which splitting crawls. So it
does where one group holds columns of very different scales.
"""

import itertools

import numpy as np

from jaxreg.penalties import Penalty, lanes
from jaxreg.penalties.jacobian import Colouring
from jaxreg.solvers.quadratic.base import Method, Outcome, QuadraticTerm, evened
from jaxreg.solvers.quadratic.hessians import Hessian
from jaxreg.solvers.quadratic.tolerance import Tolerance
from jaxreg.solvers.semismooth import Lagrangian, Piece
from jaxreg.threads import checkpoint

_BATCH_ENTRIES = 2**17  # of the Hessians of the lambdas that step together


class AugmentedLagrangian(Method):
    @staticmethod
    def supports(hessian: Hessian, penalty: Penalty) -> bool:
        return penalty.structure.has_envelope

    def improve(
        self, quadratic: QuadraticTerm, coef: np.ndarray, last: Outcome | None, tolerance: Tolerance
    ) -> Outcome:
        (n_folds, n_lams, *shape), size = coef.shape, coef[0, 0].size
        basis = np.broadcast_to(np.eye(size).reshape(size, *shape), (n_folds, size, *shape))
        hessians = self.hessian.product(basis).reshape(n_folds, 1, size, size)
        arrays = coef, quadratic.linear, self.diagonal, tolerance.null, tolerance.aim
        coef, (subgradient, apart), n_iter = coef.copy(), np.empty((2, *coef.shape)), 0
        width = max(_BATCH_ENTRIES // size**2, 1)
        for fold, first in itertools.product(range(n_folds), range(0, n_lams, width)):
            checkpoint()
            run = slice(fold, fold + 1), slice(first, first + width)
            penalty, own = lanes.select((self.penalty, arrays), *run)
            found = _minimize(hessians[fold], penalty, *own, max(tolerance.max_iter, 1))
            coef[run], subgradient[run], apart[run], steps = found
            n_iter = max(n_iter, steps)
        residual = abs(quadratic.neg_grad(coef) - subgradient) + self.diagonal * apart
        error = tolerance.error(coef, residual)
        return Outcome(coef, subgradient, residual, error, n_iter, self.diagonal * apart)


def _minimize(
    hessian: np.ndarray,
    penalty: Penalty,
    start: np.ndarray,
    linear: np.ndarray,
    diagonal: np.ndarray,
    null: np.ndarray,
    aim: np.ndarray,
    max_iter: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """The coefficients, the subgradient, how far the pieces are from them, and the steps."""

    def gradient(x: np.ndarray) -> np.ndarray:
        return (x.reshape(-1, hessian.shape[-1]) @ hessian[0]).reshape(x.shape) - linear

    pieces = penalty.pieces
    method = Lagrangian(
        gradient,
        lambda _: hessian,
        [Piece(own.envelope, Colouring.of(own, start.shape, False)) for own in pieces],
        evened(penalty, diagonal),
        diagonal,
        null,
        convex=True,
    )
    multipliers = np.stack([-gradient(start) / len(pieces)] * len(pieces))
    end = method.minimize(start, multipliers, aim / 30, np.full(aim.shape, max_iter))
    _, subgradients, copies = end.at_x
    coef = pieces[-1].proximal_map(0.0)(copies[-1] * (copies != 0).all(axis=0))
    return coef, subgradients.sum(axis=0), abs(copies - coef).max(axis=0), end.n_steps.max()
