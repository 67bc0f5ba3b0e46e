"""Simulated and real data, before standardization."""

import csv
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.problem import Matrix

Data = tuple[Matrix, np.ndarray]


def load(name: str, folder: Path | None) -> Data:
    """X and y. Raises FileNotFoundError for real data that `folder` does not hold."""
    if name in _SIMULATED:
        return _SIMULATED[name]()
    if folder is None:
        raise FileNotFoundError(f"{name} needs --data")
    return _REAL[name](folder)


def _simulate(n: int, p: int, rho: float, signal: Sequence[float], scatter: bool = False) -> Data:
    """Standard normal columns with correlation rho^|i-j|, and unit noise."""
    rng = np.random.default_rng(0)
    columns = rng.standard_normal((p, n))
    for j in range(1, p):
        columns[j] = rho * columns[j - 1] + np.sqrt(1 - rho**2) * columns[j]
    support = rng.choice(p, len(signal), replace=False) if scatter else np.arange(len(signal))
    return columns.T, np.asarray(signal) @ columns[support] + rng.standard_normal(n)


def _dense(name: str, folder: Path) -> Data:
    with np.load(folder / f"{name}.npz") as file:
        return file["X"], file["y"].astype(float)


def _sparse(name: str, folder: Path) -> Data:
    X = sparse.csc_matrix(sparse.load_npz(folder / f"{name}_X.npz"), dtype=float)
    return X, np.load(folder / f"{name}_y.npy")


def _table(
    name: str,
    folder: Path,
    response: Sequence[str],
    categorical: Sequence[str] = (),
    drop: Sequence[str] = (),
) -> Data:
    with open(folder / f"{name}.csv", newline="") as file:
        header, *rows = csv.reader(file)
    text = dict(zip(header, np.array(rows).T, strict=True))

    def encode(column: str) -> np.ndarray:
        values = text[column]
        if column in categorical:  # the first level is the reference
            return (values[:, None] == np.unique(values)[1:]).astype(float)
        return values.astype(float)

    features = [column for column in header if column not in (*response, *drop)]
    X, y = (np.column_stack([encode(c) for c in columns]) for columns in (features, response))
    return X, y.squeeze()


_SIMULATED: dict[str, Callable[[], Data]] = {
    "sparse-truth": partial(_simulate, 1000, 5000, 0.0, [1] * 15),
    "dense-truth": partial(_simulate, 1000, 5000, 0.0, [1] * 1500),
    "correlated": partial(_simulate, 100, 50, 0.7, [10, 10, 5, 5] + [1] * 10),
    "tall": partial(_simulate, 20000, 500, 0.7, [1] * 50, scatter=True),
    "wide": partial(_simulate, 300, 10000, 0.9, [1] * 20, scatter=True),
    "small-wide": partial(_simulate, 200, 2000, 0.5, [1] * 20),
    "small-tall": partial(_simulate, 5000, 200, 0.5, [1] * 20),
}

_REAL: dict[str, Callable[[Path], Data]] = {
    **{n: partial(_dense, n) for n in ("riboflavin", "wheat", "mice", "golub", "zip_train")},
    **{n: partial(_sparse, n) for n in ("imdb", "knex")},
    "boston": partial(_table, "Boston", response=["medv"]),
    "spam": partial(_table, "spam", response=["spam"], categorical=["spam"]),
    "veteran": partial(_table, "veteran", response=["time", "status"], categorical=["celltype"]),
    "bikeshare": partial(
        _table,
        "Bikeshare",
        response=["bikers"],
        categorical=["season", "mnth", "hr", "weekday", "weathersit"],
        drop=["casual", "registered"],
    ),
}
