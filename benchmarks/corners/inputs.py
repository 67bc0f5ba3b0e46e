"""Simulated data of each shape, with a response for each loss."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

SHAPES = {
    "small": (100, 10),
    "wide": (100, 1000),
    "tall": (5000, 40),
    "correlated": (300, 100),
    "sparse": (600, 2000),
}
_N_SIGNALS = 8


@dataclass(frozen=True)
class Inputs:
    X: Any
    y: np.ndarray
    coef: np.ndarray


def simulate(shape: str, size: tuple[int, int], loss: str, dtype: str, seed: int) -> Inputs:
    rng, (n, p) = np.random.default_rng(seed), size
    if shape == "sparse":  # like word counts: a few columns are far fuller than the rest
        columns = (p * rng.random(25 * n) ** 3).astype(int)
        rows = rng.integers(n, size=len(columns))
        index = (rows.astype(np.int32), columns.astype(np.int32))
        X = sparse.csr_array((rng.exponential(size=len(rows)), index), size)
    else:
        shared = 0.95 if shape == "correlated" else 0.1
        X = rng.normal(0, np.sqrt(1 - shared), size) + rng.normal(0, np.sqrt(shared), (n, 1))
    coef = np.zeros((p, 4))
    coef[:_N_SIGNALS] = rng.standard_normal((min(p, _N_SIGNALS), 4))
    coef *= 1.5 / (X @ coef).std(axis=0)
    eta = X @ coef
    y = _response(loss, eta - eta.mean(axis=0), rng)
    return Inputs(X.astype(dtype), y.astype(dtype), coef[:, 0])


def _response(loss: str, etas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    eta = etas[:, 0]
    match loss:
        case "multitask":
            return etas + rng.standard_normal(etas.shape)
        case "huber":
            return eta + rng.standard_t(2, len(eta))
        case "logistic":
            return eta + rng.logistic(size=len(eta)) > 0
        case "multinomial":
            return (etas + rng.gumbel(size=etas.shape)).argmax(axis=1)
        case "poisson":
            return rng.poisson(np.exp(np.minimum(eta / 2, 4)))
        case "cox":
            return np.c_[rng.exponential(np.exp(-eta / 2)).round(2), rng.random(len(eta)) < 0.7]
    return eta + rng.standard_normal(len(eta))
