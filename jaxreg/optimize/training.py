"""Optax transformations that apply a penalty's prox, so that training reaches exact zeros."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from jaxreg.backend import Array
from jaxreg.penalties import Penalty
from jaxreg.penalties.parameters import number
from jaxreg.penalties.placement import map_parts, parts, penalties_in
from jaxreg.penalties.trees import prox_of_array, shared
from jaxreg.tracing.modes import lenient
from jaxreg.typing import PyTree

if TYPE_CHECKING:
    import optax

F = TypeVar("F", bound=Callable[..., Any])


class _Held(NamedTuple):
    penalty: Penalty


class _Signature(inspect.Signature):
    """``optax.inject_hyperparams`` binds a call's arguments, and takes any that can be called for
    a schedule. A penalty can be called, so it is bound inside something that cannot."""

    def bind(self, /, *args: Any, **kwargs: Any) -> inspect.BoundArguments:
        bound = super().bind(*args, **kwargs)
        if isinstance(bound.arguments["penalty"], Penalty):
            bound.arguments["penalty"] = _Held(bound.arguments["penalty"])
        return bound


def _injectable(factory: F) -> F:
    factory.__signature__ = _Signature.from_callable(factory)  # type: ignore[attr-defined]
    return factory


@_injectable
def proximal_step(
    penalty: Penalty | PyTree, learning_rate: "optax.ScalarOrSchedule"
) -> "optax.GradientTransformation":
    """Apply the prox to where the updates before it would lead.

    Put it last in ``optax.chain``. After plain SGD, training minimizes ``loss + penalty``. After
    Adam it does not: use `proximal_adam`.

    Args:
        penalty: one penalty for all parameters, or a pytree prefix of penalties and None.
        learning_rate: the optimizer's own learning rate or schedule, which is the prox's step.

    Returns:
        An optax transformation.

    Examples:
        >>> import optax
        >>> optimizer = optax.chain(optax.sgd(0.5), jaxreg.proximal_step(jaxreg.lasso(1.0), 0.5))
        >>> params = jax.numpy.array([3.0, 0.25])
        >>> updates, _ = optimizer.update(0 * params, optimizer.init(params), params)
        >>> optax.apply_updates(params, updates).tolist()
        [2.5, 0.0]
    """
    import optax  # here, since it would add half to the time of `import jaxreg`

    penalty, rate_at = _checked(penalty, learning_rate)

    def init(params: Any) -> Any:
        parts(penalty, params)
        return optax.ScaleByScheduleState(jnp.zeros((), jnp.int32))

    @lenient()
    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        def shrink(penalty: Penalty | None, change: Array, x: Array) -> Array:
            return change if penalty is None else penalty.prox(x + change, rate_at(state.count)) - x

        following = optax.ScaleByScheduleState(optax.safe_increment(state.count))
        return map_parts(shrink, penalty, updates, _required(params)), following

    return optax.GradientTransformation(init, update)


@_injectable
def proximal_adam(
    penalty: Penalty | PyTree,
    learning_rate: "optax.ScalarOrSchedule",
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
) -> "optax.GradientTransformation":
    """Adam with the prox taken in Adam's own metric, so that it minimizes ``loss + penalty``.

    Parameters that the prox mixes, such as a group, share the mean of their second moments.

    Args:
        penalty: as in `proximal_step`.
        learning_rate, b1, b2, eps: as in ``optax.adam``.

    Returns:
        An optax optimizer.

    Examples:
        >>> optimizer = jaxreg.proximal_adam(jaxreg.lasso(5.0), 0.1)
        >>> params = jax.numpy.array([3.0, 0.25])
        >>> updates, _ = optimizer.update(params, optimizer.init(params), params)
        >>> (params + updates != 0).tolist()
        [True, False]
    """
    import optax

    penalty, rate_at = _checked(penalty, learning_rate)
    adam = optax.scale_by_adam(b1, b2, eps)

    def init(params: Any) -> Any:
        parts(penalty, params)
        return adam.init(params)

    @lenient()
    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        rate = rate_at(state.count)
        _, state = adam.update(gradients, state)

        def advance(penalty: Penalty | None, x: Array, mean: Array, square: Array) -> Array:
            if penalty is None:
                return (-rate * mean / (jnp.sqrt(square) + eps)).astype(x.dtype)
            step = (rate / (jnp.sqrt(shared(penalty, square.real)) + eps)).astype(x.real.dtype)
            return prox_of_array(penalty, x - step * mean, step) - x

        mean = optax.tree.bias_correction(state.mu, b1, state.count)
        square = optax.tree.bias_correction(state.nu, b2, state.count)
        return map_parts(advance, penalty, _required(params), mean, square), state

    return optax.GradientTransformation(init, update)


def _checked(penalty: Any, learning_rate: Any) -> tuple[Any, Callable[[Array], Array]]:
    """The penalty, and the learning rate as a schedule."""
    penalty = penalty.penalty if isinstance(penalty, _Held) else penalty
    for each in penalties_in(penalty):
        if len(each.pieces) > 1:
            raise ValueError(
                f"penalty {each} has no exact prox: keep one term here and add the rest to the loss"
            )
    if callable(learning_rate):
        return penalty, learning_rate
    rate = number(learning_rate, "learning_rate")
    return penalty, lambda count: rate


def _required(params: Any) -> Any:
    if params is None:
        raise ValueError("a prox needs params: call update(gradients, state, params)")
    return jax.tree.map(jnp.asarray, params)
