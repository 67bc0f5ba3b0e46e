"""What solvers return, and what callers ask them for."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxreg.backend import Array, concatenated
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem, Status

# Results hold the methods that ran as one bit for each, since a compiled program can return a
# number but not a name. They are stored so, and new names therefore go at the end.
_METHODS = (
    *("own", "Spectral", "BlockPivoting", "WorkingSet", "ProxNewton", "ISTA", "FISTA", "LARS"),
    *("Pivoting", "ProjectedCG", "DouglasRachford", "ActiveSet", "AugmentedLagrangian"),
    *("MultiscaleSplitting", "ProximalGradient", "SemismoothNewton", "Cholesky"),
)


def to_bits(names: Iterable[str]) -> int:
    return sum({1 << _METHODS.index(name) if name in _METHODS else 1 for name in names})


def own_name(name: str | None) -> str | None:
    return None if name in _METHODS else name


def to_names(bits: Array, own: str | None) -> tuple[str, ...]:
    """The methods of any entry of `bits`. `own` is the name of a user's solver."""
    ran = np.bitwise_or.reduce(np.ravel(bits).astype(int))
    return tuple(name for i, name in enumerate((own or "", *_METHODS[1:])) if ran >> i & 1)


class Solution(NamedTuple):
    """Fits on the centred and scaled columns, for every lane. A start needs only the first two.

    Attributes:
        coef: shape (folds, lambdas, outputs, features).
        intercept: shape (folds, lambdas, outputs, 1).
        gap: the relative duality gap. This and the next three have shape (folds, lambdas).
        status: 0 for a fit that converged, and otherwise why it did not.
        n_iter: iterations taken.
        methods: one bit for each method that ran. jaxreg fills it in.
        columns: the features in `coef`, if the rest are all zero.
        loss: the loss that was fitted, if it varies with lambda.

    Examples:
        >>> start = jaxreg.solvers.Solution(np.zeros((1, 1, 1, 3)), np.zeros((1, 1, 1, 1)))
        >>> start.coef.shape
        (1, 1, 1, 3)
    """

    coef: Array
    intercept: Array
    gap: Array = None
    status: Array = None
    n_iter: Array = None
    methods: Array = None
    columns: np.ndarray | None = None
    loss: Any = None

    @property
    def converged(self) -> Array:
        """Whether each lane met the tolerance."""
        return self.status == Status.CONVERGED

    @property
    def arrays(self) -> tuple[Array, ...]:
        """The fields with one entry for each lane."""
        return self[:6]

    def select(self, folds: Array = slice(None), lams: Array = slice(None)) -> "Solution":
        chosen = [None if field is None else field[folds][:, lams] for field in self.arrays]
        loss = self.loss and jax.tree.map(lambda leaf: leaf[:, lams], self.loss)
        return Solution._make([*chosen, self.columns, loss])

    def over_all_features(self, n_features: int) -> Self:
        if self.columns is None:
            return self
        coef = np.zeros((*self.coef.shape[:-1], n_features))
        coef[..., self.columns] = self.coef
        return self._replace(coef=coef, columns=None)

    @staticmethod
    def shapes(problem: Problem, folds: slice, settings: Any) -> list[jax.ShapeDtypeStruct]:
        """Those of the `arrays`."""
        lanes = (len(range(problem.n_folds)[folds]), settings.n_lams)
        k, p = problem.n_outputs, problem.design.n_features
        floats = [(*lanes, k, p), (*lanes, k, 1), lanes]
        counts = [jax.ShapeDtypeStruct(lanes, np.int32)] * 3
        return [jax.ShapeDtypeStruct(each, settings.dtype) for each in floats] + counts

    @classmethod
    def concatenate(cls, parts: Sequence[Self], axis: int = 0) -> Self:
        """Join solutions that are each over all features."""
        if len(parts) == 1:
            return parts[0]
        return cls._make(
            [*concatenated([part.arrays for part in parts], axis), None, parts[0].loss]
        )


class Piece(NamedTuple):
    """Some lanes of a solution, where each fold has `features` of its own."""

    folds: np.ndarray
    lams: slice
    features: np.ndarray  # (folds, m)
    solution: Solution

    @classmethod
    def of(cls, solution: Solution, lams: slice) -> Self:
        n_folds, m = len(solution.coef), solution.coef.shape[-1]
        columns = np.arange(m) if solution.columns is None else solution.columns
        return cls(np.arange(n_folds), lams, np.broadcast_to(columns, (n_folds, m)), solution)


def assemble(problem: Problem, n_lams: int, pieces: Sequence[Piece]) -> Solution:
    """One solution over the features that any piece uses. Lanes in no piece are unfinished."""
    shape, p = (problem.n_folds, n_lams, problem.n_outputs), problem.design.n_features
    columns, position = pool(np.zeros(1, int), *(piece.features for piece in pieces), n_features=p)
    coef, intercept = (
        np.zeros((*shape, len(columns))),
        np.zeros((*shape, 1)) + problem.null_intercept,
    )
    status, n_iter, methods = np.zeros((3, *shape[:2]), np.int32)
    reports = (intercept, np.full(shape[:2], np.nan), status + Status.UNFINISHED, n_iter, methods)
    for folds, lams, features, part in pieces:
        coef[folds[:, None], lams, :, position[features]] = part.coef.transpose(0, 3, 1, 2)
        for field, values in zip(reports, part.arrays[1:], strict=True):
            if values is not None:
                field[folds, lams] = values
    return Solution(coef, *reports, None if len(columns) == p else columns)


def pool(*indexes: np.ndarray, n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """The features in any of `indexes`, and the position of each feature among them."""
    used = np.zeros(n_features, bool)
    for index in indexes:
        used[index] = True
    columns = np.flatnonzero(used)
    position = np.full(n_features, -1)
    position[columns] = np.arange(len(columns))
    return columns, position


class Request(NamedTuple):
    """What to solve."""

    penalty: Penalty  # in lanes, over all of the problem's folds
    lams: Array  # decreasing positions along the path, for extrapolation
    start: Solution | None = None  # one fit for each path in each of `folds`
    folds: slice = slice(None)
    polish: bool = False  # aim near rounding error, far beyond the tolerance
    n_paths: int = 1  # equally long, one after another; more than 1 only for compiled solvers
    loss: Any = None  # in place of the problem's, with numbers for each lambda
