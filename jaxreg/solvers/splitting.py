"""Douglas-Rachford splitting (Lions and Mercier, 1979) for a quadratic f plus a penalty g.

With a diagonal metric R and proxes in that metric, each step is

    x = prox_g(z),        z <- z + 2 a (prox_f(2 x - z) - x),

where prox_f is a product with the inverse of H + R. One inverse serves many lambdas and any
penalty, and takes the correlations between columns out of the iteration. A sum without an exact
prox gets one copy of the coefficients for each piece, stacked on the axis of outputs. It runs in
NumPy or JAX.
"""

from collections.abc import Callable, Sequence

from jaxreg.backend import Array, namespace
from jaxreg.penalties import Penalty

Map = Callable[[Array], Array]


def relaxation(penalty: Penalty) -> float:
    """2 a. Concavity makes the prox's reflection expand, which more averaging must make up for."""
    return 1.8 if penalty.structure.convex else 1.0


class Splitting:
    """`resolve` multiplies by ``stride (H + R)^-1 R``, where `stride` is 2 a."""

    def __init__(
        self, resolve: Map, proximals: Sequence[Map], metric: Array, stride: float
    ) -> None:
        """`proximals` has each piece's prox, whose step is their number over `metric`."""
        self._resolve, self._proximals, self.metric, self._stride = (
            resolve,
            proximals,
            metric,
            stride,
        )
        self.n_pieces = len(proximals)

    def iteration(self, base: Array, neg_grad: Array) -> Callable[[Array, Array], Array]:
        """The step from z and its x, for the f that has this negative gradient at `base`.

        Near the solution, the inverse then acts on a small vector, and its rounding hardly counts.
        """
        centre, constant = base - neg_grad / self.metric, self.spread(self._stride * base)

        def advance(state: Array, points: Array) -> Array:
            reflected = points * 2
            reflected -= state
            merged = self.merge(reflected)
            merged -= centre
            following = points * -self._stride
            following += constant
            following += self.spread(self._resolve(merged))
            following += state
            return following

        return advance

    def proximal(self, state: Array) -> Array:
        if self.n_pieces == 1:
            return self._proximals[0](state)
        copies = self.by_piece(state)
        points = [proximal(copies[:, :, k]) for k, proximal in enumerate(self._proximals)]
        return namespace(state).concatenate(points, axis=2)

    def by_piece(self, stacked: Array) -> Array:
        return stacked.reshape(*stacked.shape[:2], self.n_pieces, -1, stacked.shape[-1])

    def spread(self, coef: Array) -> Array:
        return coef if self.n_pieces == 1 else namespace(coef).tile(coef, (self.n_pieces, 1))

    def merge(self, stacked: Array) -> Array:
        return stacked if self.n_pieces == 1 else self.by_piece(stacked).mean(axis=2)
