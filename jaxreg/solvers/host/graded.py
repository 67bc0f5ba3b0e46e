"""Splitting where one prox couples columns of very different scales.

Such a prox needs one step size, but each scale makes progress only under steps of its own. So the
step cycles through all scales, as the shifts of Peaceman and Rachford's alternating directions do
(1955), and each scale in turn settles its coefficients.
"""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

from jaxreg.penalties import Penalty
from jaxreg.solvers.host.douglas_rachford import DouglasRachford
from jaxreg.solvers.host.hessians import Stored

_GRADED = 1e7  # the ratio of curvatures beyond which one step size no longer serves
_SPACING = 30.0  # between the steps of neighbouring scales


def is_graded(penalty: Penalty, curvature: np.ndarray) -> bool:
    """Groups alone are left to the method of multipliers, which also keeps their gap tight."""
    coupled = penalty.coupling == "all" and penalty.convex
    return coupled and bool(curvature.max() > _GRADED * curvature.min())


def through_scales(
    hessian: Stored, penalty: Penalty, diagonal: np.ndarray, coef: np.ndarray, pull: np.ndarray
) -> Iterator[DouglasRachford]:
    """Splittings from the shortest step to the longest, in turn, each going on from the last."""
    high, low = (
        diagonal.max(axis=-1, keepdims=True),
        diagonal.min(axis=-1, keepdims=True) / _SPACING,
    )
    n_scales = int(np.log(high / low).max() / np.log(_SPACING)) + 2
    splittings = []
    for share in np.linspace(0, 1, n_scales):
        metric = high * (low / high) ** share * np.ones_like(diagonal)
        with contextlib.suppress(np.linalg.LinAlgError):  # a singular Hessian, within rounding
            splittings.append(DouglasRachford(hessian, penalty, metric, stalls=0, rough=False))
    splittings[0].restart(coef, pull)
    for last, following in itertools.pairwise(itertools.cycle(splittings)):
        yield last
        following.take_over(last)
