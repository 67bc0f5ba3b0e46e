"""Each fold's Gram on its working set, swept on the support (Goodnight, 1979).

A *slot* is a place for one feature in the working set.

With B the swept slots, N the rest, and A the Gram plus a ridge on B, the table holds

    [ -inv(A_BB)          inv(A_BB) A_BN              ]
    [  A_NB inv(A_BB)     A_NN - A_NB inv(A_BB) A_BN  ]

Solving on a support that differs from B in d features then takes a d x d system, and moving B there
takes an update of rank d. A whole path costs about as much as a few inverses of its last Gram.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from jaxreg.linalg.cholesky import invert
from jaxreg.linalg.stacks import diagonal_of, widened

# Takes the active slots, a goal (the residual to cancel on those, the move to make on the others)
# and the lanes that have one. Overwrites the goal, and fills two more arrays with the move and with
# how much the residual falls.
NewtonStep: TypeAlias = Callable[..., None]

_DOUBLE_SLOTS = 200
_SPARE_ROOM = 1.5
_BATCH_ENTRIES = 2**15
_SMALL_TABLE = 2**15


class Tableau:
    """Per-slot arrays have shape (folds, lambdas or 1, slots)."""

    def __init__(self, gram: np.ndarray, most: int, single: bool) -> None:
        """It grows to at `most` this many slots. `single` allows float32 once it is large."""
        n_folds, m, _ = gram.shape
        self._most, self._single = most, single
        self._storage: np.ndarray = gram.astype(table_dtype(m, single), copy=False)
        self._table = self._storage
        self._folds = np.arange(n_folds)[:, None]
        self.swept = np.zeros((n_folds, 1, m), bool)
        self.ridge = np.zeros((n_folds, 1, m))  # what A adds to the Gram

    @property
    def is_large(self) -> bool:
        """Whether a product with a few of its rows is much cheaper than one with all."""
        return self._table[0].size > _SMALL_TABLE

    def lag(self, ridge: np.ndarray) -> float:
        """Roughly the share of an error that a step leaves, where the true ridge is `ridge`."""
        gap = (self.ridge - ridge) * self.swept
        inverse = np.minimum(-2 * diagonal_of(self._table)[:, None], 1 / (self.ridge + 1e-300))
        return float((gap * inverse * (gap > 0)).max())

    def _sweep_leading(self, count: int, ridge: np.ndarray) -> None:
        """The same as a sweep of the first `count` slots of a new tableau, at less cost."""
        head, tail, table = slice(count), slice(count, None), self._table
        self.swept[..., head], self.ridge[..., head] = True, ridge[..., head]
        diagonal_of(table)[:] += self.ridge[:, 0]
        inverse = invert(table[:, head, head])
        solved = table[:, tail, head] @ inverse
        table[:, tail, tail] -= solved @ table[:, head, tail]
        table[:, tail, head], table[:, head, tail] = solved, solved.mT
        np.negative(inverse, out=table[:, head, head])

    def sweep(self, support: np.ndarray, ridge: np.ndarray) -> None:
        """Make `support` the swept set. Slots that join it take their `ridge`."""
        if not self.swept.any() and (count := support.all(axis=(0, 1)).cumprod().sum()) > 8:
            self._sweep_leading(int(count), ridge)
        changed = (support != self.swept)[:, 0]
        if not changed.any():
            return
        table, diagonal, folds = self._table, diagonal_of(self._table), self._folds
        joining = ridge * (support & ~self.swept)
        diagonal += joining[:, 0]
        counts = changed.sum(axis=1, keepdims=True)
        each = np.arange(counts.max())
        slots, real = np.argsort(~changed, axis=1, kind="stable")[:, each], each < counts
        rows = table[folds, slots]
        rows[~real] = 0
        system = rows[folds[..., None], each[:, None], slots[:, None]] * real[:, None]
        diagonal_of(system)[:] += ~real
        (fold, row), slot = real.nonzero(), slots[real]
        table[fold, slot] = table[fold, :, slot] = rows[fold, :, slot] = 0
        rows[fold, row, slot] = np.where(support[fold, 0, slot], -1, 1)
        for own, left, right in zip(table, rows, np.linalg.inv(system) @ rows, strict=True):
            own -= left.T @ right  # fold by fold, to stay in cache
        diagonal -= (self.ridge * ~support)[:, 0]
        self.swept, self.ridge = support, self.ridge * support + joining

    def replace(self, slots: np.ndarray, gram_rows: np.ndarray) -> None:
        """Put new features in unswept `slots`, or past the end, given their rows of the Gram."""
        self._resize(gram_rows.shape[-1])
        folds, each = self._folds, np.arange(slots.shape[1])
        gram_rows = gram_rows.astype(self._table.dtype, copy=False)
        on_swept = gram_rows * self.swept
        rows = gram_rows - on_swept - on_swept @ self._table
        corner = folds[..., None], each[:, None], slots[:, None]
        among = gram_rows[corner] - on_swept @ rows.mT
        rows[corner] = (among + among.mT) / 2  # any asymmetry would grow with every update
        self._table[folds, slots] = self._table[folds, :, slots] = rows

    def _resize(self, m: int) -> None:
        n_folds, old, _ = self._table.shape
        if m > self._storage.shape[1]:
            room = max(min(int(_SPARE_ROOM * m) + 16, self._most), m)
            room += 8 * (room % 128 == 0)  # rows a power of two apart would share cache lines
            self._storage = np.empty((n_folds, room, room), table_dtype(room, self._single))
            self._storage[:, :old, :old] = self._table
        self._table = self._storage[:, :m, :m]
        self._table[:, old:] = self._table[:, :old, old:] = 0
        self.swept, self.ridge = widened(self.swept, m), widened(self.ridge, m)

    def newton(self, ridge: np.ndarray, damping: float) -> NewtonStep:
        """Steps for lanes that add `ridge` to the Gram. Swept slots see the table's own instead."""
        swept, (n_lams, m) = self.swept, ridge.shape[1:]
        on_swept, on_rest = swept * 1.0, ~swept * 1.0
        per_given, per_image = np.where(swept, 1, ridge), on_rest
        if swept.any():
            per_image = on_rest - (ridge - self.ridge) * on_swept

        def step(
            active: np.ndarray,
            goal: np.ndarray,
            going: np.ndarray,
            move: np.ndarray,
            fall: np.ndarray,
        ) -> None:
            # The table maps (A move on B, move on N) to (-move on B, A move on N).
            changed = (active != swept) & going
            given = np.multiply(goal, ~changed, out=fall)
            image = self._product(given)
            lanes, slots, real = _listed(changed.reshape(-1, m))
            if len(lanes):
                entries = lanes[:, None] * m + slots
                joins, wanted = active.take(entries), goal.take(entries)
                wanted = (np.where(joins, wanted, -wanted) - image.take(entries)) * real
                added = np.where(real, np.maximum(ridge.take(entries), damping) * joins, 1)
                found = move
                found[:] = 0
                solved = self._solve(lanes // n_lams, slots, real, added, wanted)
                found.put(entries[real], solved[real])
                given += found
                image += self._product(found)
            np.multiply(given, on_rest, out=move)
            move -= np.multiply(image, on_swept, out=goal)
            fall *= per_given
            fall += np.multiply(image, per_image, out=goal)

        return step

    def _solve(
        self,
        folds: np.ndarray,
        slots: np.ndarray,
        real: np.ndarray,
        added: np.ndarray,
        right: np.ndarray,
    ) -> np.ndarray:
        """Solve with each row's `real` slots of the table, and `added` on its diagonal."""
        room, (n_rows, width) = self._storage.shape[1], slots.shape
        row_starts = (folds[:, None] * room + slots) * room

        def solve(rows: np.ndarray | slice, size: int) -> np.ndarray:
            part = rows, slice(size)
            system = self._storage.take(row_starts[part][..., None] + slots[part][:, None])
            system[~real[part]] = 0
            diagonal_of(system)[:] += added[part]
            return np.linalg.solve(system, right[part][..., None])[..., 0]

        batch = max(_BATCH_ENTRIES // width**2, 1)
        if n_rows <= batch:
            return solve(slice(None), width)
        result, sizes = np.zeros(right.shape), real.sum(axis=1)
        order = np.argsort(-sizes)  # systems of like size need little padding
        while len(order):
            size = sizes[order[0]]
            batch = max(_BATCH_ENTRIES // size**2, 1)
            result[order[:batch], :size], order = solve(order[:batch], size), order[batch:]
        return result

    def _product(self, v: np.ndarray) -> np.ndarray:
        v = v.astype(self._table.dtype, copy=False)
        if self.is_large:
            used = np.asarray(v.any(axis=1))
            if np.count_nonzero(used) < used.size / 4:
                product = np.empty_like(v)
                for fold, rows in enumerate(map(np.flatnonzero, used)):
                    np.matmul(v[fold][:, rows], self._table[fold, rows], out=product[fold])
                return product
        return v @ self._table


def table_dtype(n_slots: int, single: bool) -> type:
    return np.float32 if single and n_slots > _DOUBLE_SLOTS else np.float64


def _listed(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows with a true entry, its positions padded to one length, and which are real."""
    rows, positions = np.divmod(mask.ravel().nonzero()[0], mask.shape[1])
    counts = np.bincount(rows)
    rows = counts.nonzero()[0]
    real = np.arange(counts.max(initial=0)) < counts[rows, None]
    listed = np.zeros(real.shape, int)
    listed[real] = positions
    return rows, listed, real
