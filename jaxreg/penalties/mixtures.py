"""Penalties that are sums of others."""

from typing import Any

from jaxreg.penalties.base import Penalty
from jaxreg.penalties.group import group_lasso
from jaxreg.penalties.l1 import lasso
from jaxreg.penalties.l2 import ridge
from jaxreg.penalties.parameters import number
from jaxreg.penalties.variation import total_variation


def elastic_net(lam: Any, l1_ratio: Any = 0.5, weights: Any = None) -> Penalty:
    """``lasso(lam * l1_ratio, weights) + ridge(lam * (1 - l1_ratio), weights)``."""
    lam, l1_ratio = number(lam, "lam"), number(l1_ratio, "l1_ratio", high=1.0)
    return lasso(lam * l1_ratio, weights) + ridge(lam * (1 - l1_ratio), weights)


def sparse_group_lasso(lam: Any, groups: Any = None, l1_ratio: Any = 0.5) -> Penalty:
    """``lasso(lam * l1_ratio) + group_lasso(lam * (1 - l1_ratio), groups)``."""
    lam, l1_ratio = number(lam, "lam"), number(l1_ratio, "l1_ratio", high=1.0)
    return lasso(lam * l1_ratio) + group_lasso(lam * (1 - l1_ratio), groups)


def fused_lasso(lam: Any, l1_ratio: Any = 0.5) -> Penalty:
    """``lasso(lam * l1_ratio) + total_variation(lam * (1 - l1_ratio))``."""
    lam, l1_ratio = number(lam, "lam"), number(l1_ratio, "l1_ratio", high=1.0)
    return lasso(lam * l1_ratio) + total_variation(lam * (1 - l1_ratio))
