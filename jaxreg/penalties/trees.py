"""How one penalty sees a user's arrays, which have features first, and pytrees of them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxreg.backend import Array, as_floats, namespace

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
    apart = shaped and (len(leaves) == 1 or penalty.structure.needs_shape)
    if apart and all(_suits(penalty, (*np.shape(leaf), 1)[0]) for leaf in leaves):
        if len(leaves) > 1 and not penalty.structure.adds_over_leaves:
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


def value_of_array(penalty: "Penalty", coef: Any) -> Array:
    penalty, matrix, _ = _prepare(penalty, coef)
    return penalty.value(abs(matrix) if matrix.dtype.kind == "c" else matrix).reshape(())


def prox_of_array(penalty: "Penalty", v: Any, step: Array) -> Array:
    """The prox, for one step or for steps that are `shared` and shaped like `v`."""
    penalty, matrix, restore = _prepare(penalty, v, step)
    xp, real = namespace(matrix), _real(matrix)
    step = xp.asarray(step, dtype=real.dtype)
    if step.ndim:
        step = _as_matrix(step)[: None if penalty.structure.coupling == "entry" else 1]
    shrunk = penalty.proximal_map(step)(real)
    return restore(shrunk if real is matrix else matrix * (shrunk / real))


def shared(penalty: "Penalty", values: Array) -> Array:
    """`block_mean` for an array with features on its first axis."""
    penalty, matrix, restore = _prepare(penalty, values)
    return restore(penalty.block_mean(matrix))


def _prepare(
    penalty: "Penalty", coef: Any, *others: Array
) -> tuple["Penalty", Array, Callable[[Array], Any]]:
    leaves = jax.tree.leaves((coef, others, penalty))
    xp = namespace(*leaves) if penalty.structure.portable else jax.numpy
    array = xp.asarray(coef) * 1.0
    if array.dtype.kind == "c" and not penalty.structure.of_magnitudes:
        raise TypeError(f"{penalty} is defined for real numbers only, not {array.dtype}")
    matrix = _as_matrix(array)
    penalty = as_floats(penalty.bind(matrix.shape[-1], None), xp, array.real.dtype)
    return penalty, matrix, lambda result: result.T.reshape(array.shape)


def _as_matrix(array: Array) -> Array:
    return array.reshape(array.shape[0] if array.ndim else 1, -1).T


def _real(matrix: Array) -> Array:
    """Complex entries' sizes, kept off zero so that a prox's share of each is defined."""
    if matrix.dtype.kind != "c":
        return matrix
    xp = namespace(matrix)
    return abs(xp.where(matrix == 0, xp.finfo(matrix.dtype).tiny ** 0.45, matrix))
