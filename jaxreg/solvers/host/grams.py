"""Gram matrices of each fold's columns, from one shared Gram of all rows."""

import numpy as np

from jaxreg.designs import Matrix
from jaxreg.problem import Problem

_KEPT_COLUMNS = 8000  # beyond this, a Gram that is mostly unused is formed anew


class FoldGrams:
    """Grows the all-rows Gram as columns are asked for, and subtracts each fold's held-out rows."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._matrix = problem.design.matrix
        self._all_weights = problem.raw_weights.max(axis=0)
        self._held_out = self._all_weights - problem.raw_weights
        self._totals = problem.raw_weights.sum(axis=1)
        self._forget()

    def _forget(self) -> None:
        self._columns = np.zeros(0, int)
        self._slot = np.full(self._matrix.shape[1], -1)
        self._gram = np.empty((0, 0))
        self._gathered: list[Matrix] = []  # the columns, in the batches that they came in

    def __call__(self, folds: np.ndarray, index: np.ndarray) -> np.ndarray:
        """The centred and scaled Gram of the sorted columns ``index[i]`` in fold ``folds[i]``."""
        grams = np.empty((*index.shape, index.shape[1]))
        for gram, fold, columns in zip(grams, folds, index, strict=True):
            self._fill(gram, fold, columns)
        return grams

    def _fill(self, gram: np.ndarray, fold: int, columns: np.ndarray) -> None:
        design, weights = self._problem.design, self._problem.raw_weights[fold]
        mean, gain = design.mean[fold, 0, 0, columns], design.gain[fold, 0, 0, columns]
        held_out, kept = np.flatnonzero(self._held_out[fold]), np.flatnonzero(weights)
        subtract = len(held_out) < len(kept)
        if subtract:
            slots = self._slot[columns]
            for start in range(0, len(slots), 64):  # a few whole rows at a time stay in cache
                rows = self._gram[slots[start : start + 64], : len(self._columns)]
                rows.take(slots, axis=1, out=gram[start : start + 64], mode="clip")
            before = gram.diagonal().copy()
            if len(held_out):
                gram -= self._matrix.block(held_out, columns).gram(self._held_out[fold, held_out])
            subtract = ((gain == 0) | (gram.diagonal() > 1e-3 * before)).all()
        if not subtract:  # it would be slower, or would cancel: a held-out row is an outlier
            gram[:] = self._matrix.block(kept, columns).gram(weights[kept])
        for start in range(0, len(columns), 64):
            rows, part = gram[start : start + 64], slice(start, start + 64)
            rows -= (self._totals[fold] * mean[part, None]) * mean
            rows *= gain / self._totals[fold]
            rows *= gain[part, None]

    def include(self, wanted: np.ndarray) -> None:
        """Make the sorted columns `wanted` available to the calls that follow."""
        if len(self._columns) > max(3 * len(wanted), _KEPT_COLUMNS):
            self._forget()
        new = wanted[self._slot[wanted] < 0]
        if len(new) == 0:
            return
        old, total = len(self._columns), len(self._columns) + len(new)
        if total > len(self._gram):
            grown = np.empty((min(2 * total, len(self._slot)),) * 2)
            grown[:old, :old] = self._gram[:old, :old]
            self._gram = grown
        added = self._matrix if len(new) == len(self._slot) else self._matrix.take_columns(new)
        self._gram[old:total, old:total] = added.gram(self._all_weights)
        if old:
            cross = added.cross(self._gathered, self._all_weights)
            self._gram[old:total, :old], self._gram[:old, old:total] = cross, cross.T
        self._gathered.append(added)
        self._slot[new] = np.arange(old, total)
        self._columns = np.concatenate([self._columns, new])
