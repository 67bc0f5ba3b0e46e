"""Sharing folds and grid points among the devices that each hold a copy of X.

A fold's paths are dealt into groups, and each group becomes a fold of its own with its own queue.
Devices then exchange nothing but whether they are done.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxreg.backend import Array
from jaxreg.solvers.first_order.queue import Task


class Spread(NamedTuple):
    n_folds: int
    n_paths: int
    n_groups: int
    n_devices: int

    @classmethod
    def evenly(cls, n_folds: int, n_paths: int, n_devices: int) -> Self:
        """The grouping that leaves the busiest device the fewest paths."""
        options = (
            cls(n_folds, n_paths, g, n_devices) for g in range(1, min(n_paths, n_devices) + 1)
        )
        return min(options, key=lambda spread: spread.queues_per_device * spread.paths_per_queue)

    @property
    def queues_per_device(self) -> int:
        return -(-self.n_folds * self.n_groups // self.n_devices)

    @property
    def paths_per_queue(self) -> int:
        return -(-self.n_paths // self.n_groups)

    def divide(self, task: Task) -> Task:
        """Where the numbers do not divide evenly, the last queue and the last path are repeated."""
        queues = np.arange(self.queues_per_device * self.n_devices)
        folds, groups = np.divmod(
            np.minimum(queues, self.n_folds * self.n_groups - 1), self.n_groups
        )
        paths = groups[:, None] + self.n_groups * np.arange(self.paths_per_queue)
        paths, n_lams = np.minimum(paths, self.n_paths - 1), task.n_fits // self.n_paths
        fits = (paths[..., None] * n_lams + np.arange(n_lams)).reshape(len(queues), -1)

        def dealt(leaf: Array) -> Array:
            leaf = leaf if len(leaf) == 1 else leaf[folds]
            return leaf if leaf.shape[1] == 1 else leaf[queues[:, None] % len(leaf), fits]

        return dataclasses.replace(
            task,
            problem=task.problem.select(folds).map_lanes(dealt),
            penalty=jax.tree.map(dealt, task.penalty),
            origin=task.origin[folds[:, None], paths],
            n_fits=fits.shape[1],
        )

    def collect(self, results: Any) -> Any:
        """Undo `divide` for arrays with the axes (queues, fits, ...)."""
        turn, group = np.divmod(np.arange(self.n_paths), self.n_groups)
        queues = np.arange(self.n_folds)[:, None] * self.n_groups + group

        def collected(field: Array) -> Array:
            by_path = field.reshape(len(field), self.paths_per_queue, -1, *field.shape[2:])
            return by_path[queues, turn].reshape(self.n_folds, -1, *field.shape[2:])

        return jax.tree.map(collected, results)
