"""Penalties: functions of the coefficients that never see data."""

from jaxreg.penalties.base import Family, Penalty
from jaxreg.penalties.l1 import lasso
from jaxreg.penalties.l2 import ridge
from jaxreg.penalties.mixtures import elastic_net

__all__ = ["Family", "Penalty", "elastic_net", "lasso", "ridge"]
