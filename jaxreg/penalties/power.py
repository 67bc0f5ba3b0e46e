"""The Lq penalty, ``lam * sum_j w_j |b_j|^q``, where ``|0|^0`` counts as 0."""

from jaxreg.backend import (
    Array,
    clip,
    lane_sum,
    namespace,
    static,
    stop_gradient,
    while_loop,
)
from jaxreg.penalties.base import Penalty, ProximalMap, over_threshold, per_feature
from jaxreg.penalties.l1 import L1, lasso
from jaxreg.penalties.l2 import ridge
from jaxreg.penalties.parameters import number, per_feature_values, weighted, weighted_cost
from jaxreg.penalties.printing import written
from jaxreg.penalties.structure import ENTRYWISE, Structure
from jaxreg.tracing import is_traced
from jaxreg.typing import PerFeature, Scalar

_MAX_NEWTON_STEPS = 100


class Lq(Penalty):
    strength: Array
    q: Array
    weights: Array = per_feature(default=1.0)
    known_convex: bool = static(default=False)  # false also for a traced q

    kind = "even"

    @property
    def structure(self) -> Structure:
        return ENTRYWISE._replace(convex=self.known_convex, jumps=not self.known_convex)

    def value(self, coef: Array) -> Array:
        return lane_sum(weighted_cost(self.strength, self.weights, _power(abs(coef), self.q)))

    def proximal_map(self, step: Array) -> ProximalMap:
        cost, q = weighted(self.strength, self.weights, step), self.q
        threshold = 0.0 if self.known_convex else stop_gradient(_threshold(cost, q))

        def proximal(v: Array) -> Array:
            xp = namespace(v, cost, q)
            kept = (abs(v) >= threshold) & xp.isfinite(cost)
            floor = xp.finfo(v.dtype).tiny ** 0.5
            size = xp.where(abs(v) > floor, abs(v), floor)
            return v * kept * _share_kept(xp.log(size), xp.where(kept, cost, 0), q)

        return proximal

    def kkt_ratio(self, neg_grad: Array, step: Array) -> Array:
        if self.known_convex:
            return super().kkt_ratio(neg_grad, step)
        threshold = _threshold(weighted(self.strength, self.weights, step), self.q)
        return over_threshold(abs(neg_grad), threshold / step)

    def dual_points(self, neg_grad: Array) -> list[tuple[Array, Array]]:
        if not self.known_convex:
            return []
        xp, q = namespace(neg_grad), self.q
        kkt_ratio = over_threshold(abs(neg_grad), weighted(self.strength, self.weights, q))
        # The conjugate's maximizer; where it would be absurdly large, there is no useful bound.
        log_best = xp.log(xp.where(kkt_ratio > 0, kkt_ratio, 1)) / (q - 1)
        usable = (log_best < 60) & ((neg_grad == 0) | ~self.unpenalized())
        terms = (1 - 1 / q) * abs(neg_grad) * (kkt_ratio > 0) * xp.exp(xp.minimum(log_best, 60))
        conjugate = lane_sum(xp.where(usable, terms, xp.inf))
        return [(xp.ones_like(conjugate), conjugate)]

    def unpenalized(self) -> Array:
        return weighted(self.strength, self.weights) == 0

    def majorizer(self, coef: Array) -> Penalty:
        if self.known_convex:
            return self
        xp, rates = namespace(coef), weighted(self.strength, self.weights)
        slopes = weighted_cost(self.strength, self.weights, self.q * _power(abs(coef), self.q - 1))
        return L1(xp.ones_like(self.strength), xp.where((coef == 0) & (rates > 0), xp.inf, slopes))

    def grid_depth(self) -> Array:
        return 1 + clip(1 - self.q, 0, 1) / 2  # the threshold falls more slowly than lambda

    def curvature(self, coef: Array) -> Array:
        xp, q = namespace(coef), self.q
        # Near zero the curvature is unbounded, and only the prox's own shrinking should feel that.
        size = xp.maximum(abs(coef), 0.1 * abs(coef).mean(axis=-1, keepdims=True)) * (coef != 0)
        second = abs(q * (q - 1)) * _power(size, q - 2) * (1 if self.known_convex else 1.5)
        return xp.nan_to_num(weighted_cost(self.strength, self.weights, second), posinf=0.0)

    def __repr__(self) -> str:
        return written("lq", self.strength, q=self.q, weights=self.weights)


