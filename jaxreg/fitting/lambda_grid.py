"""The default grid of lambdas, for any family."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.backend import Array, lane_sum, namespace, ratio, stop_gradient, while_loop
from jaxreg.penalties import Penalty
from jaxreg.penalties.consensus import converge
from jaxreg.penalties.families import log_range
from jaxreg.penalties.sum import coordinatewise_part
from jaxreg.problem import Problem, composite
from jaxreg.tracing import surely

_SWEEPS = 100  # for a sum without an exact prox; too few only make lam_max a little larger
_FAR_APART = 100.0  # a ratio of scales that suggests different units


class UsualRatio(NamedTuple):
    """A `min_ratio` that gives way where columns' scales differ by more than `tolerated`."""

    ratio: Array
    tolerated: float = 1.0


class _Probe(NamedTuple):
    """Asks for the lambda above which the prox lets through at most `share` of a gradient step."""

    step: Array
    share: Array
    halvings: int = 14  # of the range of log lambda


class NullFit:
    """A fit that the penalty holds in place, and how strong the penalty must be to hold it."""

    def __init__(
        self,
        problem: Problem,
        penalty_at: Callable[[Array], Penalty],
        coef: Array,
        intercept: Array,
    ) -> None:
        self._problem, self._penalty_at, self._coef = problem, penalty_at, coef
        self._xp = xp = namespace(coef, problem.y)
        self._unit = penalty_at(1.0)
        self._neg_grad = xp.where(
            self._unit.unpenalized(), 0, -problem.gradient(coef, intercept)[0]
        )
        self._eps = xp.finfo(self._neg_grad.dtype).eps
        # Neither rounding nor the error in a solved null fit may leave a trace at lam_max.
        self._margin = 1 + xp.where(coef.any(), self._eps**0.5, 16 * self._eps)
        self._curvature = curvature = stop_gradient(problem.curvature)
        self._step = xp.exp(-self._unit.block_mean(xp.log(curvature)))
        self._n_rows = n = (stop_gradient(problem.weights) > 0).sum()
        self._wide = problem.design.n_features > n
        # How many columns a fit can use well: a wide one is nearly saturated with more.
        self._capacity = xp.where(self._wide, n // 4 + 2, problem.design.n_features)

    @functools.cached_property
    def _flattest(self) -> Array:
        """A guess at the Hessian's smallest nonzero eigenvalue, which a few huge columns spare."""
        xp, curvature = self._xp, self._curvature
        usual = xp.minimum(curvature, 100 * self._last_usable(curvature, apart=_FAR_APART**2))
        flattest = xp.where(self._wide, usual.sum() / self._n_rows, curvature.min())
        return flattest.astype(curvature.dtype)

    def _last_usable(self, sizes: Array, apart: float = _FAR_APART) -> Array:
        """The smallest positive size among as many of the largest columns as a fit can use.

        That is up to one for each row if the further ones are smaller by a factor over `apart`.
        """
        xp, sizes = self._xp, self._xp.sort(sizes.max(axis=(0, 1, 2)))
        usual, utmost = (
            sizes[len(sizes) - xp.clip(xp.minimum(count, (sizes > 0).sum()), 1, len(sizes))]
            for count in (self._capacity, xp.maximum(self._capacity, self._n_rows))
        )
        return xp.where(usual > apart * utmost, utmost, usual)

    def _deepening(self, top: Array, tolerated: float) -> Array:
        """How much further the grid must go for the small columns than for the one that sets `top`.

        Standardized, any column could have the largest gradient, and enter at that lambda. As it
        is, that lambda is proportional to the column's scale, over its weight in the penalty.
        """
        xp, neg_grad = self._xp, stop_gradient(self._neg_grad)
        scale = xp.sqrt(self._curvature)
        varies = (self._problem.design.variance > 0) & ~self._unit.unpenalized()
        equal = xp.where(varies, scale * (abs(neg_grad) / scale).max(), 0) + 0 * neg_grad
        if self._unit.structure.screens:
            penalty = stop_gradient(self._penalty_at(top))
            # One large gradient on every column shows their weights, even where a prox couples
            # them.
            level = xp.full_like(neg_grad, 100) * abs(neg_grad).max()
            neg_grad, up, down = (
                penalty.kkt_ratio(each, self._step) for each in (neg_grad, level, -level)
            )
            yielding = xp.maximum(up, down)
            equal = ratio(equal, level) * xp.where(yielding < 1e18, yielding, 0)
            neg_grad, equal = (
                xp.where(varies & (each < 1e18), each, 0) for each in (neg_grad, equal)
            )
        shortfall = stop_gradient(
            ratio(abs(neg_grad).max(), self._last_usable(equal), otherwise=1.0)
        )
        # The usual ratios leave room for a factor of 10, and the rest is made up gradually.
        factor = xp.maximum(xp.minimum((shortfall / 10) ** 2, shortfall), 1)
        return xp.where(shortfall > tolerated, factor, 1)

    def lam_max(self) -> tuple[Array, Array]:
        """The smallest lambda that gives the null fit, and whether a finite one does.

        If none does, as for ridge, the first result is where a thousandth of the fit remains.
        """
        xp = self._xp
        guess, proportional = xp.ones((), self._neg_grad.dtype), xp.asarray(False)
        if self._unit.structure.screens:
            kkt_ratio = self._kkt_ratio(1.0)
            guess = xp.where((kkt_ratio > 0) & (kkt_ratio < 1e18), kkt_ratio, 1)
            proportional = abs(self._kkt_ratio(stop_gradient(guess)) - 1) < 1e2 * self._eps
            if surely(proportional):
                return guess * self._margin, proportional
        exactly, almost, nearly, _ = self._searched
        finite = self._is_finite(exactly, almost)
        found = xp.where(finite, exactly * self._margin, nearly)
        never_moves = found < np.exp(1 - log_range(found.dtype))
        found = xp.where(never_moves, 1, found)
        return xp.where(proportional, guess * self._margin, found), proportional | finite

    def grid(self, n_lams: int, min_ratio: Any, depth: Array) -> Array:
        """Lambdas evenly spaced in the logarithm, from the null fit to a nearly unpenalized one."""
        xp = self._xp
        top, finite = self.lam_max()
        if isinstance(min_ratio, UsualRatio):
            min_ratio = min_ratio.ratio / self._deepening(top, min_ratio.tolerated)
        elif min_ratio is None:
            usual = xp.where(self._wide, 1e-2, 1e-4)
            min_ratio = xp.minimum(usual**depth, usual / self._deepening(top, 1.0))
            # A ridge term does not scale with y, so the grid must also reach where it is weak
            # beside the smaller eigenvalues of the Hessian.
            rate = self._ridge_rate(top) - self._ridge_rate(top / 2)
            min_ratio = xp.minimum(min_ratio, ratio(5e-3 * self._flattest, rate, otherwise=1.0))
            if not surely(finite):
                weak = xp.minimum(min_ratio, xp.clip(self._searched[-1] / top, self._eps**3, 1e-4))
                min_ratio = xp.where(finite, min_ratio, weak)
        return (top * min_ratio ** xp.linspace(0, 1, n_lams)).astype(self._neg_grad.dtype)

    def _kkt_ratio(self, lam: Array) -> Array:
        return self._penalty_at(lam).kkt_ratio(self._neg_grad, self._step).max()

    def _ridge_rate(self, lam: Array) -> Array:
        rates = coordinatewise_part(self._penalty_at(lam)).l2
        return abs(self._xp.nan_to_num(rates, posinf=0.0)).max()

    @functools.cached_property
    def _searched(self) -> list[Array]:
        """The lambdas that let through none, almost none, little and nearly all of a step."""
        xp, step = self._xp, stop_gradient(self._step)
        iterated = len(self._unit.pieces) > 1
        noise = self._eps**0.6 if iterated else 0.0
        probes = [
            _Probe(step, noise, 20 if iterated else 60),
            _Probe(step, max(1e-6, 10 * noise)),
            _Probe(1 / lane_sum(self._curvature), 1e-3),
            _Probe(1 / self._flattest, 1 - xp.where(self._wide, 1e-3, 1e-4)),
        ]
        if xp is np:
            found = [self._lam_where(probe.step, probe.share, 14) for probe in probes]
            if self._is_finite(*found[:2]):
                found[0] = self._lam_where(*probes[0])
        else:  # one loop to compile
            steps = xp.stack([xp.broadcast_to(probe.step, step.shape) for probe in probes])
            shares = xp.asarray([probe.share for probe in probes], step.dtype)
            halvings = xp.asarray([probe.halvings for probe in probes])
            found = list(jax.vmap(self._lam_where)(steps.astype(step.dtype), shares, halvings))
        # Splitting is slow to find zeros that are only just held.
        return [found[0] * (1.001 if iterated else 1), *found[1:]]

    def _is_finite(self, exactly: Array, almost: Array) -> Array:
        """A penalty without a kink at zero needs a far larger lambda for each further digit."""
        structure = self._unit.structure
        return (exactly < 2 * almost) | (not structure.convex and structure.has_prox)

    def _lam_where(self, step: Array, share: Array, halvings: int) -> Array:
        xp = self._xp
        coef, neg_grad = stop_gradient((self._coef, self._neg_grad))
        limit = xp.asarray(log_range(neg_grad.dtype), neg_grad.dtype)
        halvings += neg_grad.dtype == np.float64

        # The first two rounds find where the strongest and the weakest lambda leave the point.
        # They share the loop so that the prox is compiled once.
        def halve(state: tuple[Array, ...]) -> tuple[Array, ...]:
            count, low, high, held, allowed = state
            trial = xp.where(count < 0, xp.where(count == -2, high, low), (low + high) / 2)
            penalty = stop_gradient(self._penalty_at(xp.exp(trial)))
            point = _after_step(penalty, coef, step * neg_grad, step)
            distance = abs(point - held).sum()
            return (
                count + 1,
                xp.where((count < 0) | (distance <= allowed), low, trial),
                xp.where((count >= 0) & (distance <= allowed), trial, high),
                xp.where(count == -2, point, held),
                xp.where(count == -1, share * distance, allowed),
            )

        start = (-2, -limit, limit, coef, 0 * limit)
        return xp.exp(while_loop(xp, lambda state: state[0] < halvings, halve, start)[2])


def _after_step(penalty: Penalty, coef: Array, move: Array, step: Array) -> Array:
    """Where a proximal gradient step ends, as nearly as a grid needs to know."""
    for term in penalty.terms:
        if not term.structure.has_prox:
            move = namespace(move).asarray(_damped(term, coef, move, step))
    terms = [term for term in penalty.terms if term.structure.has_prox]
    if not terms:
        return coef + move
    penalty = functools.reduce(operator.add, terms)
    if len(penalty.pieces) == 1:
        return penalty.proximal_map(step)(coef + move)
    return converge(penalty, coef + move, step, _SWEEPS).point


@jax.jit
def _damped(term: Penalty, coef: Array, move: Array, step: Array) -> Array:
    """Stand in for a missing prox with the term's mean curvature along the move."""
    change = composite.smooth_gradient(term, coef + move) - composite.smooth_gradient(term, coef)
    return move / (1 + ratio(abs(lane_sum(change * move)), lane_sum(move * move / step)))
