"""SLOPE, ``lam * sum_j w_j |b|_(j)``, with the sizes sorted in decreasing order."""

import numbers
from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from jaxreg.backend import Array, lane_sum, namespace, stop_gradient
from jaxreg.penalties.base import Norm, Penalty, ProximalMap, over_threshold
from jaxreg.penalties.parameters import check_length, number, per_feature_values
from jaxreg.penalties.printing import written
from jaxreg.penalties.segments import run_ids, run_mean
from jaxreg.penalties.structure import ENTRYWISE
from jaxreg.tracing import is_traced
from jaxreg.tracing.modes import loop
from jaxreg.typing import ArrayLike, Scalar


class SortedL1(Norm):
    strength: Array
    weights: Array  # by rank, not by feature

    kind = "slope"
    structure = ENTRYWISE._replace(coupling="all", selects=True)

    def value(self, coef: Array) -> Array:
        sizes = namespace(coef).sort(abs(coef), axis=-1)[..., ::-1]
        return lane_sum(self.strength * self.weights * sizes)

    def proximal_map(self, step: Array) -> ProximalMap:
        thresholds = step * self.strength * self.weights

        def proximal(v: Array) -> Array:
            xp = namespace(v, thresholds)
            v = xp.broadcast_to(v, np.broadcast_shapes(v.shape, thresholds.shape))
            order = _by_decreasing_size(v)
            ranked = v.ravel()[order]
            signs = xp.copysign(1, stop_gradient(ranked))
            sizes = signs * ranked - thresholds
            sizes = run_mean(sizes, _decreasing_runs(stop_gradient(sizes)))
            return _unsorted(sizes * (signs * (sizes >= 0)), order)

        return proximal

    def kkt_ratio(self, neg_grad: Array, step: Array) -> Array:
        xp = namespace(neg_grad, self.strength, self.weights)
        limits = self.strength * xp.cumsum(self.weights, axis=-1)
        neg_grad = xp.broadcast_to(neg_grad, np.broadcast_shapes(neg_grad.shape, limits.shape))
        order = _by_decreasing_size(neg_grad)
        ratios = over_threshold(xp.cumsum(abs(neg_grad.ravel()[order]), axis=-1), limits)
        # The largest i entries give way together, so rank j feels every ratio from j on.
        if xp is np:
            return _unsorted(np.maximum.accumulate(ratios[..., ::-1], axis=-1)[..., ::-1], order)
        return _unsorted(jax.lax.cummax(ratios, ratios.ndim - 1, reverse=True), order)

    def unpenalized(self) -> Array:
        return self.strength * self.weights[..., :1] == 0

    def is_valid(self) -> Array:
        return super().is_valid() & (self.weights[..., 1:] <= self.weights[..., :-1]).all()

    def take(self, index: np.ndarray) -> Self:
        return self.replace(weights=self.weights[..., : index.shape[-1]])

    def bind(self, n_features: int, names: Sequence[str] | None) -> Self:
        check_length(self.weights.shape[-1], n_features, "weights")
        return self

    def __repr__(self) -> str:
        return written("slope", self.strength, weights=self.weights)


def _by_decreasing_size(values: Array) -> Array:
    """Positions in the flattened array that sort each row."""
    xp = namespace(values)
    row_starts = xp.arange(0, values.size, values.shape[-1]).reshape(*values.shape[:-1], 1)
    return xp.argsort(-abs(stop_gradient(values)), axis=-1) + row_starts


def _unsorted(ranked: Array, order: Array) -> Array:
    if namespace(ranked, order) is np:
        flat: Array = np.empty(ranked.size, ranked.dtype)
        flat[order] = ranked
    else:
        flat = jnp.zeros(ranked.size, ranked.dtype).at[order].set(ranked, unique_indices=True)
    return flat.reshape(ranked.shape)


def _decreasing_runs(values: Array) -> Array:
    """The runs on which each row's closest decreasing sequence is constant."""
    if namespace(values) is np:
        # Rows are stacked as a falling staircase, so that one call pools within each of them.
        rows = values.reshape(-1, values.shape[-1]).astype(float, copy=False)
        rows = rows / (abs(rows).max(axis=1, keepdims=True) + 1e-300)
        rows -= 3.0 * np.arange(len(rows))[:, None]
        edges = scipy.optimize.isotonic_regression(rows.ravel(), increasing=False).blocks
        return np.repeat(np.arange(len(edges) - 1), edges[1:] - edges[:-1])

    def pool(state: tuple[Array, Array]) -> tuple[Array, Array]:
        means = run_mean(values, run_ids(state[0]))
        rising = jnp.diff(means, axis=-1, append=means[..., -1:]) > 0
        return state[0] & ~rising, rising.any()

    start = (jnp.ones_like(values, bool), jnp.asarray(True))
    return run_ids(loop(lambda state: state[1], pool, start)[0])


def slope(lam: Scalar, weights: ArrayLike) -> Penalty:
    """SLOPE, ``lam * sum(weights * sort(abs(coef))[::-1])`` (Bogdan et al., 2015).

    Several responses are sorted separately.

    Args:
        lam: the strength, at least 0.
        weights: one per feature, never increasing: the largest coefficient takes the first.
            `benjamini_hochberg` gives the usual choice.

    Returns:
        The penalty.

    Examples:
        >>> jaxreg.slope(1.0, [2, 1, 0.5]).prox([3.0, -1.5, 0.75]).round(3).tolist()
        [1.0, -0.5, 0.25]
    """
    weights = per_feature_values(weights, "weights")
    if weights is None or isinstance(weights, dict) or weights.ndim != 1 or not weights.size:
        raise ValueError("slope's weights must be a sequence with one number for each rank")
    if not is_traced(weights):
        if (rises := weights[1:] > weights[:-1]).any():
            raise ValueError(
                f"slope's weights must not increase, but entry {rises.argmax() + 1} does"
            )
        if np.isinf(weights[0]):
            raise ValueError("slope's weights must be finite")
    return SortedL1(number(lam, "lam"), weights)


def benjamini_hochberg(n_features: int, fdr: float = 0.1) -> np.ndarray:
    """Weights for `slope`: the normal quantiles at ``1 - fdr * j / (2 * n_features)``.

    With orthogonal standardized columns and ``lam = sigma / sqrt(rows)``, they keep the expected
    share of false discoveries under `fdr`. With correlated columns they do not.

    Args:
        n_features: how many weights to give.
        fdr: the false discovery rate to aim for.

    Returns:
        The weights, largest first.

    Examples:
        >>> jaxreg.benjamini_hochberg(2).round(2).tolist()
        [1.96, 1.64]
    """
    if not isinstance(n_features, numbers.Integral) or n_features < 1:
        raise ValueError(f"n_features must be a positive whole number, not {n_features!r}")
    if not number(fdr, "fdr", high=1.0) > 0:
        raise ValueError("fdr must be positive")
    return -scipy.special.ndtri(fdr * np.arange(1, n_features + 1) / (2 * n_features))
