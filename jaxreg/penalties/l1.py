"""The lasso penalty, ``lam * sum_j w_j |b_j|``."""

from jaxreg.backend import Array, clip, lane_sum
from jaxreg.penalties.base import Norm, Penalty, ProximalMap, over_threshold, per_feature
from jaxreg.penalties.parameters import number, per_feature_values, weighted, weighted_cost
from jaxreg.penalties.printing import written
from jaxreg.penalties.structure import ENTRYWISE, Coordinatewise
from jaxreg.typing import PerFeature, Scalar


class L1(Norm):
    strength: Array
    weights: Array = per_feature(default=1.0)

    kind = "l1"
    structure = ENTRYWISE._replace(selects=True, has_envelope=True)

    def value(self, coef: Array) -> Array:
        return lane_sum(weighted_cost(self.strength, self.weights, abs(coef)))

    def proximal_map(self, step: Array) -> ProximalMap:
        upper = weighted(self.strength, self.weights, step)
        lower = -upper
        return lambda v: v - clip(v, lower, upper)

    def kkt_ratio(self, neg_grad: Array, step: Array) -> Array:
        return over_threshold(abs(neg_grad), weighted(self.strength, self.weights))

    def unpenalized(self) -> Array:
        return weighted(self.strength, self.weights) == 0

    def coordinatewise(self) -> Coordinatewise:
        return Coordinatewise(l1=weighted(self.strength, self.weights))

    def __repr__(self) -> str:
        return written("lasso", self.strength, weights=self.weights)


def lasso(lam: Scalar, weights: PerFeature | None = None) -> Penalty:
    """The lasso penalty ``lam * sum(weights * abs(coef))`` (Tibshirani, 1996).

    Args:
        lam: the strength, at least 0.
        weights: one per feature, or by column name (1 for the rest). A weight of 0 leaves its
            feature unpenalized, and ``inf`` excludes it.

    Returns:
        The penalty.

    Examples:
        >>> jaxreg.lasso(0.5).prox([3.0, -1.5, 0.25]).round(3).tolist()
        [2.5, -1.0, 0.0]
    """
    return L1(number(lam, "lam"), per_feature_values(weights, "weights"))
