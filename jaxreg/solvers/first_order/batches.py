"""Joining the paths of a grid's points, so that one queue holds them all."""

import itertools
from typing import Any

import jax
import numpy as np

from jaxreg.backend import Array, concatenated, namespace
from jaxreg.problem import Problem, free_features
from jaxreg.solvers.first_order.sizes import Sizes
from jaxreg.solvers.solution import Request


def joined_paths(requests: list[Request], problem: Problem, sizes: Sizes) -> list[Request]:
    """Join neighbours that one program can solve, as many as memory holds."""

    def kind(request: Request) -> Any:
        leaves, structure = jax.tree.flatten((request.penalty, request.start))
        free = free_features(request.penalty, problem).tolist()
        return (
            structure,
            [leaf.shape[2:] for leaf in leaves],
            free,
            request.penalty.structure.convex,
        )

    limit, batches = sizes.paths_at_once(len(requests[0].lams)), []
    for _, alike in itertools.groupby(requests, kind):
        run = list(alike)
        size = -(-len(run) // -(-len(run) // limit))  # equal batches share one compilation
        batches += [_joined(run[first : first + size]) for first in range(0, len(run), size)]
    return batches


def _joined(requests: list[Request]) -> Request:
    n_lams = len(requests[0].lams)

    def along_lambdas(*leaves: Array) -> Array:
        xp = namespace(*leaves)
        fixed = xp is np and all(np.array_equal(leaf, leaves[0]) for leaf in leaves)
        if leaves[0].shape[1] == 1 and (fixed or all(leaf is leaves[0] for leaf in leaves)):
            return leaves[0]
        shape = (max(map(len, leaves)), n_lams, *leaves[0].shape[2:])
        return xp.concatenate([xp.broadcast_to(leaf, shape) for leaf in leaves], axis=1)

    penalties, lams, starts, *_, losses = zip(*requests, strict=True)
    return requests[0]._replace(
        penalty=jax.tree.map(along_lambdas, *penalties),
        lams=concatenated(lams),
        start=concatenated(starts, axis=1),
        n_paths=len(requests),
        loss=concatenated(losses, axis=1),
    )
