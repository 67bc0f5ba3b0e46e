"""What every solver takes and returns."""

from typing import NamedTuple, Self

import numpy as np

from jaxreg.backend import Array
from jaxreg.penalties import Penalty


class Settings(NamedTuple):
    solver: str
    tol: float
    max_iter: int
    polish: bool


class Solution(NamedTuple):
    """Fits in the design's units, for every lane."""

    coef: Array  # (folds, lambdas, outputs, features)
    intercept: Array  # (folds, lambdas, outputs, 1)
    gap: Array  # this and the next two: (folds, lambdas)
    status: Array
    n_iter: Array
    columns: np.ndarray | None = None  # the features in `coef`, if the rest are all zero

    def select(self, folds: Array = slice(None), lams: Array = slice(None)) -> "Solution":
        *fields, columns = self
        return Solution._make([*(field[folds][:, lams] for field in fields), columns])

    def over_all_features(self, n_features: int) -> Self:
        if self.columns is None:
            return self
        coef = np.zeros((*self.coef.shape[:-1], n_features))
        coef[..., self.columns] = self.coef
        return self._replace(coef=coef, columns=None)

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        """Join groups of folds that are each over all features."""
        if len(parts) == 1:
            return parts[0]
        return cls(*map(np.concatenate, zip(*(part[:-1] for part in parts), strict=True)))


class Request(NamedTuple):
    """What to solve."""

    penalty: Penalty  # in lanes, over all of the problem's folds
    lams: Array  # decreasing positions along the path, for extrapolation
    start: Solution | None = None  # one fit for each path in each of `folds`
    folds: slice = slice(None)
    polish: bool = False  # aim near rounding error, far beyond the tolerance
    n_paths: int = 1  # equally long, one after another; more than 1 only for the compiled plan
