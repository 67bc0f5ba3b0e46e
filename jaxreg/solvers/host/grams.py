"""Gram matrices of each fold's columns, from one shared Gram of all rows."""

from collections.abc import Iterator

import numpy as np

from jaxreg.designs import Matrix
from jaxreg.problem import Problem
from jaxreg.solvers.host.working_set import everything
from jaxreg.threads import checkpoint, run

_PIECE_ENTRIES = 2**17
_SPARE_ROOM = 1.5
_ALWAYS_KEPT = 1500  # columns; beyond these, the shared Gram drops the ones no longer wanted


def pieces(matrix: Matrix, columns: np.ndarray) -> Iterator[tuple[slice, Matrix]]:
    """The `columns` a few at a time, so that they stay in cache and are never all copied."""
    width = max(_PIECE_ENTRIES * matrix.shape[1] // max(matrix.n_stored, 1), 128)
    for start in range(0, len(columns), width):
        part = slice(start, start + width)
        yield part, matrix.take_columns(columns[part])


class SharedGram:
    """The weighted Gram of all rows, over the columns that have been asked for."""

    def __init__(self, matrix: Matrix, weights: np.ndarray) -> None:
        self._matrix, self._weights = matrix, weights
        self._columns = np.zeros(0, int)
        self._slot = np.full(matrix.shape[1], -1)
        self._gram = np.empty((0, 0))

    def include(self, wanted: np.ndarray) -> None:
        """Make the sorted columns `wanted` available. Others may be forgotten."""
        known = self._slot[wanted] >= 0
        new = wanted[~known]
        if len(new) == 0:
            return
        if len(self._columns) + len(new) > len(self._gram):
            self._make_room(wanted[known], len(new))
        old, total = len(self._columns), len(self._columns) + len(new)
        added = self._matrix if len(new) == len(self._slot) else self._matrix.take_columns(new)
        self._gram[old:total, old:total] = added.gram(self._weights)
        if old:
            others = (piece for _, piece in pieces(self._matrix, self._columns))
            cross = added.cross(others, self._weights)  # type: ignore[arg-type]
            self._gram[old:total, :old], self._gram[:old, old:total] = cross, cross.T
        self._slot[new] = np.arange(old, total)
        self._columns = np.concatenate([self._columns, new])

    def _make_room(self, needed: np.ndarray, n_new: int) -> None:
        count = len(self._columns)
        kept = needed if count > max(_ALWAYS_KEPT, 1.5 * len(needed)) else self._columns
        grown = np.empty((min(int(_SPARE_ROOM * (len(kept) + n_new)) + 200, len(self._slot)),) * 2)
        if kept is needed:
            self.read(kept, kept, grown[: len(kept), : len(kept)])
        else:
            grown[:count, :count] = self._gram[:count, :count]
        self._slot[self._columns] = -1
        self._slot[kept], self._columns, self._gram = np.arange(len(kept)), kept, grown

    def read(self, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
        rows, columns = self._slot[rows], self._slot[columns]
        for start in range(0, len(rows), 64):  # a few whole rows at a time stay in cache
            whole = self._gram[rows[start : start + 64], : len(self._columns)]
            whole.take(columns, axis=1, out=out[start : start + 64], mode="clip")


class FoldGrams:
    """Each fold's Gram is the shared one less that of its held-out rows."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._matrix = problem, problem.design.matrix
        self._all_weights = problem.raw_weights.max(axis=0)
        self.shared = SharedGram(self._matrix, self._all_weights)

    def __call__(self, folds: np.ndarray, index: np.ndarray) -> np.ndarray:
        """The centred and scaled Gram of the sorted columns ``index[i]`` in fold ``folds[i]``."""
        grams = np.empty((*index.shape, index.shape[1]))
        for gram, fold, columns in zip(grams, folds, index, strict=True):
            checkpoint()
            if self._subtracts(fold):
                self.shared.read(columns, columns, gram)
                self._finish(gram, fold, columns, self._held_out(fold, columns))
            else:
                self._finish(gram, fold, columns, None)
        return grams

    def of_all_columns(self, n_threads: int) -> np.ndarray:
        """Every fold's whole Gram. Folds that partition the rows take one pass over X in all."""
        weights, columns = self._problem.raw_weights, np.arange(self._matrix.shape[1])
        folds = range(len(weights))
        if (
            len(weights) < 3
            or ((self._all_weights - weights).sum(axis=0) != self._all_weights).any()
        ):
            self.shared.include(columns)
            return self(np.array(folds), everything(len(weights), len(columns)))
        grams = np.empty((len(weights), len(columns), len(columns)))
        run(lambda fold: np.copyto(grams[fold], self._held_out(fold, columns)), folds, n_threads)
        whole = grams.sum(axis=0)
        for fold, gram in enumerate(grams):
            held_out, gram[:] = gram.copy(), whole
            self._finish(gram, fold, columns, held_out)
        return grams

    def _subtracts(self, fold: int) -> bool:
        weights = self._problem.raw_weights[fold]
        return bool((weights != self._all_weights).sum() < (weights > 0).sum())

    def _held_out(self, fold: int, columns: np.ndarray) -> np.ndarray | float:
        return self._gram_with(self._all_weights - self._problem.raw_weights[fold], columns)

    def _gram_with(self, weights: np.ndarray, columns: np.ndarray) -> np.ndarray | float:
        rows = np.flatnonzero(weights)
        return self._matrix.block(rows, columns).gram(weights[rows]) if len(rows) else 0.0

    def _finish(
        self, gram: np.ndarray, fold: int, columns: np.ndarray, held_out: np.ndarray | float | None
    ) -> None:
        """Turn the shared `gram` into the fold's. Without `held_out`, form it from its own rows."""
        design, weights = self._problem.design, self._problem.raw_weights[fold]
        mean, gain = design.mean[fold, 0, 0, columns], design.gain[fold, 0, 0, columns]
        if held_out is not None:
            before = gram.diagonal().copy()
            gram -= held_out
        # Subtracting cancels where a held-out row is an outlier.
        if held_out is None or not ((gain == 0) | (gram.diagonal() > 1e-3 * before)).all():
            gram[:] = self._gram_with(weights, columns)
        total = weights.sum()
        for start in range(0, len(columns), 64):
            rows, part = gram[start : start + 64], slice(start, start + 64)
            rows -= (total * mean[part, None]) * mean
            rows *= gain / total
            rows *= gain[part, None]
