"""One penalty object for many lanes: every leaf gets the axes (folds, lambdas, ., .)."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxreg.backend import Array, is_traced, namespace
from jaxreg.penalties.base import Penalty


def single_lane(penalty: Penalty) -> Penalty:
    return jax.tree.map(lambda leaf: _padded(namespace(leaf).asarray(leaf)[None]), penalty)


def stack(family: Callable[[Any], Penalty], lams: Array) -> Penalty:
    """Evaluate `family` on a grid. A leaf that does not vary keeps a lambda axis of length 1."""
    if is_traced(lams) or any(map(is_traced, jax.tree.leaves(family(lams[0])))):
        return _stack_traced(family, lams)
    flat = [jax.tree.flatten(family(lam)) for lam in lams.tolist()]
    structure: Any = flat[0][1]
    if any(other != structure for _, other in flat):
        raise ValueError("family must return the same kind of penalty for every lam")
    stacked = [np.array(leaf, np.float64) for leaf in zip(*(f[0] for f in flat), strict=True)]
    return jax.tree.unflatten(
        structure, [_padded(s[:1] if (s == s[0]).all() else s) for s in stacked]
    )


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
    if traced_weights or not all(term.screens for term in penalty.terms):
        return False
    known = known_part(penalty)
    width = max((leaf.shape[-1] for leaf in jax.tree.leaves(known)), default=1)
    bounds = [term for term in known.terms if term.kind == "box"]
    moved = any(term.proximal_map(1.0)(np.zeros((1, 1, 1, width))).any() for term in bounds)
    return not (moved or np.any(known.unpenalized()))


def select(penalty: Penalty, folds: Any = slice(None), lams: Any = slice(None)) -> Penalty:
    """Pick folds and lambdas, each by a slice or an index array."""

    def pick(leaf: Array) -> Array:
        leaf = leaf if leaf.shape[0] == 1 else leaf[folds]
        return leaf if leaf.shape[1] == 1 else leaf[:, lams]

    return jax.tree.map(pick, penalty)
