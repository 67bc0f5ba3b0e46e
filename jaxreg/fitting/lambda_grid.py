"""The default grid of lambdas, for any family."""

from collections.abc import Callable
from typing import Any

from jaxreg.backend import Array, bisect, is_traced, lane_sum, namespace, ratio, stop_gradient
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem

_LOG_RANGE = 60.0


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
        self._free = self._unit.unpenalized()
        self._pull = xp.where(self._free, 0, -problem.gradient(coef, intercept)[0])
        self._curvature = stop_gradient(problem.curvature)

    def lam_max(self) -> tuple[Array, Array]:
        """The smallest lambda that gives the null fit, and whether a finite one does.

        If none does, as for ridge, the first result is where a thousandth of the fit remains.
        """
        xp = self._xp
        guess, proportional = xp.ones((), self._pull.dtype), xp.asarray(False)
        if self._unit.screens:
            pressure = self._pressure(1.0)
            guess = xp.where((pressure > 0) & (pressure < 1e18), pressure, 1)
            guess = guess * (1 + 4 * xp.finfo(guess.dtype).eps)  # so that rounding leaves no trace
            proportional = (
                abs(self._pressure(stop_gradient(guess)) - 1) < 1e2 * xp.finfo(guess.dtype).eps
            )
            if not is_traced(proportional) and proportional:
                return guess, proportional
        step = 1 / lane_sum(self._curvature)
        nearly = self._lam_where(step, 1e-3, steps=14)
        noise = xp.where(self._coef.any(), xp.finfo(guess.dtype).eps ** 0.5, 0)
        exactly = self._lam_where(1 / self._even(self._curvature), noise, steps=60)
        finite = (exactly < 1e3 * nearly) & (exactly < xp.exp(_LOG_RANGE - 1))
        found = xp.where(self._pull.any(), xp.where(finite, exactly, nearly), 1)
        return xp.where(proportional, guess, found), proportional | finite

    def grid(self, n_lams: int, min_ratio: Any) -> Array:
        """Lambdas evenly spaced in the logarithm, from the null fit to a nearly unpenalized one."""
        xp, problem = self._xp, self._problem
        top, finite = self.lam_max()
        if min_ratio is None:
            n = (problem.weights > 0).sum()
            wide = problem.design.n_features > n
            min_ratio = xp.where(wide, 1e-2, 1e-4)
            # A ridge term does not scale with y, so the grid must also reach where it is weak
            # beside the smaller eigenvalues of the Hessian.
            smallest = xp.where(wide, self._curvature.sum() / n, self._curvature.min())
            rates = [
                t.stiffness(self._coef).max()
                for t in self._penalty_at(top).terms
                if t.kind == "ridge"
            ]
            if rates:
                min_ratio = xp.minimum(min_ratio, ratio(1e-2 * smallest, sum(rates), otherwise=1.0))
            if is_traced(finite) or not finite:
                weak = self._lam_where(1 / smallest, 1 - xp.where(wide, 1e-3, 1e-4), steps=14)
                min_ratio = xp.where(finite, min_ratio, xp.clip(weak / top, 1e-20, 1e-4))
        return (top * min_ratio ** xp.linspace(0, 1, n_lams)).astype(self._pull.dtype)

    def _pressure(self, lam: Array) -> Array:
        return self._penalty_at(lam).pressure(self._pull, 1 / self._even(self._curvature)).max()

    def _even(self, curvature: Array) -> Array:
        return self._xp.exp(self._unit.block_mean(self._xp.log(curvature)))

    def _lam_where(self, step: Array, share: Array, steps: int) -> Array:
        """The lambda above which the prox lets through at most `share` of a gradient step."""
        xp = self._xp
        coef, pull = stop_gradient((self._coef, self._pull))

        def holds(log_lam: Array) -> Array:
            point = coef + step * pull
            for piece in stop_gradient(self._penalty_at(xp.exp(log_lam))).pieces:
                point = piece.proximal_map(step)(point)
            return abs(point - coef).sum() <= share * abs(step * pull).sum()

        limit = xp.asarray(_LOG_RANGE, pull.dtype)
        return xp.exp(bisect(holds, -limit, limit, steps))