def _power(size: Array, exponent: Array) -> Array:
    """``size ** exponent``, with value and derivative 0 at size 0."""
    xp = namespace(size, exponent)
    return xp.where(size == 0, 0, xp.where(size == 0, 1, size) ** exponent)


def _threshold(cost: Array, q: Array) -> Array:
    """The size of the point at which the prox leaves zero."""
    xp = namespace(cost, q)
    low = xp.minimum(q, 1)
    jump = (2 * cost) ** (1 / (2 - low)) * (1 - low) ** ((low - 1) / (2 - low)) * (2 - low) / 2
    return xp.where(q > 1, 0, jump)


def _share_kept(log_size: Array, cost: Array, q: Array) -> Array:
    """The largest root s of ``s + cost * q * size**(q - 2) * s**(q - 1) = 1``.

    The logarithm of the left side is convex in log s, so Newton's method from the right of the
    root falls straight to it. In s itself it can overshoot.
    """
    xp = namespace(log_size, cost, q)
    limits = xp.finfo(log_size.dtype)
    slope, power, logs = stop_gradient((cost * q, q - 1, log_size))
    inert = slope == 0
    level = xp.where(inert, -xp.inf, xp.log(xp.where(inert, 1, slope)) + (power - 1) * logs)

    def newton(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, y, _ = state
        total = xp.logaddexp(y, level + power * y)
        own = xp.exp(y - total)
        change = total / xp.maximum(own + power * (1 - own), limits.eps)
        return count + 1, y - change, (change > limits.eps**0.6 * (1 - y)).any()

    start = -xp.maximum(level, 0) * (power > 0) / xp.where(power > 0, power, 1)
    state = (0, start, xp.asarray(True))
    y = while_loop(xp, lambda s: s[2] & (s[0] < _MAX_NEWTON_STEPS), newton, state)[1]
    # Steps of length zero carry the derivatives that the loop hides: two of them, to third order.
    for _ in range(2 if any(map(is_traced, (log_size, cost, q))) else 0):
        exponent = xp.minimum((q - 1) * y + (q - 2) * log_size, 0.9 * xp.log(limits.max))
        shrinkage = cost * q * xp.exp(exponent)
        rate = xp.maximum(xp.exp(y) + (q - 1) * shrinkage, limits.eps)
        change = (xp.exp(y) + shrinkage - 1) / rate
        y = y - (change - stop_gradient(change))
    return xp.exp(y)


def lq(lam: Scalar, q: Scalar, weights: PerFeature | None = None) -> Penalty:
    """The penalty ``lam * sum(weights * abs(coef)**q)``.

    For ``q < 1`` it is not convex, so a fit is a local solution: the one reached by lowering `lam`
    from the null fit. A traced `q` is solved in that way whatever its value, without a duality gap.

    Args:
        lam: the strength, at least 0.
        q: the power, at least 0. The power 0 counts the nonzero coefficients.
        weights: as in `lasso`.

    Returns:
        The penalty.

    Examples:
        >>> jaxreg.lq(0.5, 0).prox([3.0, -1.5, 0.25]).round(3).tolist()
        [3.0, -1.5, 0.0]
    """
    lam, q = number(lam, "lam"), number(q, "q")
    if not is_traced(q) and q in (1, 2):
        return lasso(lam, weights) if q == 1 else ridge(2 * lam, weights)
    return Lq(lam, q, per_feature_values(weights, "weights"), not is_traced(q) and q > 1)
