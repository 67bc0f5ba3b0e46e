"""Losses: functions of the linear predictor that never see the design."""

from collections.abc import Callable
from typing import TypeAlias

import jax

from jaxreg.losses.base import Loss
from jaxreg.losses.least_squares import Squared
from jaxreg.losses.logistic import Logistic
from jaxreg.losses.multinomial import Multinomial
from jaxreg.losses.poisson import Poisson
from jaxreg.losses.robust import huber
from jaxreg.losses.survival import cox
from jaxreg.losses.user import custom
from jaxreg.storage import publish as _publish

LossLike: TypeAlias = str | Loss | Callable[[jax.Array, jax.Array], jax.Array]

_BY_NAME: dict[str, Loss] = {
    loss.name: loss for loss in (Squared(), huber(), Logistic(), Multinomial(), Poisson(), cox())
}
_OTHER_NAMES = {
    **dict.fromkeys(("gaussian", "mgaussian", "normal", "mse", "squared_error"), "squared"),
    **dict.fromkeys(("binomial", "bernoulli", "logit", "log_loss"), "logistic"),
    **{name: name for name in _BY_NAME},
    "softmax": "multinomial",
}


def resolve(loss: LossLike) -> Loss:
    """Turn the ``loss=`` argument into a loss object."""
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, str) and loss in _BY_NAME:
        return _BY_NAME[loss]
    if Loss in getattr(loss, "__mro__", ()):
        raise TypeError(f"loss must be an object, not the class {loss}: call it with its numbers")
    if callable(loss):
        return custom(loss)
    ours = _OTHER_NAMES.get(str(loss).lower())
    hint = f". Here that loss is called {ours!r}" if ours else ""
    raise ValueError(f"loss must be one of {list(_BY_NAME)} or a loss object, not {loss!r}{hint}")


__all__ = ["Loss", "cox", "custom", "huber"]
_publish(globals())
