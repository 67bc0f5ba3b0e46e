"""When Hessian products with sparse columns are cheaper than a stored Hessian."""

import numpy as np

from jaxreg.designs import Matrix
from jaxreg.penalties import Penalty
from jaxreg.solvers.host.orthants import is_piecewise_quadratic


class ProductBudget:
    """Goes by how many products the last working set took.

    Its rough costs, in microseconds, decide speed only.
    """

    def __init__(self) -> None:
        self._expected = 50.0
        self.hessians = 1.0  # that the last stored attempt formed in each fold

    def allowance(self, columns: Matrix, penalty: Penalty, coef: np.ndarray, size: int) -> int:
        """The products to try for `coef` on `columns` before storing a Hessian of `size`, or 0."""
        (n, m), (folds, n_lams, k, _) = columns.shape, coef.shape
        stored = columns.n_stored / folds
        if not is_piecewise_quadratic(penalty) or stored >= n * m / folds:
            return 0
        product = 200 / folds + k * ((2 + n_lams) * stored / 2000 + n_lams * (n + 8 * m) / 600)
        forming = stored**2 / n / 100 + size**2 / 50 + size**3 / 60_000
        iterations = 100 * (40 / folds + n_lams * (size / 100 + size**2 / 20_000))
        even = (self.hessians * forming + self.hessians**0.5 * iterations) / product
        return int(2 * even) if even > self._expected else 0

    def record(self, n_products: int, error: np.ndarray) -> None:
        self._expected = max(n_products * (1.5 if (error > 1).any() else 1), 0.7 * self._expected)
