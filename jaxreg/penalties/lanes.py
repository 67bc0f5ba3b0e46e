"""One penalty object for many lanes: every leaf gets the axes (folds, lambdas, ., .)."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxreg.backend import Array, T, namespace
from jaxreg.penalties.base import Penalty, all_of
from jaxreg.penalties.l1 import L1
from jaxreg.penalties.l2 import L2
from jaxreg.penalties.sum import coordinatewise_part
from jaxreg.tracing import is_concrete, is_traced


def single_lane(penalty: Penalty) -> Penalty:
    return jax.tree.map(lambda leaf: _padded(namespace(leaf).asarray(leaf)[None]), penalty)


def stack(family: Callable[[Any], Penalty], lams: Array) -> Penalty:
    """Evaluate `family` on a grid. A leaf that does not vary keeps a lambda axis of length 1."""
    if is_traced(lams) or not is_concrete(family(lams[0])):
        return _stack_traced(family, lams)
    flat = [jax.tree.flatten(family(lam)) for lam in lams.tolist()]
    structure: Any = flat[0][1]
    check_same_kind([other for _, other in flat])
    versions = zip(*(leaves for leaves, _ in flat), strict=True)
    return jax.tree.unflatten(structure, [_padded(_stacked(leaf)) for leaf in versions])


def check_same_kind(structures: list[Any]) -> None:
    if any(other != structures[0] for other in structures):
        raise ValueError("family must return the same kind of penalty for every lam")


def _stacked(versions: tuple[Array, ...]) -> np.ndarray:
    first = versions[0]
    same = operator.eq if isinstance(first, float) else np.array_equal
    fixed = all(other is first or same(other, first) for other in versions)
    return np.array(versions[:1] if fixed else versions, np.float64)


def _stack_traced(family: Callable[[Any], Penalty], lams: Array) -> Penalty:
    # Concrete leaves bypass vmap, which would turn them into one traced copy per lambda.
    found: dict[str, Any] = {}

    def traced_leaves(lam: Array) -> list[Array]:
        leaves, found["structure"] = jax.tree.flatten(family(lam))
        found["fixed"] = [None if is_traced(leaf) else np.asarray(leaf)[None] for leaf in leaves]
        return [leaf for leaf in leaves if is_traced(leaf)]

    traced = iter(jax.vmap(traced_leaves)(lams))
    leaves = [next(traced) if fixed is None else fixed for fixed in found["fixed"]]
    return found["structure"].unflatten([_padded(leaf) for leaf in leaves])


def _padded(leaf: Array) -> Array:
    return leaf.reshape(1, leaf.shape[0], *(1,) * (3 - leaf.ndim), *leaf.shape[1:])


def known_part(penalty: Penalty) -> Penalty:
    """The penalty with ones in place of its traced numbers."""
    return jax.tree.map(lambda x: np.ones(x.shape) if is_traced(x) else np.asarray(x), penalty)


def holds_all_at_zero(penalty: Penalty) -> bool:
    """Whether every coefficient is known to go to zero as the penalty grows."""
    traced_weights = any(
        is_traced(leaf) and leaf.shape[-1] > 1 for leaf in jax.tree.leaves(penalty)
    )
    if traced_weights or not all(term.structure.screens for term in penalty.terms):
        return False
    known = known_part(penalty)
    free = [term.unpenalized() for term in known.terms if term.kind != "box"]
    return not (np.any(all_of(free)) or coordinatewise_part(known).excludes_zero().any())


def is_plain_net(penalty: Any) -> bool:
    """Whether it is an unweighted elastic net, which holds nothing to check against the data."""
    return isinstance(penalty, Penalty) and all(
        isinstance(term, L1 | L2) and term.weights is None for term in penalty.terms
    )


def select(tree: T, folds: Any = slice(None), lams: Any = slice(None)) -> T:
    """Pick folds and lambdas of a penalty or of arrays, each by a slice or an index array."""

    def pick(leaf: Array) -> Array:
        leaf = leaf if leaf.shape[0] == 1 else leaf[folds]
        return leaf if leaf.shape[1] == 1 else leaf[:, lams]

    return jax.tree.map(pick, tree)
