"""Which penalty acts on which part of a pytree."""

from collections.abc import Callable
from typing import Any

import jax

from jaxreg.backend import Array
from jaxreg.penalties.base import Penalty
from jaxreg.penalties.trees import arrays_of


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


def penalized_arrays(penalties: Any, tree: Any) -> list[tuple[Penalty, Array]]:
    return [
        (penalty, array)
        for penalty, subtree in parts(penalties, tree)
        if penalty is not None
        for array in arrays_of(penalty, subtree)[0]
    ]


def map_parts(change: Callable[..., Array], penalties: Any, tree: Any, *others: Any) -> Any:
    """Replace each array of `tree` by ``change(penalty or None, array, *other arrays)``."""

    def changed(*pairs: tuple[Penalty | None, Any]) -> Any:
        penalty, subtrees = pairs[0][0], [subtree for _, subtree in pairs]
        if penalty is None or not jax.tree.leaves(subtrees[0]):  # `optax.masked` may leave none
            return jax.tree.map(lambda *arrays: change(None, *arrays), *subtrees)
        arrays, rebuild = zip(*(arrays_of(penalty, each) for each in subtrees), strict=True)
        return rebuild[0]([change(penalty, *each) for each in zip(*arrays, strict=True)])

    results = map(changed, *(parts(penalties, each) for each in (tree, *others)))
    return jax.tree.unflatten(jax.tree.structure(penalties, is_leaf=_is_entry), results)
