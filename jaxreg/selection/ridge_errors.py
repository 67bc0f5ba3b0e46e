"""Ridge for many responses: held-out squared errors without any fit, and a lambda for each.

In the eigenvectors of a fold's Gram matrix, a fit is ``s * c``, with ``s_i = 1 / (e_i + lam)``. If
Z holds the held-out rows in that basis and ``M = Z'Z``, the error is

    y'y - 2 sum_i (Z'y)_i c_i s_i + sum_ij M_ij c_i c_j s_i s_j.

By partial fractions, ``s_i s_j = (s_i - s_j) / (e_j - e_i)``. So the last sum needs one product
with M for all lambdas together, where predictions would need one for each.
"""

from typing import Self

import numpy as np

from jaxreg import threads
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem
from jaxreg.solvers.solution import Solution, to_bits
from jaxreg.solvers.spectral import Spectral, Spectrum, ridge_rates, weighted_rows

_CLOSE = 1e-5  # eigenvalues this near, relatively, count as equal, with an error of its square
_CANCELLED = 1e-4  # an error under this share of y'y has lost digits, and is computed directly


class ManyRidges:
    """The last fold of `problem` is of all rows. `rates` has shape (lambdas, features or 1)."""

    def __init__(self, problem: Problem, rates: np.ndarray) -> None:
        self._problem, self._lams = problem, rates.max(axis=-1)
        self._unit = np.sqrt(self._lams[0] / rates[0])  # turns each feature's rate into lambda

    @classmethod
    def of(cls, problem: Problem, penalty: Penalty) -> Self | None:
        """None unless X is dense and the penalty is one ridge for every fold and response."""
        if problem.design.matrix.density < 1 or not Spectral().supports(problem, penalty):
            return None
        rates = ridge_rates(penalty)
        if len(rates) > 1 or rates.shape[2] > 1 or not (np.isfinite(rates) & (rates > 0)).all():
            return None
        return cls(problem, rates[0, :, 0])

    def errors(self, held_out: np.ndarray) -> np.ndarray | None:
        """Shape (folds, outputs, lambdas), or None if rounding would spoil them."""
        folds = range(len(held_out))
        found = threads.run(lambda f: self._errors(f, held_out[f]), folds, threads.available())
        return None if any(each is None for each in found) else np.array(found)

    def fits(self, chosen: np.ndarray, tol: float, dtype: np.dtype) -> Solution | None:
        """One lane for each row of `chosen`, which holds the position of each response's lambda."""
        problem, lams = self._problem.select([-1]), self._lams[chosen]
        fold = Spectrum(problem, self._unit)
        # A ridge's duality gap is its squared gradient over twice lambda, and only the error of
        # the decomposition keeps that gradient from zero.
        values, vectors, rotated = fold.eigen
        error = ((fold.gram @ vectors - vectors * values) ** 2).sum()
        error *= 1 if fold.columns is None else values[-1]
        lengths = np.take_along_axis((values + self._lams[:, None]) ** -2 @ rotated.T**2, chosen, 0)
        gap = error * (lengths / lams).sum(axis=-1)[None] / (2 * problem.null_objective.item())
        if fold.loses(lams.min()) or not (gap <= tol).all():
            return None
        coef = fold.fits(lams[..., None], dtype)
        coef *= self._unit.astype(dtype)
        zero = np.zeros(gap.shape, np.int32)
        intercept = problem.null_intercept + 0 * lams[..., None]
        return Solution(coef[None], intercept, gap, zero, zero, zero + to_bits(["Spectral"]))

    def _errors(self, index: int, held_out: np.ndarray) -> np.ndarray | None:
        problem, lams = self._problem.select([index]), self._lams
        if not held_out.any():
            return np.full((problem.n_outputs, len(lams)), np.nan)
        fold = Spectrum(problem, self._unit)
        if fold.loses(lams.min()):
            return None
        new, truth = weighted_rows(problem, held_out, self._unit)
        values, vectors, c = fold.eigen
        z = (new.T if fold.columns is None else new.T @ fold.columns) @ vectors

        s, m, apart = 1 / (values[:, None] + lams), z.T @ z, values[:, None] - values
        close = abs(apart) <= _CLOSE * (np.maximum(values, values[:, None]) + lams.min())
        linear = c @ np.divide(m, apart, out=np.zeros_like(m), where=~close)
        linear -= truth @ z
        square = m.diagonal() * c
        np.fill_diagonal(close, False)
        tied = np.flatnonzero(close.any(axis=0))
        square[:, tied] += c[:, tied] @ (m * close)[np.ix_(tied, tied)]
        linear *= c
        square *= c
        total = np.vecdot(truth, truth)
        errors = total[:, None] + linear @ (2 * s) + square @ (s * s)
        if len(small := np.flatnonzero(errors.min(axis=1) < _CANCELLED * total)):
            misses = (c[small] @ (z * each).T - truth[small] for each in s.T)
            errors[small] = np.transpose([np.vecdot(miss, miss) for miss in misses])
        return errors
