"""Which penalty acts on which part of a pytree."""

from collections.abc import Callable
from typing import Any

import jax
from jax.flatten_util import ravel_pytree

from jaxreg.backend import Array
from jaxreg.penalties import Penalty


def _is_entry(node: Any) -> bool:
    return node is None or isinstance(node, Penalty)


def penalties_in(penalties: Any) -> list[Penalty]:
    entries = jax.tree.leaves(penalties, is_leaf=_is_entry)
    if strays := [entry for entry in entries if not _is_entry(entry)]:
        raise TypeError(
            "penalty must be a penalty such as jaxreg.lasso(0.1), or a pytree of penalties and "
            f"None, but holds {strays[0]!r}"
        )
    return [entry for entry in entries if entry is not None]


def parts(penalties: Any, tree: Any) -> list[tuple[Penalty | None, Any]]:
    """Each entry of `penalties`, with the subtree that it acts on."""
    structure: Any
    entries, structure = jax.tree.flatten(penalties, is_leaf=_is_entry)
    try:
        return list(zip(entries, structure.flatten_up_to(tree), strict=True))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"penalty must have the parameters' structure, with None for no penalty: {error}"
        ) from None


def as_array(subtree: Any) -> tuple[Array, Callable[[Array], Any]]:
    """One array keeps its shape, with features first. Several become one vector."""
    return (subtree, lambda array: array) if hasattr(subtree, "shape") else ravel_pytree(subtree)


def map_parts(change: Callable[..., Array], penalties: Any, tree: Any, *others: Any) -> Any:
    """Replace each part of `tree` by ``change(penalty or None, array, *other arrays)``."""

    def changed(*pairs: tuple[Penalty | None, Any]) -> Any:
        (penalty, subtree), *rest = pairs
        array, restore = as_array(subtree)
        return restore(change(penalty, array, *(as_array(other)[0] for _, other in rest)))

    results = map(changed, *(parts(penalties, each) for each in (tree, *others)))
    return jax.tree.unflatten(jax.tree.structure(penalties, is_leaf=_is_entry), results)
