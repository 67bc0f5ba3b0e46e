"""What a contender is given and what it returns, with their form on disk.

Contenders run in their own processes, one of them in R, so arrays travel as raw float64.
"""

import json
import os
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse

Job = Literal["fit", "path", "cv", "loo"]
Matrix = Any  # a NumPy array or a SciPy CSC matrix

CORES = os.sched_getaffinity(0)
N_CORES = len(CORES)
N_FOLDS = 10
GROUP_SIZE = 5
CONCAVITY = {"mcp": 3.0, "scad": 3.7}


@dataclass(frozen=True)
class Problem:
    X: Matrix
    y: np.ndarray
    lams: np.ndarray
    folds: np.ndarray
    slope_weights: np.ndarray
    loss: str
    penalty: str
    l1_ratio: float

    def rows(self, keep: np.ndarray) -> Self:
        """The problem on a subset of rows, still stored by column."""
        X = self.X[keep] if sparse.issparse(self.X) else self.X.T.compress(keep, axis=1).T
        return replace(self, X=X, y=self.y[keep], folds=self.folds[keep])

    def save(self, folder: Path) -> None:
        _save(folder, {field.name: getattr(self, field.name) for field in fields(self)})

    @classmethod
    def load(cls, folder: Path) -> Self:
        values = _load(folder)
        return cls(**values | {"folds": values["folds"].astype(int)})


@dataclass(frozen=True)
class Solution:
    """Fits on all rows, one per entry of `lams`, or the leave-one-out errors at `lams`."""

    lams: np.ndarray
    coef: np.ndarray | None = None
    intercept: np.ndarray | None = None
    loo: np.ndarray | None = None

    def save(self, folder: Path) -> None:
        arrays = {name: value for name, value in vars(self).items() if value is not None}
        _save(folder, {name: np.asarray(value) for name, value in arrays.items()})

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**_load(folder))


def _save(folder: Path, values: dict[str, Any]) -> None:
    folder.mkdir(exist_ok=True)
    index: dict[str, dict[str, Any]] = {"scalars": {}, "dense": {}, "sparse": {}}
    for name, value in values.items():
        if sparse.issparse(value):
            index["sparse"][name] = value.shape
            for part in ("data", "indices", "indptr"):
                getattr(value, part).astype(float).tofile(folder / f"{name}.{part}")
        elif isinstance(value, np.ndarray):
            index["dense"][name] = value.shape
            np.asarray(value, float).ravel(order="F").tofile(folder / name)
        else:
            index["scalars"][name] = value
    (folder / "index.json").write_text(json.dumps(index))


def _load(folder: Path) -> dict[str, Any]:
    index = json.loads((folder / "index.json").read_text())
    values = index.get("scalars", {})
    for name, shape in index["dense"].items():
        values[name] = np.fromfile(folder / name).reshape(shape, order="F")
    for name, shape in index.get("sparse", {}).items():
        data, indices, indptr = (
            np.fromfile(folder / f"{name}.{part}") for part in ("data", "indices", "indptr")
        )
        values[name] = sparse.csc_matrix(
            (data, indices.astype(np.int32), indptr.astype(np.int32)), shape
        )
    return values
