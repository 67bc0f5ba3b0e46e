"""MCP and SCAD: the lasso's slope ``lam`` up to a knee, falling linearly to 0 at ``gamma * lam``.

The knee is at 0 for MCP and at ``lam`` for SCAD. A feature's weight multiplies its ``lam``.
"""

from typing import Any, ClassVar, Self

import numpy as np

from jaxreg.backend import Array, clip, lane_sum, namespace, root
from jaxreg.penalties.base import Penalty, ProximalMap, over_threshold, per_feature
from jaxreg.penalties.l1 import L1
from jaxreg.penalties.parameters import number, per_feature_values, weighted
from jaxreg.penalties.printing import shown, unless_default, written
from jaxreg.penalties.structure import ENTRYWISE
from jaxreg.typing import PerFeature, Scalar


class _FoldedConcave(Penalty):
    strength: Array  # multiplies the whole penalty, which `lam` does not
    lam: Array
    gamma: Array
    weights: Array = per_feature(default=1.0)

    kind = "even"
    structure = ENTRYWISE._replace(convex=False)
    knee: ClassVar[float]  # in units of lam
    usual_gamma: ClassVar[float]  # as its paper recommends

    def value(self, coef: Array) -> Array:
        lam, size = weighted(self.lam, self.weights), abs(coef)
        xp = namespace(lam, size, self.gamma)
        excluded = xp.isinf(lam)
        lam = xp.where(excluded, 0, lam)
        capped = clip(size, 0, self.gamma * lam)
        bend = xp.maximum(capped - self.knee * lam, 0) ** 2 / (2 * (self.gamma - self.knee))
        cost = self.strength * (lam * capped - bend)
        return lane_sum(xp.where(excluded & (size != 0), xp.inf, cost))

    def proximal_map(self, step: Array) -> ProximalMap:
        step, gamma, knee = step * self.strength, self.gamma, self.knee
        xp = namespace(step, gamma, self.lam, self.weights)
        # From this step on the prox's own objective is not convex, and its minimizer jumps.
        jumps = step >= gamma - knee
        fall = xp.where(jumps, 0, step / xp.where(jumps, 1, gamma - knee - step))
        most = weighted(self.lam, self.weights, step)
        start = weighted(self.lam, self.weights, xp.where(jumps, step, gamma * fall))
        jump_at = None
        if xp is not np or np.any(jumps):
            span = gamma + knee
            reach = xp.where(step >= span, root(step * span), (span + step) / 2)
            jump_at = xp.where(jumps, weighted(self.lam, self.weights, reach), xp.inf)

        def proximal(v: Array) -> Array:
            size = abs(v)
            shrinkage = clip(start - fall * size, 0, most)
            if jump_at is not None:
                shrinkage = shrinkage * (size <= jump_at)
            return v - clip(v, -shrinkage, shrinkage)

        return proximal

    def kkt_ratio(self, neg_grad: Array, step: Array) -> Array:
        return over_threshold(abs(neg_grad), weighted(self.lam, self.weights, self.strength))

    def unpenalized(self) -> Array:
        return weighted(self.lam, self.weights, self.strength) == 0

    def curvature(self, coef: Array) -> Array:
        return 1.5 * self.strength / (self.gamma - self.knee)

    def majorizer(self, coef: Array) -> Penalty:
        lam = weighted(self.lam, self.weights)
        falling = (self.gamma * lam - abs(coef)) / (self.gamma - self.knee)
        return L1(self.strength, clip(falling, 0, lam))

    def is_valid(self) -> Array:
        return super().is_valid() & (self.gamma > self.knee).all()

    def at_level(self, factor: Array) -> Self:
        return self.replace(lam=factor * self.lam)

    def __repr__(self) -> str:
        name, gamma = type(self).__name__.lower(), unless_default(self.gamma, self.usual_gamma)
        call = written(name, self.lam, gamma=gamma, weights=self.weights)
        return (
            call
            if unless_default(self.strength, 1.0) is None
            else f"{shown(self.strength)} * {call}"
        )


class MCP(_FoldedConcave):
    knee, usual_gamma = 0.0, 3.0


class SCAD(_FoldedConcave):
    knee, usual_gamma = 1.0, 3.7


def _checked(cls: type[_FoldedConcave], lam: Any, gamma: Any, weights: Any) -> Penalty:
    gamma = number(gamma, "gamma", low=cls.knee)
    if isinstance(gamma, float) and gamma == cls.knee:
        raise ValueError(f"gamma must be greater than {cls.knee:g}")
    return cls(1.0, number(lam, "lam"), gamma, per_feature_values(weights, "weights"))


def mcp(lam: Scalar, gamma: Scalar = MCP.usual_gamma, weights: PerFeature | None = None) -> Penalty:
    """The minimax concave penalty ``lam * |b| - b**2 / (2 * gamma)`` (Zhang, 2010).

    It is not convex, so a fit is a local solution: the one reached by lowering `lam` from the null
    fit.

    Args:
        lam: the slope at zero.
        gamma: the penalty is flat past ``gamma * lam``. It must be positive.
        weights: multiply `lam` feature by feature, and are given as in `lasso`.

    Returns:
        The penalty.

    Examples:
        >>> jaxreg.mcp(1.0).prox([3.0, -1.5, 0.25]).round(3).tolist()
        [3.0, -0.75, 0.0]
    """
    return _checked(MCP, lam, gamma, weights)


def scad(
    lam: Scalar, gamma: Scalar = SCAD.usual_gamma, weights: PerFeature | None = None
) -> Penalty:
    """SCAD: ``lam * |b|`` up to ``lam``, and then bending to flat (Fan and Li, 2001).

    It is not convex, so a fit is a local solution: the one reached by lowering `lam` from the null
    fit.

    Args:
        lam: the slope at zero.
        gamma: the penalty is flat past ``gamma * lam``. It must be greater than 1.
        weights: multiply `lam` feature by feature, and are given as in `lasso`.

    Returns:
        The penalty.

    Examples:
        >>> jaxreg.scad(0.75).prox([3.0, -1.5, 0.25]).round(3).tolist()
        [3.0, -0.75, 0.0]
    """
    return _checked(SCAD, lam, gamma, weights)
