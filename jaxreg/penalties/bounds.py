"""Bounds on the coefficients: 0 where ``lower <= b <= upper``, and infinite elsewhere."""

import functools
import math
from collections.abc import Sequence
from typing import Self

import jax
import numpy as np

from jaxreg.backend import Array, clip, lane_sum, namespace, static
from jaxreg.penalties.base import Penalty, ProximalMap, per_feature
from jaxreg.penalties.parameters import per_feature_values
from jaxreg.penalties.printing import unless_default, written
from jaxreg.penalties.structure import ENTRYWISE, Coordinatewise
from jaxreg.tracing import is_concrete, is_traced
from jaxreg.typing import PerFeature


class Box(Penalty):
    lower: Array = per_feature(default=-math.inf)
    upper: Array = per_feature(default=math.inf)
    signs_only: bool = static(default=False)  # every bound is 0 or infinite

    kind = "box"
    # Its gap is the residual times the distance to the bounds, however far they are.
    structure = ENTRYWISE._replace(
        constrains=True, has_envelope=True, tight_gap=False, of_magnitudes=False
    )

    def value(self, coef: Array) -> Array:
        xp = namespace(coef, self.lower, self.upper)
        slack = 4 * xp.finfo(coef.dtype).eps * abs(coef)  # a change of units rounds the bounds
        inside = (coef + slack >= self.lower) & (coef - slack <= self.upper)
        return lane_sum(xp.where(inside, xp.zeros_like(coef), xp.inf))

    def proximal_map(self, step: Array) -> ProximalMap:
        lower, upper = self.lower, self.upper
        return lambda v: clip(v, lower, upper)

    def kkt_ratio(self, neg_grad: Array, step: Array) -> Array:
        """Nothing resists a move into the box, but the largest gradients should be tried first."""
        xp = namespace(neg_grad, self.lower, self.upper)
        huge = float(xp.finfo(neg_grad.dtype).max) ** 0.25
        size = abs(self.admitted(neg_grad))
        kkt_ratio = (size > 0) * (1e20 + xp.minimum(size, 1e9) * huge)
        return xp.where(self.coordinatewise().excludes_zero(), xp.inf, kkt_ratio)

    def dual_points(self, neg_grad: Array) -> list[tuple[Array, Array]]:
        xp = namespace(neg_grad, self.lower, self.upper)
        faced = xp.where(neg_grad > 0, self.upper, xp.where(neg_grad < 0, self.lower, 0))
        conjugate = lane_sum(neg_grad * faced)
        return [(xp.ones_like(conjugate), conjugate)]

    def coordinatewise(self) -> Coordinatewise:
        return Coordinatewise(lower=self.lower, upper=self.upper)

    def holds(self, coef: Array) -> Array:
        return self.value(coef) == 0

    def admitted(self, neg_grad: Array) -> Array:
        """The part of `neg_grad` that does not push a zero coefficient against its bound."""
        return neg_grad * (
            ((neg_grad > 0) & (self.upper > 0)) | ((neg_grad < 0) & (self.lower < 0))
        )

    def unpenalized(self) -> Array:
        return (self.lower == -math.inf) & (self.upper == math.inf)

    def is_valid(self) -> Array:
        return _has_room(self.lower, self.upper).all()

    def bind(self, n_features: int, names: Sequence[str] | None) -> Self:
        bound = super().bind(n_features, names)
        check_room([bound])
        return bound

    def rescale(self, scale: Array) -> Self:
        if self.signs_only:
            return self
        return self.replace(
            lower=-_rescaled_upper(-self.lower, scale), upper=_rescaled_upper(self.upper, scale)
        )

    def scaled(self, factor: Array) -> Self:
        return self

    def __repr__(self) -> str:
        lower, upper = unless_default(self.lower, -math.inf), unless_default(self.upper, math.inf)
        if upper is None and unless_default(self.lower, 0.0) is None:
            return written("nonnegative")
        return written("box", lower=lower, upper=upper)


def _rescaled_upper(upper: Array, scale: Array) -> Array:
    """``upper * scale``, rounded down where dividing by `scale` again would pass the bound."""
    xp = namespace(upper, scale)
    absent = xp.isinf(upper)
    scaled = xp.where(absent, 0, upper) * scale
    scaled = scaled - (scaled / scale > upper) * xp.finfo(scaled.dtype).eps * abs(scaled)
    return xp.where(absent, upper, scaled)


def _has_room(lower: Array, upper: Array) -> Array:
    xp = namespace(lower, upper)
    rounding = 1e-6 * xp.minimum(abs(lower), abs(upper))  # equal bounds may cross when rescaled
    return (lower - xp.nan_to_num(rounding) <= upper) & (lower < math.inf) & (upper > -math.inf)


def check_room(boxes: Sequence[Box]) -> None:
    """Refuse concrete bounds that no coefficient can satisfy together."""
    if not boxes or not is_concrete(boxes):
        return
    lower = functools.reduce(np.maximum, (term.lower for term in boxes))
    upper = functools.reduce(np.minimum, (term.upper for term in boxes))
    empty = np.atleast_1d((lower > upper) | (lower == math.inf) | (upper == -math.inf))
    if empty.any():
        at, (lower, upper) = int(empty.argmax()), np.broadcast_arrays(lower, upper)
        raise ValueError(
            f"lower must leave room under upper, but feature {at % empty.shape[-1]} "
            f"has the bounds [{lower.flat[at]:g}, {upper.flat[at]:g}]"
        )


def box(lower: PerFeature | None = -math.inf, upper: PerFeature | None = math.inf) -> Penalty:
    """The constraint ``lower <= coef <= upper``, in the original units of X.

    Args:
        lower: a number, one per feature, or numbers by column name (the rest are unbounded).
        upper: the same.

    Returns:
        The constraint, as a penalty that is 0 inside and infinite outside.

    Examples:
        >>> jaxreg.box(-1, 2).prox([3.0, -1.5, 0.25]).round(3).tolist()
        [2.0, -1.0, 0.25]
    """
    lower = per_feature_values(-math.inf if lower is None else lower, "lower", low=-math.inf)
    upper = per_feature_values(math.inf if upper is None else upper, "upper", low=-math.inf)
    bounds = Box(lower, upper)
    leaves = jax.tree.leaves(bounds)
    if any(map(is_traced, leaves)):
        return bounds
    if not isinstance(lower, dict) and not isinstance(upper, dict):
        if lower.ndim and upper.ndim and lower.shape[-1] != upper.shape[-1]:
            raise ValueError(f"lower has {lower.shape[-1]} entries and upper {upper.shape[-1]}")
        check_room([bounds])
        if np.any(lower == upper):  # keeps ``box(-lam, lam)`` one kind of penalty at lam = 0
            return bounds
    return bounds.replace(signs_only=all(((x == 0) | np.isinf(x)).all() for x in leaves))


def nonnegative() -> Penalty:
    """The constraint ``coef >= 0``.

    Returns:
        The constraint, as a penalty that is 0 inside and infinite outside.

    Examples:
        >>> jaxreg.nonnegative().prox([3.0, -1.5, 0.25]).round(3).tolist()
        [3.0, 0.0, 0.25]
    """
    return box(lower=0.0)
