"""Penalties that are sums of others."""

from typing import Any, ClassVar

from jaxreg.backend import ratio
from jaxreg.penalties.base import Penalty
from jaxreg.penalties.group import GroupNorm, group_lasso
from jaxreg.penalties.l1 import lasso
from jaxreg.penalties.l2 import ridge
from jaxreg.penalties.parameters import number
from jaxreg.penalties.printing import is_known, unless_default, written
from jaxreg.penalties.sum import Sum
from jaxreg.penalties.variation import total_variation
from jaxreg.typing import Groups, PerFeature, Scalar


class _Mixture(Sum):
    """A lasso and one other term, which share a strength."""

    name: ClassVar[str]

    def __repr__(self) -> str:
        first: Any = self.summands[0]
        second: Any = self.summands[1]
        if not (is_known(first.strength) and is_known(second.strength)):
            return super().__repr__()
        lam = first.strength + second.strength
        share = unless_default(ratio(first.strength, lam, otherwise=0.5), 0.5)
        groups = second.keywords()["groups"] if isinstance(second, GroupNorm) else None
        return written(self.name, lam, groups=groups, l1_ratio=share, weights=first.weights)


class ElasticNet(_Mixture):
    name = "elastic_net"


class SparseGroupLasso(_Mixture):
    name = "sparse_group_lasso"


class FusedLasso(_Mixture):
    name = "fused_lasso"


def elastic_net(lam: Scalar, l1_ratio: Scalar = 0.5, weights: PerFeature | None = None) -> Penalty:
    """``lasso(lam * l1_ratio) + ridge(lam * (1 - l1_ratio))`` (Zou and Hastie, 2005).

    Args:
        lam: the strength, at least 0.
        l1_ratio: the lasso's share of it, from 0 to 1.
        weights: as in `lasso`, for both terms.

    Returns:
        The penalty.

    Examples:
        >>> jaxreg.elastic_net(2.0).prox([3.0, -1.5, 0.25]).round(3).tolist()
        [1.0, -0.25, 0.0]
    """
    lam, l1_ratio = number(lam, "lam"), number(l1_ratio, "l1_ratio", high=1.0)
    return ElasticNet((lasso(lam * l1_ratio, weights), ridge(lam * (1 - l1_ratio), weights)))


def sparse_group_lasso(
    lam: Scalar, groups: Groups | None = None, l1_ratio: Scalar = 0.5
) -> Penalty:
    """``lasso(lam * l1_ratio) + group_lasso(lam * (1 - l1_ratio), groups)`` (Simon et al., 2013).

    Args:
        lam: the strength, at least 0.
        groups: as in `group_lasso`.
        l1_ratio: the lasso's share of it, from 0 to 1.

    Returns:
        The penalty.

    Examples:
        >>> jaxreg.sparse_group_lasso(2.0, [0, 1, 1]).prox([3.0, 4.0, 5.0]).round(3).tolist()
        [1.0, 2.151, 2.869]
    """
    lam, l1_ratio = number(lam, "lam"), number(l1_ratio, "l1_ratio", high=1.0)
    return SparseGroupLasso((lasso(lam * l1_ratio), group_lasso(lam * (1 - l1_ratio), groups)))


def fused_lasso(lam: Scalar, l1_ratio: Scalar = 0.5) -> Penalty:
    """``lasso(lam * l1_ratio) + total_variation(lam * (1 - l1_ratio))`` (Tibshirani et al., 2005).

    Args:
        lam: the strength, at least 0.
        l1_ratio: the lasso's share of it, from 0 to 1.

    Returns:
        The penalty.

    Examples:
        >>> jaxreg.fused_lasso(1.0).prox([3.0, 3.0, 0.0]).round(3).tolist()
        [2.25, 2.25, 0.0]
    """
    lam, l1_ratio = number(lam, "lam"), number(l1_ratio, "l1_ratio", high=1.0)
    return FusedLasso((lasso(lam * l1_ratio), total_variation(lam * (1 - l1_ratio))))
