"""The Jacobian of a prox as a matrix, from a few products (Curtis, Powell and Reid, 1974).

It is block diagonal. So one product, with a probe that holds one entry of each block, reveals one
column of every block. The entries that share a probe have one *colour*.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import numpy as np

from jaxreg.backend import Array, namespace
from jaxreg.penalties.base import Penalty
from jaxreg.tracing.modes import varying, varying_axes


class Colouring(NamedTuple):
    colours: Array  # (outputs, columns), all distinct within a block
    blocks: Array  # one label for each column

    @classmethod
    def of(cls, penalty: Penalty, shape: tuple[int, ...], intercept: bool) -> Self:
        """For coefficients of this `shape`, which a column for the `intercept` may follow."""
        k, p = shape[-2:]
        blocks = np.append(penalty.blocks(p), np.full(int(intercept), -1))
        if penalty.structure.coupling == "entry":
            return cls(np.zeros((k, len(blocks)), int), blocks)
        order = np.argsort(blocks, kind="stable")
        rank = np.empty_like(order)
        rank[order] = np.arange(len(blocks)) - np.searchsorted(blocks[order], blocks[order])
        return cls(rank * k + np.arange(k)[:, None], blocks)

    @property
    def n_colours(self) -> int:
        return int(self.colours.max()) + 1


class ProxJacobian(NamedTuple):
    responses: Array  # the product with each colour's probe, on a first axis
    colours: Array
    blocks: Array

    @classmethod
    def probed(
        cls, linear: Callable[[Array], Array], like: Array, colouring: Colouring, count: int
    ) -> Self:
        """`count` is the number of colours, which a traced `colouring` cannot tell."""
        xp = namespace(like)

        def respond(colour: Array) -> Array:
            probe = xp.broadcast_to(colouring.colours == colour, like.shape).astype(like.dtype)
            return linear(probe if xp is np else varying(probe, varying_axes(like)))

        colours = xp.arange(count)
        responses = np.stack([*map(respond, colours)]) if xp is np else jax.vmap(respond)(colours)
        return cls(responses, *colouring)

    def added_to(self, matrices: Array) -> Array:
        """For the shape (..., systems, m, m). Only a diagonal Jacobian can have several systems.

        NumPy adds in place.
        """
        xp, m = namespace(self.responses, matrices), matrices.shape[-1]
        flat = self.responses.reshape(*self.responses.shape[:-2], -1, m)
        if len(flat) == 1:
            return matrices + flat[0][..., None] * xp.eye(m, dtype=bool)
        labels, colours = xp.tile(self.blocks, len(self.colours)), self.colours.ravel()
        together = labels[:, None] == labels
        if xp is not np:
            return matrices + xp.moveaxis(flat[colours], 0, -2) * together
        rows, columns = np.nonzero(together)
        matrices[..., rows, columns] += np.moveaxis(flat, 0, -2)[..., colours[rows], columns]
        return matrices
