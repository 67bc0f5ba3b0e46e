"""KKT ratios and dual points of a chain: terms whose proxes, applied in turn, give their sum's."""

import functools
import itertools
from collections.abc import Sequence

from jaxreg.backend import Array, clip, lane_sum, namespace, ratio
from jaxreg.penalties.base import Norm, Penalty, ProximalMap, scale_into_dual_ball, unrestrained
from jaxreg.penalties.bounds import Box

# A ratio a little above 1 means a solver's error inside the box, or a coefficient just at its
# bound. Each reading gives a valid dual point, and one of them a tight one.
_INSIDE_UP_TO = (1.0, 1 + 1e-6, 1.001)


def in_turn(maps: Sequence[ProximalMap]) -> ProximalMap:
    def composed(v: Array) -> Array:
        for proximal in maps:
            v = proximal(v)
        return v

    return composed


def kkt_ratio_in_turn(terms: Sequence[Penalty], neg_grad: Array, step: Array) -> Array:
    """A coefficient gives way only if every term does, each to what the earlier ones leave."""
    if not terms:
        return unrestrained(neg_grad)
    kkt_ratio = terms[0].kkt_ratio(neg_grad, step)
    for earlier, term in itertools.pairwise(terms):
        neg_grad = earlier.proximal_map(1.0)(neg_grad)
        kkt_ratio = namespace(neg_grad).minimum(kkt_ratio, term.kkt_ratio(neg_grad, step))
    return kkt_ratio


def chain_dual_points(
    total: Penalty, rates: Array | None, rest: Sequence[Penalty], neg_grad: Array
) -> list[tuple[Array, Array]]:
    """Dual points of the convex sum `total`: ridge terms with `rates`, and the chain `rest`."""
    xp = namespace(neg_grad)
    boxes = [term for term in rest if isinstance(term, Box)]
    others = [term for term in rest if not isinstance(term, Box)]
    norms = all(isinstance(term, Norm) for term in others)
    points = []
    kkt_ratio = xp.full_like(neg_grad, xp.inf)
    if norms and all(term.signs_only for term in boxes):
        kkt_ratio = total.kkt_ratio(neg_grad, 1.0)
        scale = scale_into_dual_ball(kkt_ratio)
        points.append((scale, 0 * scale))
    elif others and all(term.kind == "l1" for term in others):
        points += [_bounded_lasso_point(others, boxes, neg_grad, limit) for limit in _INSIDE_UP_TO]
    elif not boxes and rates is None and all(term.kind == "l1" for term in others[:-1]):
        left = in_turn([term.proximal_map(1.0) for term in others[:-1]])(neg_grad)
        points += others[-1].dual_points(left)
    if rates is not None:
        # A ridge term makes the conjugate finite; the prox of the rest finds its maximizer.
        scale = scale_into_dual_ball(xp.where(rates > 0, 0, kkt_ratio))
        reach = ratio(1.0, rates)
        best = in_turn([term.proximal_map(reach) for term in rest])(scale * neg_grad * reach)
        conjugate = lane_sum(scale * neg_grad * best) - total.value(best)
        # The points above ignore the ridge terms, so alone they are tight only without them.
        if points and not norms:
            points = []
        elif points:
            usable = (scale > 1e-12) | (lane_sum(rates + 0 * neg_grad) == 0)
            points = [(share * usable, bound) for share, bound in points]
        points.append((scale, conjugate))
    return points


def _bounded_lasso_point(
    lassos: Sequence[Penalty], boxes: Sequence[Box], neg_grad: Array, limit: float
) -> tuple[Array, Array]:
    """Where the gradient beats the lasso, the conjugate's maximizer is at the bound it faces."""
    xp = namespace(neg_grad)
    lower = functools.reduce(xp.maximum, (term.lower for term in boxes))
    upper = functools.reduce(xp.minimum, (term.upper for term in boxes))
    faced = xp.where(neg_grad > 0, upper, lower)
    kkt_ratio = kkt_ratio_in_turn(lassos, neg_grad, 1.0)
    # Without a lasso weight, the solver's error times the distance to the bound would be all the
    # gap, so such a lane gets none.
    stopped = xp.isfinite(faced) & (kkt_ratio > limit) & ((kkt_ratio < 1e12) | (faced == 0))
    scale = scale_into_dual_ball(xp.where(stopped, 0, kkt_ratio))
    beaten = in_turn([term.proximal_map(1.0) for term in lassos])(scale * neg_grad) != 0
    best = xp.where(stopped & beaten, faced, clip(0 * neg_grad, lower, upper))
    return scale, lane_sum(scale * neg_grad * best) - sum(term.value(best) for term in lassos)
