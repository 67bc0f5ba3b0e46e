"""Linear maps, and the change in a function of many parameters of which few move."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax

from jaxreg.backend import Array

LinearMap: TypeAlias = Callable[[Array], Array]


def change_in(function: Callable[[Any], Any], parameters: Any, tangents: list[Array | None]) -> Any:
    """The tangent of ``function(parameters)``, given one tangent (or None) for each leaf."""
    leaves, structure = jax.tree.flatten(parameters)
    moving = {i: tangent for i, tangent in enumerate(tangents) if tangent is not None}

    def of_moving(changed: dict[int, Array]) -> Any:
        return function(jax.tree.unflatten(structure, (dict(enumerate(leaves)) | changed).values()))

    values = {i: leaves[i] for i in moving}
    changes = {i: tangent.astype(leaves[i].dtype) for i, tangent in moving.items()}
    return jax.jvp(of_moving, (values,), (changes,))[1]
