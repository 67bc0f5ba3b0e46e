"""How one penalty sees a pytree of arrays."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxreg.backend import Array

if TYPE_CHECKING:
    from jaxreg.penalties.base import Penalty


def arrays_of(penalty: "Penalty", tree: Any) -> tuple[list[Array], Callable[[list[Array]], Any]]:
    """The arrays that the penalty acts on one by one, and the function that puts them back.

    A lone leaf keeps its shape, as does each leaf under a penalty that needs a shape. Otherwise
    the leaves are joined into one vector.
    """
    leaves, structure = jax.tree.flatten(tree)
    shaped = [np.shape(leaf) for leaf in leaves if np.ndim(leaf)]
    listed = isinstance(tree, list | tuple) and all(map(np.isscalar, leaves))
    if listed or jax.tree_util.treedef_is_leaf(structure):
        return [tree], lambda arrays: arrays[0]
    apart = shaped and (len(leaves) == 1 or penalty.needs_shape)
    if apart and all(_suits(penalty, (*np.shape(leaf), 1)[0]) for leaf in leaves):
        if len(leaves) > 1 and not penalty.adds_over_leaves:
            raise ValueError(
                f"{penalty} needs the shape of one array, but has {len(leaves)} to act on: "
                "give each leaf a penalty of its own"
            )
        return leaves, lambda arrays: jax.tree.unflatten(structure, arrays)
    flat, unravel = ravel_pytree(tree)
    return [flat], lambda arrays: unravel(arrays[0])


def _suits(penalty: "Penalty", n_features: int) -> bool:
    """False if its weights or groups were written for the joined vector."""
    try:
        penalty.bind(n_features, None)
    except ValueError:
        return False
    return True
