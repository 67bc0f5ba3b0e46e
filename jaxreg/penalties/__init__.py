"""Penalties: functions of the coefficients that never see data."""

from jaxreg.penalties.adaptive import adaptive_lasso
from jaxreg.penalties.ball import constrained
from jaxreg.penalties.base import Family, Penalty
from jaxreg.penalties.bounds import box, nonnegative
from jaxreg.penalties.custom import custom_penalty
from jaxreg.penalties.folded_concave import mcp, scad
from jaxreg.penalties.group import group_lasso
from jaxreg.penalties.l1 import lasso
from jaxreg.penalties.l2 import ridge
from jaxreg.penalties.mixtures import elastic_net, fused_lasso, sparse_group_lasso
from jaxreg.penalties.power import lq
from jaxreg.penalties.sorted_l1 import benjamini_hochberg, slope
from jaxreg.penalties.spectral import nuclear
from jaxreg.penalties.structure import Structure
from jaxreg.penalties.tikhonov import quadratic
from jaxreg.penalties.variation import total_variation

__all__ = [
    "Family",
    "Penalty",
    "Structure",
    "adaptive_lasso",
    "benjamini_hochberg",
    "box",
    "constrained",
    "custom_penalty",
    "elastic_net",
    "fused_lasso",
    "group_lasso",
    "lasso",
    "lq",
    "mcp",
    "nonnegative",
    "nuclear",
    "quadratic",
    "ridge",
    "scad",
    "slope",
    "sparse_group_lasso",
    "total_variation",
]
