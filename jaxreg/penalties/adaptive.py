"""The adaptive lasso, ``lam * sum_j |b_j| / |pilot_j|^gamma``, where the pilot is a first fit."""

from collections.abc import Sequence
from typing import Any, Self

import jax

from jaxreg.backend import Array, namespace
from jaxreg.penalties.base import Penalty, ProximalMap
from jaxreg.penalties.l1 import L1
from jaxreg.penalties.parameters import number
from jaxreg.penalties.printing import unless_default, written
from jaxreg.penalties.structure import ENTRYWISE
from jaxreg.typing import Scalar


class Adaptive(Penalty):
    """A lasso that waits for its weights. A fit replaces it, fold by fold, before solving."""

    strength: Array
    gamma: Array
    pilot: Penalty | None

    structure = ENTRYWISE._replace(of_magnitudes=False)

    def value(self, coef: Array) -> Array:
        raise _needs_data()

    def proximal_map(self, step: Array) -> ProximalMap:
        raise _needs_data()

    def grid_depth(self) -> Array:
        return 1 + self.gamma / 2  # weak features have large weights, and enter late

    def bind(self, n_features: int, names: Sequence[str] | None) -> Self:
        if self.pilot is None:
            return self
        return self.replace(pilot=self.pilot.bind(n_features, names))

    def rescale(self, scale: Array) -> Self:
        return self if self.pilot is None else self.replace(pilot=self.pilot.rescale(scale))

    def given(self, pilot_coef: Array) -> Penalty:
        """The weighted lasso. A feature that the pilot drops is excluded, unless gamma is 0."""
        xp = namespace(pilot_coef, self.gamma)
        dropped = pilot_coef == 0
        weights = xp.where(dropped, 1, abs(pilot_coef)) ** -self.gamma
        return L1(self.strength, xp.where(dropped & (self.gamma > 0), xp.inf, weights))

    def __repr__(self) -> str:
        gamma = unless_default(self.gamma, 1.0)
        return written("adaptive_lasso", self.strength, gamma=gamma, pilot=self.pilot)


def _is_adaptive(node: Any) -> bool:
    return isinstance(node, Adaptive)


def pilots_of(penalty: Penalty) -> list[Penalty | None]:
    """For each adaptive term, the penalty of its first fit; None asks for the default."""
    nodes = jax.tree.leaves(penalty, is_leaf=_is_adaptive)
    return [node.pilot for node in nodes if _is_adaptive(node)]


def with_weights(penalty: Penalty, pilot_coefs: list[Array]) -> Penalty:
    """Replace each adaptive term by the lasso that its entry of `pilot_coefs` weights."""
    if not pilot_coefs:
        return penalty
    supply = iter(pilot_coefs)
    return jax.tree.map(
        lambda node: node.given(next(supply)) if _is_adaptive(node) else node,
        penalty,
        is_leaf=_is_adaptive,
    )


def _needs_data() -> TypeError:
    return TypeError(
        "adaptive_lasso takes its weights from a fit to X and y, so it has no value or prox "
        "by itself; use lasso(lam, weights) with weights of your own"
    )


def adaptive_lasso(lam: Scalar, gamma: Scalar = 1.0, pilot: Penalty | None = None) -> Penalty:
    """The lasso with weights ``1 / abs(pilot_coef)**gamma`` from a first fit (Zou, 2006).

    In cross-validation the first fit is repeated inside each fold, so held-out rows never shape
    the weights.

    Args:
        lam: the strength, at least 0.
        gamma: the power in the weights.
        pilot: the penalty of the first fit; ``ridge(0.0)`` makes it unpenalized. The default is a
            ridge of relative strength features / rows on each column's own scale: close to least
            squares for tall data, and defined for wide data too.

    Returns:
        The penalty, which has a value and a prox only inside a fit.

    Examples:
        >>> penalty = jaxreg.adaptive_lasso(1.0, pilot=jaxreg.ridge(0.0))
        >>> jaxreg.fit([[1.0], [-1.0]], [4.0, -4.0], penalty).coef.round(3).tolist()
        [3.75]
    """
    if pilot is not None and not isinstance(pilot, Penalty):
        raise TypeError(f"pilot must be a penalty such as jaxreg.ridge(0.1), not {pilot!r}")
    return Adaptive(number(lam, "lam"), number(gamma, "gamma"), pilot)
