"""Optax transformations that apply a penalty's prox, so that training reaches exact zeros."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from jaxreg.backend import Array
from jaxreg.optimize.placement import map_parts, parts, penalties_in
from jaxreg.penalties import Penalty
from jaxreg.penalties.parameters import number

if TYPE_CHECKING:
    import optax


def proximal_step(penalty: Any, learning_rate: Any) -> "optax.GradientTransformation":
    """Apply the prox, with step `learning_rate`, to where the updates before it would lead.

    Put it last in ``optax.chain``, with the optimizer's own learning rate or schedule. After plain
    SGD, training minimizes ``loss + penalty``. After Adam it does not: use `proximal_adam`.

    Args:
        penalty: one penalty for all parameters, or a pytree prefix of penalties and None.
    """
    import optax  # here, since it would add half to the time of `import jaxreg`

    rate_at = _schedule(penalty, learning_rate)

    def init(params: Any) -> Any:
        parts(penalty, params)
        return optax.ScaleByScheduleState(jnp.zeros((), jnp.int32))

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        def shrink(penalty: Penalty | None, change: Array, x: Array) -> Array:
            return change if penalty is None else penalty.prox(x + change, rate_at(state.count)) - x

        following = optax.ScaleByScheduleState(optax.safe_increment(state.count))
        return map_parts(shrink, penalty, updates, _required(params)), following

    return optax.GradientTransformation(init, update)


def proximal_adam(
    penalty: Any, learning_rate: Any, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8
) -> "optax.GradientTransformation":
    """Adam with the prox taken in Adam's own metric, so that it minimizes ``loss + penalty``.

    Parameters that the prox mixes, such as a group, share the mean of their second moments.
    Arguments are those of `proximal_step` and ``optax.adam``.
    """
    import optax

    rate_at = _schedule(penalty, learning_rate)
    adam = optax.scale_by_adam(b1, b2, eps)

    def init(params: Any) -> Any:
        parts(penalty, params)
        return adam.init(params)

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        rate = rate_at(state.count)
        _, state = adam.update(gradients, state)

        def advance(penalty: Penalty | None, x: Array, mean: Array, square: Array) -> Array:
            if penalty is None:
                return (-rate * mean / (jnp.sqrt(square) + eps)).astype(x.dtype)
            bound, point, restore = penalty._prepare(x)
            mean, square = (penalty._prepare(array)[1] for array in (mean, square))
            step = (rate / (jnp.sqrt(bound.block_mean(square)) + eps)).astype(x.dtype)
            return restore(bound.proximal_map(step)(point - step * mean)) - x

        mean = optax.tree.bias_correction(state.mu, b1, state.count)
        square = optax.tree.bias_correction(state.nu, b2, state.count)
        return map_parts(advance, penalty, _required(params), mean, square), state

    return optax.GradientTransformation(init, update)


def _schedule(penalty: Any, learning_rate: Any) -> Any:
    for each in penalties_in(penalty):
        if len(each.pieces) > 1:
            raise ValueError(
                f"penalty {each} has no exact prox: keep one term here and add the rest to the loss"
            )
    if callable(learning_rate):
        return learning_rate
    rate = number(learning_rate, "learning_rate")
    return lambda count: rate


def _required(params: Any) -> Any:
    if params is None:
        raise ValueError("a prox needs params: call update(gradients, state, params)")
    return jax.tree.map(jnp.asarray, params)
