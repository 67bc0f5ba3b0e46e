"""Losses: functions of the linear predictor that never see the design."""

from jaxreg.losses.base import Loss
from jaxreg.losses.least_squares import Squared

_BY_NAME: dict[str, Loss] = {loss.name: loss for loss in (Squared(),)}


def resolve(loss: str | Loss) -> Loss:
    """Turn the ``loss=`` argument into a loss object."""
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, str) and loss in _BY_NAME:
        return _BY_NAME[loss]
    raise ValueError(f"loss must be one of {list(_BY_NAME)} or a loss object, not {loss!r}")


__all__ = ["Loss", "resolve"]
