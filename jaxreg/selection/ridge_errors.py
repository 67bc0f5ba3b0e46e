"""Ridge for many responses: held-out squared errors without any fit, and a lambda for each.

In the eigenvectors of a fold's Gram matrix, a fit is ``s * c``, with ``s_i = 1 / (e_i + lam)``. If
Z holds the held-out rows in that basis and ``M = Z'Z``, the error is

    y'y - 2 sum_i (Z'y)_i c_i s_i + sum_ij M_ij c_i c_j s_i s_j.

By partial fractions, ``s_i s_j = (s_i - s_j) / (e_j - e_i)``. So the last sum needs one product
with M for all lambdas together, where predictions would need one for each.
"""

from typing import NamedTuple, Self

import numpy as np

from jaxreg import threads
from jaxreg.linalg.cholesky import SMALLEST_PIVOT
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem
from jaxreg.solvers.solution import Solution, to_bits
from jaxreg.solvers.spectral import Spectral, ridge_rates

_CLOSE = 1e-5  # eigenvalues this near, relatively, count as equal, with an error of its square
_CANCELLED = 1e-4  # an error under this share of y'y has lost digits, and is computed directly


class _Spectrum(NamedTuple):
    """One fold's weighted rows, and its smaller Gram matrix: of the columns or of the rows."""

    columns: np.ndarray
    right: np.ndarray  # X'y, or y for the rows' Gram
    gram: np.ndarray
    values: np.ndarray
    vectors: np.ndarray

    @property
    def wide(self) -> bool:
        return len(self.columns) > len(self.gram)


class ManyRidges(NamedTuple):
    """The last fold of `problem` is of all rows."""

    problem: Problem
    lams: np.ndarray
    unit: np.ndarray  # turns each feature's rate into lambda

    @classmethod
    def of(cls, problem: Problem, penalty: Penalty) -> Self | None:
        """None unless X is dense and the penalty is one ridge for every fold and response."""
        if problem.design.matrix.density < 1 or not Spectral().supports(problem, penalty):
            return None
        rates = ridge_rates(penalty)
        if len(rates) > 1 or rates.shape[2] > 1 or not (np.isfinite(rates) & (rates > 0)).all():
            return None
        lams = rates[0, :, 0].max(axis=-1)
        return cls(problem, lams, np.sqrt(lams[0] / rates[0, 0, 0]))

    def errors(self, held_out: np.ndarray) -> np.ndarray | None:
        """Shape (folds, lambdas, outputs), or None if rounding would spoil them."""
        folds = range(len(held_out))
        found = threads.run(lambda f: self._errors(f, held_out[f]), folds, threads.available())
        return None if any(each is None for each in found) else np.array(found)

    def fits(self, chosen: np.ndarray) -> Solution | None:
        """One lane for each row of `chosen`, which holds the position of each response's lambda."""
        if (fold := self._spectrum(-1)) is None:
            return None
        problem, lams = self.problem.select([-1]), self.lams[chosen][..., None]
        solved = (fold.right.T @ fold.vectors / (fold.values + lams)) @ fold.vectors.T
        coef = solved @ fold.columns.T if fold.wide else solved
        coef *= self.unit
        # A ridge's duality gap is its squared gradient over twice lambda.
        residual = solved @ fold.gram + lams * solved - fold.right.T
        squares = np.vecdot(residual, residual) * (fold.values[-1] if fold.wide else 1)
        gap = (squares / lams[..., 0]).sum(axis=-1)[None] / (2 * problem.null_objective.item())
        zero, intercept = np.zeros(gap.shape, np.int32), problem.null_intercept + 0 * lams
        return Solution(
            coef[None], intercept, gap, zero + (gap > 1e-6), zero, zero + to_bits(["Spectral"])
        )

    def _weighted(self, fold: int, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        problem, rows = self.problem.select([fold]), np.flatnonzero(weights)
        root = np.sqrt(weights[rows] / weights.sum())
        target = problem.y.T[rows]
        target -= problem.null_intercept[0, 0].T
        target *= root[:, None]
        return problem.design.take_rows(rows).columns()[0, 0] * self.unit[:, None] * root, target

    def _spectrum(self, fold: int) -> _Spectrum | None:
        columns, target = self._weighted(fold, self.problem.raw_weights[fold])
        wide = len(columns) > len(target)
        gram = columns.T @ columns if wide else columns @ columns.T
        values, vectors = np.linalg.eigh(gram)
        if values[0] + self.lams.min() < SMALLEST_PIVOT * values[-1]:
            return None
        return _Spectrum(columns, target if wide else columns @ target, gram, values, vectors)

    def _errors(self, index: int, held_out: np.ndarray) -> np.ndarray | None:
        if not held_out.any():
            return np.full((len(self.lams), self.problem.n_outputs), np.nan)
        if (fold := self._spectrum(index)) is None:
            return None
        (new, truth), values = self._weighted(index, held_out), fold.values
        z = (new.T @ fold.columns if fold.wide else new.T) @ fold.vectors
        c = fold.vectors.T @ fold.right

        s, m, apart = 1 / (values + self.lams[:, None]), z.T @ z, values - values[:, None]
        close = abs(apart) <= _CLOSE * (np.maximum(values, values[:, None]) + self.lams.min())
        linear = np.divide(m, apart, out=np.zeros_like(m), where=~close) @ c
        linear -= z.T @ truth
        square = m.diagonal()[:, None] * c
        np.fill_diagonal(close, False)
        tied = np.flatnonzero(close.any(axis=0))
        square[tied] += (m * close)[np.ix_(tied, tied)] @ c[tied]
        linear *= c
        square *= c
        total = np.einsum("ij,ij->j", truth, truth)
        errors = total + (2 * s) @ linear + (s * s) @ square
        if len(small := np.flatnonzero(errors.min(axis=0) < _CANCELLED * total)):
            misses = ((z * each) @ c[:, small] - truth[:, small] for each in s)
            errors[:, small] = [(miss**2).sum(axis=0) for miss in misses]
        return errors
