"""Penalties: functions of the coefficients that never see data."""

from jaxreg.penalties.base import Family, Penalty
from jaxreg.penalties.bounds import box, nonnegative
from jaxreg.penalties.folded_concave import mcp, scad
from jaxreg.penalties.group import group_lasso
from jaxreg.penalties.l1 import lasso
from jaxreg.penalties.l2 import ridge
from jaxreg.penalties.mixtures import elastic_net, sparse_group_lasso
from jaxreg.penalties.sorted_l1 import benjamini_hochberg, slope

__all__ = [
    "Family",
    "Penalty",
    "benjamini_hochberg",
    "box",
    "elastic_net",
    "group_lasso",
    "lasso",
    "mcp",
    "nonnegative",
    "ridge",
    "scad",
    "slope",
    "sparse_group_lasso",
]
