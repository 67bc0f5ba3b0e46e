"""Douglas-Rachford splitting where one prox couples columns of very different scales.

Such a prox needs one step size, but each scale makes progress only under steps of its own. So the
step cycles through all scales, as the shifts of Peaceman and Rachford's alternating directions do
(1955), and each scale in turn settles its coefficients.
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxreg.penalties import Penalty
from jaxreg.solvers.first_order.proximal_gradient import where
from jaxreg.solvers.quadratic.base import Method, Outcome, QuadraticTerm
from jaxreg.solvers.quadratic.cycles import Cycles
from jaxreg.solvers.quadratic.hessians import Hessian, MatrixFree
from jaxreg.solvers.quadratic.tolerance import Tolerance
from jaxreg.threads import checkpoint

_FAR_APART = 1e7  # the ratio of curvatures beyond which one step size no longer serves
_SPACING = 30.0  # between the steps of neighbouring scales
_CYCLES_PER_SCALE = 3
_MAX_STEPS = 3000


def is_multiscale(penalty: Penalty, curvature: np.ndarray) -> bool:
    """Groups alone are left to the augmented Lagrangian, which also keeps their gap tight."""
    coupled = penalty.structure.coupling == "all" and penalty.structure.convex
    return coupled and bool(curvature.max() > _FAR_APART * curvature.min())


class MultiscaleSplitting(Method):
    @staticmethod
    def supports(hessian: Hessian, penalty: Penalty) -> bool:
        return penalty.structure.convex and not isinstance(hessian, MatrixFree)

    def improve(
        self, quadratic: QuadraticTerm, coef: np.ndarray, last: Outcome | None, tolerance: Tolerance
    ) -> Outcome:
        """Each lane keeps its best point, since the next scale's steps may round it away."""
        best: Any = None
        n_iter = 0
        for splitting in self._through_scales(coef, quadratic.neg_grad(coef)):
            checkpoint()
            for cycle in range(_CYCLES_PER_SCALE + 1):
                found = splitting.measure(quadratic, tolerance)
                found = found._replace(error=np.nan_to_num(found.error, nan=np.inf))
                best = found if best is None else where(found.error < best.error, found, best)
                if best.error.max() <= 1 or n_iter >= min(tolerance.max_iter, _MAX_STEPS):
                    return best._replace(n_iter=n_iter)
                if cycle < _CYCLES_PER_SCALE:
                    splitting.cycle(splitting.cycle_length)
                    n_iter += splitting.cycle_length
        raise AssertionError("the scales never end")

    def _through_scales(self, coef: np.ndarray, neg_grad: np.ndarray) -> Iterator[Cycles]:
        """Splittings from the shortest step to the longest, each going on from the last."""
        high = self.diagonal.max(axis=-1, keepdims=True)
        low = self.diagonal.min(axis=-1, keepdims=True) / _SPACING
        n_scales = int(np.log(high / low).max() / np.log(_SPACING)) + 2
        splittings = []
        for share in np.linspace(0, 1, n_scales):
            metric = high * (low / high) ** share * np.ones_like(self.diagonal)
            with contextlib.suppress(np.linalg.LinAlgError):  # a singular Hessian, within rounding
                splittings.append(Cycles(self.hessian, self.penalty, metric, 0, single=False))
        splittings[0].restart(coef, neg_grad)
        for last, following in itertools.pairwise(itertools.cycle(splittings)):
            yield last
            following.take_over(last)
