"""Pressures and dual points of a chain: terms whose proxes, applied in turn, give their sum's."""

import functools
import itertools
from collections.abc import Sequence

from jaxreg.backend import Array, clip, lane_sum, namespace, ratio
from jaxreg.penalties.base import Norm, Penalty, ProximalMap, scale_into_dual_ball
from jaxreg.penalties.bounds import Box

# Pressure a little above 1 means a solver's error inside the box, or a coefficient just at its
# bound. Each reading gives a valid dual point, and one of them a tight one.
_INSIDE_UP_TO = (1.0, 1 + 1e-6, 1.001)


def in_turn(maps: Sequence[ProximalMap]) -> ProximalMap:
    def composed(v: Array) -> Array:
        for proximal in maps:
            v = proximal(v)
        return v

    return composed


def pressure_in_turn(terms: Sequence[Penalty], pull: Array, step: Array) -> Array:
    """A coefficient gives way only if every term does, each to what the earlier ones leave."""
    if not terms:
        return Penalty().pressure(pull, step)
    pressure = terms[0].pressure(pull, step)
    for earlier, term in itertools.pairwise(terms):
        pull = earlier.proximal_map(1.0)(pull)
        pressure = namespace(pull).minimum(pressure, term.pressure(pull, step))
    return pressure


def chain_dual_points(
    total: Penalty, rates: Array | None, rest: Sequence[Penalty], pull: Array
) -> list[tuple[Array, Array]]:
    """Dual points of the convex sum `total`: ridge terms with `rates`, and the chain `rest`."""
    xp = namespace(pull)
    boxes = [term for term in rest if isinstance(term, Box)]
    others = [term for term in rest if not isinstance(term, Box)]
    norms = all(isinstance(term, Norm) for term in others)
    points = []
    pressure = xp.full_like(pull, xp.inf)
    if norms and all(term.signs_only for term in boxes):
        pressure = total.pressure(pull, 1.0)
        scale = scale_into_dual_ball(pressure)
        points.append((scale, 0 * scale))
    elif others and all(term.kind == "l1" for term in others):
        points += [_bounded_lasso_point(others, boxes, pull, limit) for limit in _INSIDE_UP_TO]
    elif not boxes and rates is None and all(term.kind == "l1" for term in others[:-1]):
        left = in_turn([term.proximal_map(1.0) for term in others[:-1]])(pull)
        points += others[-1].dual_points(left)
    if rates is not None:
        # A ridge term makes the conjugate finite; the prox of the rest finds its maximizer.
        scale = scale_into_dual_ball(xp.where(rates > 0, 0, pressure))
        reach = ratio(1.0, rates)
        best = in_turn([term.proximal_map(reach) for term in rest])(scale * pull * reach)
        conjugate = lane_sum(scale * pull * best) - total.value(best)
        # The points above ignore the ridge terms, so alone they are tight only without them.
        if points and not norms:
            points = []
        elif points:
            usable = (scale > 1e-12) | (lane_sum(rates + 0 * pull) == 0)
            points = [(share * usable, bound) for share, bound in points]
        points.append((scale, conjugate))
    return points


def _bounded_lasso_point(
    lassos: Sequence[Penalty], boxes: Sequence[Box], pull: Array, limit: float
) -> tuple[Array, Array]:
    """Where the pull beats the lasso, the conjugate's maximizer is at the bound that it faces."""
    xp = namespace(pull)
    lower = functools.reduce(xp.maximum, (term.lower for term in boxes))
    upper = functools.reduce(xp.minimum, (term.upper for term in boxes))
    faced = xp.where(pull > 0, upper, lower)
    pressure = pressure_in_turn(lassos, pull, 1.0)
    # Without a lasso weight, the solver's error times the distance to the bound would be all the
    # gap, so such a lane gets none.
    stopped = xp.isfinite(faced) & (pressure > limit) & ((pressure < 1e12) | (faced == 0))
    scale = scale_into_dual_ball(xp.where(stopped, 0, pressure))
    beaten = in_turn([term.proximal_map(1.0) for term in lassos])(scale * pull) != 0
    best = xp.where(stopped & beaten, faced, clip(0 * pull, lower, upper))
    return scale, lane_sum(scale * pull * best) - sum(term.value(best) for term in lassos)
