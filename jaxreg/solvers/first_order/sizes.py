"""How much to solve at once: enough to keep a device busy, and no more than its memory holds."""

from typing import NamedTuple, Self

import numpy as np

from jaxreg.devices import require_memory
from jaxreg.problem import Problem

# Arrays that the iteration and its certificate hold for each slot, by their length.
_FEATURE_ARRAYS, _ROW_ARRAYS = 14, 8
_RESULT_COPIES = 3
_ENTRY_FLOPS = 300  # the time that elementwise work takes for one entry, as arithmetic


class Saturation(NamedTuple):
    """The least work that keeps a device busy."""

    flops: float  # an iteration with fewer is dominated by starting its kernels
    lanes: int  # a product with fewer is dominated by reading the matrix


SATURATIONS = {"cpu": Saturation(2e7, 48), "accelerator": Saturation(2e10, 256)}


class Sizes(NamedTuple):
    """One device's share of a problem."""

    n_folds: int
    n_outputs: int
    n_rows: int
    n_features: int
    cost: int
    itemsize: int
    free_bytes: int
    saturation: Saturation
    uses_grams: bool = False

    @classmethod
    def of(cls, problem: Problem, dtype: np.dtype) -> Self:
        placement = problem.design.matrix.placement
        (n, p), shards = problem.design.matrix.shape, placement.n_row_shards
        stored = problem.design.matrix.cost // shards
        saturation = SATURATIONS["cpu" if placement.device.platform == "cpu" else "accelerator"]
        shape = (problem.n_folds, problem.n_outputs, n // shards, p, stored)
        return cls(*shape, np.dtype(dtype).itemsize, placement.free_bytes, saturation)

    @property
    def _slot_flops(self) -> float:
        """Of one iteration in one slot of every fold."""
        p = self.n_features
        products = 2 * p * p if self.uses_grams else 4 * self.cost + _ENTRY_FLOPS * self.n_rows
        return self.n_folds * self.n_outputs * (products + _ENTRY_FLOPS * p)

    def _bytes(self, width: int, n_fits: int) -> int:
        rows = 0 if self.uses_grams else _ROW_ARRAYS * self.n_rows
        entries = width * (_FEATURE_ARRAYS * self.n_features + rows)
        entries += _RESULT_COPIES * n_fits * self.n_features
        return self.n_folds * self.n_outputs * entries * self.itemsize

    def paths_at_once(self, n_lams: int) -> int:
        return max(int(0.5 * self.free_bytes // self._bytes(1, n_lams)), 1)

    def lams_to_score_at_once(self) -> int:
        per_lam = _ROW_ARRAYS * self.n_folds * self.n_outputs * self.n_rows * self.itemsize
        return _power_of_two(0.25 * self.free_bytes / per_lam)

    def widths(self, n_fits: int, n_paths: int, convex: bool) -> list[int]:
        """The slots of each fold: at first, and for the last slow fits if fewer would be faster."""
        least = 1 if convex else n_paths
        spare = 0.8 * self.free_bytes - self._bytes(0, n_fits)
        job = f"{self.n_folds} folds x {n_fits} lambdas on {self.n_features} features"
        require_memory(job, self._bytes(least, n_fits), self.free_bytes)
        sharing = self.n_outputs * (4 if self.uses_grams else self.n_folds)
        busy = max(self.saturation.flops / self._slot_flops, self.saturation.lanes / sharing)
        if busy < n_fits:  # a start from much further up the path takes more iterations
            busy = min(busy, max(self.saturation.flops / self._slot_flops / 2, 25 * n_paths))
        width = min(int(np.ceil(busy)), n_fits, _power_of_two(spare / self._bytes(1, 0)))
        width = width if convex else n_paths
        worth_narrowing = width >= 4 and width * self._slot_flops > self.saturation.flops / 2
        return [width, -(-width // 6)] if worth_narrowing else [width]

    def rounds_at_once(self, width: int) -> int:
        """Few enough for Ctrl-C and the progress bar to stay responsive."""
        return int(np.clip(30 * self.saturation.flops / (width * self._slot_flops), 1, 30))


def _power_of_two(limit: float) -> int:
    """Rounding keeps small changes in free memory from causing a new compilation."""
    return 2 ** int(np.log2(max(limit, 1)))
