"""The ridge penalty, ``lam / 2 * sum_j w_j b_j^2``."""

from jaxreg.backend import Array, lane_sum, namespace, ratio
from jaxreg.penalties.base import Penalty, ProximalMap, per_feature
from jaxreg.penalties.parameters import number, per_feature_values, weighted, weighted_cost
from jaxreg.penalties.printing import written
from jaxreg.penalties.structure import ENTRYWISE, Coordinatewise
from jaxreg.typing import PerFeature, Scalar


class L2(Penalty):
    strength: Array
    weights: Array = per_feature(default=1.0)

    kind = "ridge"
    structure = ENTRYWISE._replace(has_envelope=True)

    def value(self, coef: Array) -> Array:
        return lane_sum(weighted_cost(self.strength, self.weights, coef * coef)) / 2

    def proximal_map(self, step: Array) -> ProximalMap:
        shrink = 1 / (1 + weighted(self.strength, self.weights, step))
        return lambda v: shrink * v

    def dual_points(self, neg_grad: Array) -> list[tuple[Array, Array]]:
        xp, rates = namespace(neg_grad), self.rates()
        conjugate = lane_sum(
            xp.where(neg_grad == 0, 0, ratio(neg_grad * neg_grad, 2 * rates, xp.inf))
        )
        return [(xp.ones_like(conjugate), conjugate)]

    def unpenalized(self) -> Array:
        return self.rates() == 0

    def curvature(self, coef: Array) -> Array:
        return namespace(coef).nan_to_num(self.rates(), posinf=0.0)

    def coordinatewise(self) -> Coordinatewise:
        return Coordinatewise(l2=self.rates())

    def rates(self) -> Array:
        return weighted(self.strength, self.weights)

    def __repr__(self) -> str:
        return written("ridge", self.strength, weights=self.weights)


def ridge(lam: Scalar, weights: PerFeature | None = None) -> Penalty:
    """The ridge penalty ``lam / 2 * sum(weights * coef**2)`` (Hoerl and Kennard, 1970).

    Args:
        lam: the strength, at least 0.
        weights: as in `lasso`.

    Returns:
        The penalty.

    Examples:
        >>> jaxreg.ridge(1.0).prox([3.0, -1.5, 0.25]).round(3).tolist()
        [1.5, -0.75, 0.125]
    """
    return L2(number(lam, "lam"), per_feature_values(weights, "weights"))
