"""What one round on a working set should achieve."""

from typing import NamedTuple

import numpy as np

from jaxreg.backend import lane_max, lane_sum

_EPS = float(np.finfo(float).eps)
_MOST_ROUNDING = 1e-5  # of a residual; the objective feels only its square


class Tolerance(NamedTuple):
    aim: np.ndarray  # the relative gap and residual to reach, in each lane
    null: np.ndarray  # the objective that they are relative to
    curvature: np.ndarray  # the units of the residual
    stalls: int  # earlier rounds that ran out of iterations on these lanes
    max_iter: int
    multiscale: bool = False  # whether the prox couples columns of very different scales

    def beyond_rounding(self, residual: np.ndarray) -> np.ndarray:
        """A prox rounds all that it couples alike, and a huge column's gradient magnifies that."""
        if not self.multiscale:
            return residual
        size = np.sqrt(self.curvature)
        share = np.minimum(64 * _EPS * size / size.min(axis=-1, keepdims=True), _MOST_ROUNDING)
        return np.maximum(residual - share * size * np.sqrt(2 * self.null), 0)

    def error(self, coef: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """A cheap stand-in for the certificate: at most 1 where the aim, or rounding, is met."""
        size, reach, coef = np.sqrt(self.curvature), np.sqrt(2 * self.null), abs(coef)
        residual = self.beyond_rounding(residual)
        gap = 0.0 if self.multiscale else lane_max(residual) * lane_sum(coef) * (1.5 / self.null)
        scaled = lane_max(residual / size) / reach
        rounding = 2 * _EPS * (1 + lane_sum(size * coef) / reach)
        return np.minimum(np.maximum(gap, scaled) / self.aim, scaled / rounding)

    def select(self, folds: slice | np.ndarray) -> "Tolerance":
        aim, null, curvature = self.aim[folds], self.null[folds], self.curvature[folds]
        return self._replace(aim=aim, null=null, curvature=curvature)
