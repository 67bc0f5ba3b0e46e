"""Total variation, ``lam * sum_j |b_(j+1) - b_j|``, along the features of each output."""

import numpy as np

from jaxreg.backend import Array, lane_sum, namespace, stop_gradient, while_loop
from jaxreg.penalties.base import Norm, Penalty, ProximalMap
from jaxreg.penalties.parameters import number
from jaxreg.penalties.printing import written
from jaxreg.penalties.segments import run_ids, run_max, run_mean
from jaxreg.penalties.structure import Structure
from jaxreg.typing import Scalar


class TotalVariation(Norm):
    strength: Array

    kind = "tv"
    structure = Structure(portable=True, needs_shape=True)

    def value(self, coef: Array) -> Array:
        return lane_sum(self.strength * abs(coef[..., 1:] - coef[..., :-1]))

    def proximal_map(self, step: Array) -> ProximalMap:
        threshold = step * self.strength
        if np.ndim(threshold):
            threshold = threshold[..., :1]

        def proximal(v: Array) -> Array:
            v = v + 0 * threshold
            jumps = _jumps(*stop_gradient((v, threshold)))
            return _levels(v, threshold, jumps, run_ids(jumps != 0))

        return proximal

    def unpenalized(self) -> Array:
        return self.strength == 0

    def __repr__(self) -> str:
        return written("total_variation", self.strength)


def _levels(v: Array, threshold: Array, jumps: Array, ids: Array) -> Array:
    """The prox, given the sign of the jump after each entry: each jump pulls both its sides."""
    xp = namespace(v, jumps)
    before = xp.concatenate([xp.zeros_like(jumps[..., :1]), jumps[..., :-1]], axis=-1)
    return run_mean(v + threshold * (jumps - before), ids)


def _jumps(v: Array, threshold: Array) -> Array:
    """Find the jumps by pulling a string taut.

    The running sum of ``prox - v`` must stay within the threshold. Within a run, the place where
    it strays furthest is sure to be a jump, so each round splits every offending run there.
    """
    xp = namespace(v, threshold)
    inner = xp.arange(v.shape[-1]) < v.shape[-1] - 1

    def split(state: tuple[Array, Array]) -> tuple[Array, Array]:
        jumps = state[0]
        ids = run_ids(jumps != 0)
        running = xp.cumsum(_levels(v, threshold, jumps, ids) - v, axis=-1)
        stray = abs(running) * (inner & (jumps == 0))
        found = (stray > threshold) & (stray == run_max(stray, ids))
        return jumps + found * xp.sign(running), found.any()

    apart = (inner & (threshold == 0)) + xp.zeros_like(v)  # without a penalty, nothing is tied
    return while_loop(xp, lambda state: state[1], split, (apart, xp.asarray(True)))[0]


def total_variation(lam: Scalar) -> Penalty:
    """The penalty ``lam * sum(abs(diff(coef)))``, which ties neighbouring coefficients together.

    Args:
        lam: the strength, at least 0.

    Returns:
        The penalty.

    Examples:
        >>> jaxreg.total_variation(0.5).prox([3.0, 2.5, 0.0]).round(3).tolist()
        [2.5, 2.5, 0.5]
    """
    return TotalVariation(number(lam, "lam"))
