"""The fit without features."""

from jaxreg.backend import Array, lane_max, lane_sum, matmul, namespace, stop_gradient, while_loop
from jaxreg.losses import Loss
from jaxreg.problem.newton import newton_step

_MAX_STEPS = 200


def best_intercept(loss: Loss, offset: Array, y: Array, w: Array) -> Array:
    """Minimize the loss over the intercept alone, in each fold."""
    xp = namespace(y)
    if loss.structure.quadratic:
        return matmul(y - offset, w.mT)
    start = loss.initial_intercept(y, w) - (w * offset).sum(axis=-1, keepdims=True)
    ones = xp.ones((1, offset.shape[-1]), y.dtype)
    eps = xp.finfo(y.dtype).eps

    def newton(intercept: Array, loss: Loss, offset: Array, y: Array, w: Array) -> Array:
        eta = offset + intercept
        return newton_step(loss, eta, y, w, w * loss.derivative(eta, y, w), ones)

    fixed = stop_gradient((loss, offset, y, w))

    def value(intercept: Array) -> Array:
        return fixed[0].value(fixed[1] + intercept, *fixed[2:])

    def improve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, intercept, lowest, length, _ = state
        step = length * newton(intercept, *fixed)
        trial = value(intercept + step)
        better = trial <= lowest * (1 + 8 * eps)
        moving = lane_max(abs(step)) > 16 * eps * (1 + lane_sum(abs(intercept)))
        return (
            count + 1,
            xp.where(better, intercept + step, intercept),
            xp.where(better, trial, lowest),
            xp.where(better, xp.minimum(2 * length, 1), length / 4),
            moving.any(),
        )

    start = stop_gradient(start)
    lowest = value(start)
    state = (0, start, lowest, xp.ones_like(lowest), xp.asarray(True))
    found = while_loop(xp, lambda s: s[-1] & (s[0] < _MAX_STEPS), improve, state)[1]
    # This last step has length zero, and carries the derivative that the loop hides.
    step = newton(found, loss, offset, y, w)
    return found + (step - stop_gradient(step))
