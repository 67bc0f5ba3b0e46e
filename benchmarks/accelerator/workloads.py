"""The problems, kept in files that every contender's process maps instead of copying."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from benchmarks import judge
from benchmarks.problem import N_CORES, N_FOLDS, Problem, Solution
from benchmarks.suites import Case

WIDE = ("sparse-truth", "dense-truth")
JOBS = (*WIDE, "tall", "logistic", "tuning")
ALL_ROWS = N_FOLDS  # the fold that holds nothing out
DIFFERENCE_STEP = 1e-2  # relative; a smaller one would drown in a peer's stopping error

# For each job, its shape at full size and on a CPU.
_SHAPES = {
    **dict.fromkeys((*WIDE, "tuning"), ((1000, 5000), (100, 400))),
    "tall": ((200_000, 5000), (4000, 100)),
    "logistic": ((10_000, 1000), (800, 80)),
}
_BLOCK_ROWS = 500
_NEIGHBOUR_WEIGHT = 0.3  # which correlates adjacent columns by 0.28
_PAGE_ENTRIES = 512


@dataclass(frozen=True)
class Workload:
    """A cross-validation, with one path of lambdas for each of `ratios`."""

    name: str
    X: np.ndarray
    y: np.ndarray
    loss: str
    ratios: tuple[float, ...]
    relative_lams: np.ndarray  # (ratios, lambdas), in units of the lasso's lam_max

    @cached_property
    def folds(self) -> np.ndarray:
        # Rows are independent, so runs of rows serve, and a peer can take them without a copy.
        return np.arange(len(self.y)) * N_FOLDS // len(self.y)

    @cached_property
    def lams(self) -> np.ndarray:
        return judge.lam_max(self._problem(1.0)) * self.relative_lams

    @property
    def uses_gram(self) -> bool:
        return self.loss == "squared" and self.X.shape[0] > self.X.shape[1]

    def held_out(self, fold: int) -> slice:
        return slice(*np.searchsorted(self.folds, [fold, fold + 1]))

    def training(self, fold: int) -> np.ndarray | slice:
        return slice(None) if fold == ALL_ROWS else self.folds != fold

    def corner(self, n: int, p: int) -> Self:
        return replace(self, X=np.ascontiguousarray(self.X[:n, :p]), y=self.y[:n])

    def gap(self, point: int, path: Solution, fold: int = ALL_ROWS) -> float:
        """The independent judge's worst relative duality gap along a path."""
        return judge.assess(self._problem(self.ratios[point], fold), path).error

    def _problem(self, ratio: float, fold: int = ALL_ROWS) -> Problem:
        rows, unused = self.training(fold), np.empty(0)
        X, y = self.X[rows], self.y[rows]
        return Problem(X, y, unused, unused, unused, self.loss, "elastic_net", ratio)


@dataclass(frozen=True)
class Source:
    """Where a job's data lies. Unlike a `Workload`, it is cheap to send to another process."""

    name: str
    folder: Path
    small: bool

    @property
    def shape(self) -> tuple[int, int]:
        return _SHAPES[self.name][self.small]

    def generate(self) -> None:
        X = np.lib.format.open_memmap(self._file("X"), "w+", float, self.shape)
        if self.small or self.name in ("tall", "logistic"):
            p = X.shape[1]
            y = _simulate_into(X, p // 3 if self.name == "dense-truth" else min(50, p // 20))
        else:
            problem = Case(self.name if self.name in WIDE else WIDE[0]).build(None)
            X[:], y = problem.X, problem.y
        np.save(self._file("y"), (y > 0).astype(float) if self.name == "logistic" else y)

    def load(self) -> Workload:
        X, y = np.asarray(np.load(self._file("X"), mmap_mode="r")), np.load(self._file("y"))
        X.ravel()[::_PAGE_ENTRIES].sum()  # maps every page before anyone is timed
        if self.name == "tuning":  # one point, then a step in lam, then a step in l1_ratio
            step = 1 + DIFFERENCE_STEP
            ratios, lams = (0.5, 0.5, 0.5 * step), 0.2 * np.array([[1], [step], [1]])
        else:
            n_ratios, n_lams = (3, 20) if self.small else (11, 100)
            # scikit-learn cannot make a path for l1_ratio 0.
            grid = np.arange(1, n_ratios + 1) / n_ratios if self.name in WIDE else np.ones(1)
            path = np.geomspace(1, 1e-4 if self.name == "tall" else 1e-2, n_lams)
            ratios, lams = tuple(grid.tolist()), path / grid[:, None]
        loss = "logistic" if self.name == "logistic" else "squared"
        return Workload(self.name, X, y, loss, ratios, lams)

    def _file(self, array: str) -> Path:
        return self.folder / f"{self.name}-{array}.npy"


def _simulate_into(X: np.ndarray, n_signals: int) -> np.ndarray:
    """Fills X on all cores with mildly correlated unit columns, and returns a noisy response."""
    n, p = X.shape

    def fill(first: int) -> np.ndarray:
        rng, block = np.random.default_rng(first), X[first : first + _BLOCK_ROWS]
        noise = rng.standard_normal((len(block), p + 1))
        noise /= np.hypot(1, _NEIGHBOUR_WEIGHT)
        np.multiply(noise[:, :-1], _NEIGHBOUR_WEIGHT, out=block)
        block += noise[:, 1:]
        signal = block[:, :n_signals].sum(axis=1) / np.sqrt(n_signals)
        return signal + rng.standard_normal(len(block))

    with ThreadPoolExecutor(N_CORES) as pool:
        return np.concatenate(list(pool.map(fill, range(0, n, _BLOCK_ROWS))))
