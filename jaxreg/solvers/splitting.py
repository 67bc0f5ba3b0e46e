"""Davis-Yin splitting: a smooth function plus convex pieces that each have a prox.

It is a proximal gradient method whose prox is one warm-started sweep over the pieces, in the
product space of their copies, so it shares the step rule of ISTA and FISTA.
"""

from collections.abc import Callable

from jaxreg.backend import Array, namespace
from jaxreg.penalties.consensus import sweep
from jaxreg.solvers.proximal_gradient import Backward, Composite, forward_backward


def davis_yin(
    objective: Composite,
    start: Array,
    finished: Callable[[Array, Array], Array],
    max_iter: Array,
    accelerate: bool,
) -> tuple[Array, Array, Array]:
    """Like `proximal_gradient`, for two or more proximals.

    The residual also counts how far the pieces disagree. The result lies exactly in the domain of
    the last piece, and is zero wherever any piece makes it zero.
    """
    xp, proximals = namespace(start), objective.proximals

    def backward(v: Array, step: Array, duals: Array) -> Backward:
        swept = sweep(proximals, v, step, duals)
        disagreement = abs(swept.copies - swept.point).max(axis=0)
        return Backward(swept.point, swept.with_exact_zeros(), swept.duals, disagreement)

    duals = xp.zeros((len(proximals) - 1, *start.shape), start.dtype)
    x, *reports = forward_backward(
        objective, backward, duals, start, finished, max_iter, accelerate
    )
    negligible_step = xp.finfo(x.dtype).eps ** 2 / objective.metric
    return proximals[-1](x, negligible_step), *reports  # type: ignore[return-value]
