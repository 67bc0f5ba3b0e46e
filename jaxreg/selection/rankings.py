"""Scores of how well predictions order the rows. Ties count half."""

import jax

from jaxreg.backend import Array, lane_sum, namespace, ratio
from jaxreg.tracing.modes import repeat


def area_under_curve(scores: Array, positive: Array, negative: Array) -> Array:
    """The weighted share of (positive, negative) pairs in the right order, along the last axis.

    NaN where there is no pair.
    """
    xp = namespace(scores)
    order = xp.argsort(scores, axis=-1)
    scores, positive, negative = (
        xp.take_along_axis(xp.broadcast_to(a, scores.shape), order, axis=-1)
        for a in (scores, positive, negative)
    )
    through = negative.cumsum(axis=-1)
    total = through[..., -1:]
    steps = scores[..., 1:] != scores[..., :-1]
    starts, ends = (
        xp.concatenate(pair, axis=-1) for pair in ((total > -1, steps), (steps, total > -1))
    )
    below = xp.maximum.accumulate(xp.where(starts, through - negative, 0), axis=-1)
    not_above = xp.minimum.accumulate(xp.where(ends, through, total)[..., ::-1], axis=-1)[..., ::-1]
    right = (positive * (below + not_above)).sum(axis=-1, keepdims=True) / 2
    return ratio(right, positive.sum(axis=-1, keepdims=True) * total, otherwise=xp.nan)


def concordance(risks: Array, time: Array, event: Array, weights: Array) -> Array:
    """Harrell's C-index in each lane: the share of comparable pairs where more risk fails first."""
    xp = namespace(risks)

    def add_pairs(row: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        outlasts = (time > time[row]) | ((time == time[row]) & (event == 0))
        pairs = weights * outlasts * (event[row] * weights[..., row, None])
        right = (1 + xp.sign(risks[..., row, None] - risks)) / 2
        return totals[0] + lane_sum(pairs * right), totals[1] + lane_sum(pairs)

    totals = (0 * lane_sum(weights * risks), 0 * lane_sum(weights))
    if xp is jax.numpy:
        totals = repeat(len(time), add_pairs, totals)
    else:
        for row in xp.flatnonzero(event):
            totals = add_pairs(row, totals)
    return ratio(totals[0], totals[1], otherwise=xp.nan)
