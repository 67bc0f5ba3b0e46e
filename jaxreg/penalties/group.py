"""The group lasso, ``lam * sum_g w_g ||b_g||``. A group holds all outputs of its features."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from jaxreg.backend import Array, lane_sum, namespace, ratio, root, static
from jaxreg.penalties import partition
from jaxreg.penalties.base import Norm, Penalty, ProximalMap, over_threshold
from jaxreg.penalties.envelope import Envelope
from jaxreg.penalties.parameters import (
    check_length,
    is_by_name,
    number,
    per_feature_values,
    weighted,
    weighted_cost,
)
from jaxreg.penalties.partition import Grouping, Partition
from jaxreg.penalties.printing import unless_default, written
from jaxreg.penalties.structure import ENTRYWISE, Structure
from jaxreg.typing import ArrayLike, Groups, Scalar


class GroupNorm(Norm):
    strength: Array
    weights: Array  # one per group
    groups: Any = static()  # a Partition; before `bind`, also None or (column, label) pairs
    fold_labels: Array = None  # after `take`: each fold's own labels, which index `weights`

    kind = "group"

    @property
    def structure(self) -> Structure:
        return ENTRYWISE._replace(
            coupling="group", selects=True, has_envelope=True, needs_shape=self.groups is None
        )

    @functools.cached_property
    def _grouping(self) -> Grouping:
        if self.fold_labels is None:
            return Grouping(self.groups.labels, len(self.groups.sizes), self.groups.width)
        return Grouping(self.fold_labels, self.weights.shape[-1])

    def _norms(self, values: Array) -> Array:
        return root(self._grouping.total(values * values))

    def value(self, coef: Array) -> Array:
        return lane_sum(weighted_cost(self.strength, self.weights, self._norms(coef)))

    def proximal_map(self, step: Array) -> ProximalMap:
        grouping = self._grouping
        threshold = weighted(self.strength, self.weights, grouping.mean(step))
        xp = namespace(threshold)
        limit, free = threshold * threshold, threshold == 0
        threshold = xp.where(xp.isinf(threshold), 0, threshold)

        def proximal(v: Array) -> Array:
            squares = grouping.total(v * v)
            held = squares <= limit
            # Adding `held` keeps zero groups, and their derivatives, away from 0 / 0.
            shrink = 1 - threshold / namespace(squares, held).sqrt(squares + held)
            return v * grouping.spread(shrink * (free | ~held))

        return proximal

    def kkt_ratio(self, neg_grad: Array, step: Array) -> Array:
        by_group = over_threshold(self._norms(neg_grad), weighted(self.strength, self.weights))
        return self._on_entries(by_group, neg_grad)

    def unpenalized(self) -> Array:
        free = weighted(self.strength, self.weights) == 0
        return self._grouping.spread(free)

    def curvature(self, coef: Array) -> Array:
        rates = ratio(weighted(self.strength, self.weights), self._norms(coef))
        return self._grouping.spread(namespace(rates).nan_to_num(rates, posinf=0.0))

    def envelope(self, v: Array, step: Array) -> Envelope:
        """Its gradient is ``v / step``, projected on a ball for each group."""
        grouping, push = self._grouping, v / step
        radii, norms = weighted(self.strength, self.weights), self._norms(push)
        outside = (norms > radii) | (radii == 0)
        share = namespace(v).where(outside, ratio(radii, norms), 1)
        kept, radial = grouping.spread(share), push * grouping.spread(ratio(outside * 1.0, norms))

        def hessian(u: Array) -> Array:
            return kept / step * (u - radial * grouping.spread(grouping.total(radial * u)))

        return Envelope(v * (1 - kept), kept * push, hessian)

    def blocks(self, n_features: int) -> np.ndarray:
        if self.fold_labels is None:
            return self.groups.labels
        return self.fold_labels.reshape(n_features)  # which only one fold's penalty has

    def block_mean(self, values: Array) -> Array:
        if values.shape[-1] == 1:
            return super().block_mean(values)
        return self._on_entries(self._grouping.mean(values), values)

    def _on_entries(self, by_group: Array, like: Array) -> Array:
        spread = self._grouping.spread(by_group)
        if like.shape[-2] == 1:
            return spread
        return namespace(spread).repeat(spread, like.shape[-2], axis=-2)

    def take(self, index: np.ndarray) -> Self:
        labels = self.groups.labels[index[:, 0, 0]]
        folds = np.arange(len(labels))[:, None]
        present = np.zeros((len(labels), len(self.groups.sizes)), bool)
        present[folds, labels] = True
        local = present.cumsum(axis=1)[folds, labels] - 1
        kept = np.zeros((len(labels), local.max() + 1), int)  # folds with fewer get empty groups
        kept[folds, local] = labels
        weights = np.take_along_axis(self.weights, kept[:, None, None], axis=-1)
        return self.replace(weights=weights, fold_labels=local[:, None, None])

    def bind(self, n_features: int, names: Sequence[str] | None) -> Self:
        groups = self.groups
        if isinstance(groups, Partition):
            check_length(len(groups.labels), n_features, "groups")
            return self
        if groups is not None:
            groups = partition.from_names(groups, None if names is None else tuple(names))
        elif isinstance(self.weights, dict) and names is not None:
            groups = Partition(np.arange(n_features), list(names))
        else:
            groups = partition.singletons(n_features)
        return self.replace(groups=groups, weights=_per_group(self.weights, groups))

    def keywords(self) -> dict[str, Any]:
        """The `groups` and `weights` that make this penalty."""
        if isinstance(self.groups, Partition):
            labels = [self.groups.names[i] for i in self.groups.labels]
            whole = self.fold_labels is None
            weights = unless_default(self.weights, self.groups.default_weights) if whole else None
            return {"groups": labels, "weights": weights}
        return {"groups": self.groups and dict(self.groups), "weights": self.weights}

    def __repr__(self) -> str:
        return written("group_lasso", self.strength, **self.keywords())


def _per_group(weights: Any, groups: Partition) -> Array:
    if weights is None:
        return groups.default_weights
    if isinstance(weights, dict):
        if unknown := [label for label in weights if label not in groups.names]:
            raise ValueError(f"weights name groups that do not exist: {unknown}")
        listed = list(map(weights.get, groups.names, groups.default_weights))
        return namespace(*listed).asarray(listed)
    if weights.shape not in ((), groups.sizes.shape):
        raise ValueError(
            f"weights must have one entry for each of the {len(groups.sizes)} groups, "
            f"but has shape {weights.shape}"
        )
    return weights if weights.ndim else weights * np.ones(len(groups.sizes))


def _named_pairs(groups: Any) -> tuple[tuple[str, Any], ...]:
    """(column, label) pairs, from labels by column or from lists of columns by label."""
    if not all(np.ndim(value) for _, value in groups.items()):
        return tuple(groups.items())
    pairs = tuple((column, label) for label, columns in groups.items() for column in columns)
    if not all(isinstance(column, str) for column, _ in pairs):
        raise TypeError("groups given as a mapping must list columns by name")
    if len(dict(pairs)) < len(pairs):
        raise ValueError("groups overlap; write overlapping groups as a sum of group_lasso terms")
    return pairs


def group_lasso(
    lam: Scalar,
    groups: Groups | None = None,
    weights: ArrayLike | Mapping[Any, Scalar] | None = None,
) -> Penalty:
    """``lam * sum(w_g * norm(coef_g))``, which keeps or drops whole groups (Yuan and Lin, 2006).

    Args:
        lam: the strength, at least 0.
        groups: one label per column (numbers or strings, in any order), a mapping from column
            names to labels, or one from labels to lists of column names. A column that a mapping
            leaves out is a group by itself. A group holds all responses or classes of its
            columns, so the default, one group per column, selects rows of a coefficient matrix.
        weights: one per group in the order of the sorted labels, or a mapping from labels. By
            default the square root of the group's number of columns. A weight of 0 leaves its
            group unpenalized, and ``inf`` excludes it.

    Returns:
        The penalty.

    Examples:
        >>> jaxreg.group_lasso(1.0, ["a", "a", "b"], [1, 1]).prox([3.0, 4.0, 0.5]).round(3).tolist()
        [2.4, 3.2, 0.0]
    """
    return _group_norm(number(lam, "lam"), groups, weights)


def _group_norm(lam: Array, groups: Any, weights: Any) -> GroupNorm:
    if isinstance(weights, Mapping) or is_by_name(weights):
        weights = {label: per_feature_values(value, "weights") for label, value in weights.items()}
    else:
        weights = per_feature_values(weights, "weights")
    if groups is None:
        return GroupNorm(lam, weights, None)
    if isinstance(groups, Mapping) or is_by_name(groups):
        return GroupNorm(lam, weights, _named_pairs(groups))
    groups = partition.from_labels(groups)
    return GroupNorm(lam, _per_group(weights, groups), groups)
