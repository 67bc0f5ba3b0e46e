"""Block principal pivoting for an elastic net (Judice and Pires, 1994; Kim and Park, 2010).

With support S and signs s, the optimality conditions are ``(G + ridge) b = X'y - thresholds * s``
on S. Each iteration solves them for a guess at S and s. It then drops the coefficients that came
out with the wrong sign, and admits the features whose gradients are furthest past their thresholds.
"""

from typing import NamedTuple

import numpy as np

from jaxreg.solvers.quadratic.tableau import Tableau

# The least ridge, which keeps systems with dependent columns solvable. Iterating corrects for it.
# The light one saves an iteration, but a tableau on duplicate columns loses accuracy with it.
DAMPING, LIGHT_DAMPING = 1e-6, 1e-8
# Admitting every violator at once overshoots on correlated columns, and can exceed the rank.
_ADMITTED = 0.25  # the share of the worst violation that a feature must reach
_WAITING = 0.1  # residuals under this share of the worst are left for later
_WILD = 2  # a move this many times the length of the fit has overshot
_PATIENCE = 16  # iterations after which a lane may be cycling
_MAX_ITER = 80
HUGE = 1e100  # stands in for an infinite weight, which would make NaN of a zero coefficient
_EPS = float(np.finfo(float).eps)


class Net(NamedTuple):
    """Elastic nets on unit columns. Arrays broadcast to (folds, lambdas, slots)."""

    thresholds: np.ndarray
    ridge: np.ndarray
    null: np.ndarray  # the objective that `tol` is relative to
    tol: float
    damping: float = DAMPING

    def slack(self, coef: np.ndarray, out: np.ndarray) -> None:
        """The residual that keeps the certificate's gap and residual under `tol`."""
        size, reach, allowed = np.abs(coef, out=out), np.sqrt(2 * self.null), self.tol * self.null
        cost = np.vecdot(size, self.thresholds)[..., None] + 1e-3 * self.null
        # The gap is linear in the residual for a lasso, but quadratic where there is a ridge term.
        quadratic = np.sqrt(self.ridge.min(axis=-1, keepdims=True) * (allowed / size.shape[-1]))
        rounding = 2 * _EPS * (reach + size.sum(axis=-1, keepdims=True))
        np.multiply(self.thresholds, 0.3 * allowed / cost, out=out)
        np.maximum(out, np.maximum(quadratic, rounding), out=out)
        np.minimum(out, np.maximum(0.3 * self.tol * reach, rounding), out=out)


class Pivoted(NamedTuple):
    coef: np.ndarray
    settled: bool
    n_iter: int
    drifted: bool  # whether the start was off on its own support
    n_idle: int  # iterations that changed no support, and only made up for the tableau's errors


def pivot(
    tableau: Tableau, net: Net, coef: np.ndarray, neg_grad: np.ndarray, fresh: bool
) -> Pivoted:
    """Solve from `coef`, where the negative loss gradient is `neg_grad`.

    A `fresh` start is another lambda's fit, whose gradient says little about these lambdas'
    supports.
    """
    thresholds = net.thresholds
    # One block holds the loop's arrays, which saves paging in new ones at every iteration.
    shape = np.broadcast_shapes(thresholds.shape, coef.shape)
    start, block = coef, np.empty((11, *shape))
    coef, held, residual, slack, limit, size, excess, goal, move, fall, scratch = block
    coef[:] = start
    np.multiply(thresholds, np.sign(start), out=held)
    np.subtract(neg_grad, held, out=residual)
    residual -= np.multiply(net.ridge, coef, out=scratch)
    active = coef != 0
    n_iter, n_idle, drifted = 0, 0, False
    if fresh:
        step = tableau.newton(net.ridge, net.damping)
        step(active, np.multiply(residual, active, out=goal), np.ones(1, bool), move, fall)
        coef += move
        residual -= fall
    net.slack(coef, out=slack)
    np.add(slack, np.multiply(thresholds, ~active, out=limit), out=limit)
    guard = _Guard(coef)
    for n_iter in range(fresh, _MAX_ITER):
        np.subtract(np.abs(residual, out=size), limit, out=excess)
        worst = excess.max(axis=-1, keepdims=True)
        leaving = ((np.multiply(coef, held, out=scratch) < 0) | guard.blocked).ravel().nonzero()[0]
        going = ~(worst <= 0)
        going.put(leaving // coef.shape[-1], True)
        if not going.any():
            return Pivoted(coef * active, True, n_iter, drifted, n_idle)
        if n_iter == 0:
            step, drifted = tableau.newton(net.ridge, net.damping), (excess * active).max() > 0
        bar = np.where(guard.cut_short, np.inf, np.maximum(_ADMITTED * worst, 0))
        joining = ((excess > bar) > active).ravel().nonzero()[0]
        n_idle += not len(joining) + len(leaving)

        changed = np.concatenate([joining, leaving])
        joins, before = ~active.take(changed), residual.take(changed)
        threshold = thresholds.take(changed)
        holding = np.copysign(threshold, before) * joins
        after = before + held.take(changed) - holding
        residual.put(changed, after)
        held.put(changed, holding)
        active.put(changed, joins)
        limit.put(changed, slack.take(changed) + threshold * ~joins)

        np.multiply(residual, active & going, out=goal)
        if tableau.is_large:  # small residuals can wait, which keeps the products sparse
            goal *= size > np.maximum(_WAITING * worst.max(), 0.7 * slack)
        if guard.cut_short.any():
            goal -= coef * (guard.cut_short > active)
        goal.put(changed, np.where(joins, after, -coef.take(changed)))
        step(active, goal, going, move, fall)
        guard.shorten(coef, held, move, fall, everywhere=n_iter >= _PATIENCE)
        coef += move
        residual -= fall
    return Pivoted(coef.copy(), False, n_iter, drifted, n_idle)


class _Guard:
    """Makes a lane that overshoots or cycles stop each move where a coefficient first reaches zero.

    That drops one feature at a time, but always descends, even with more features than the rank
    (Lawson and Hanson, 1974).
    """

    def __init__(self, coef: np.ndarray) -> None:
        self._wild = np.vecdot(coef, coef) * _WILD**2
        self._careful = np.zeros(self._wild.shape, bool)
        self.blocked: np.ndarray = np.zeros(1, bool)  # the coefficients that ended the last move
        self.cut_short: np.ndarray = np.zeros(1, bool)  # and their lanes

    def shorten(
        self,
        coef: np.ndarray,
        held: np.ndarray,
        move: np.ndarray,
        fall: np.ndarray,
        everywhere: bool,
    ) -> None:
        self._careful |= everywhere | ((np.vecdot(move, move) > self._wild) & (self._wild > 0))
        if self._careful.any():
            crossing = ((coef + move) * held < 0) & self._careful[..., None]
            room = np.where(crossing, -coef / move, 1)
            length = room.min(axis=-1, keepdims=True)
            self.blocked, self.cut_short = crossing & (room <= length), length < 1
            move *= length
            fall *= length
