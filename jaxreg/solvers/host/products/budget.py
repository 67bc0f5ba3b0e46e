"""When products with the columns are cheaper than a stored Hessian."""

import numpy as np

from jaxreg.designs import Matrix
from jaxreg.penalties import Penalty
from jaxreg.solvers.host.products.orthants import is_piecewise_quadratic


class ProductBudget:
    """Goes by how many products the last working set took.

    Its rough costs, in microseconds, decide speed only.
    """

    def __init__(self) -> None:
        self._expected = 50.0
        self.hessians = 1.5  # that the last stored attempt formed in each fold

    def allowance(
        self, matrix: Matrix, columns: Matrix, penalty: Penalty, coef: np.ndarray, size: int
    ) -> int:
        """The products to try on `columns` of `matrix` before storing a Hessian of `size`, or 0."""
        if not is_piecewise_quadratic(penalty):
            return 0
        n, (folds, n_lams, k, m) = matrix.shape[0], coef.shape
        lanes, stored = n_lams * k, columns.n_stored / (1 if m == matrix.shape[1] else folds)
        product = 200 / folds + lanes * (n + 8 * m) / 600
        if stored < n * m:
            product += (2 + lanes) * stored / 2000
            forming = stored**2 / n / 100 + size**2 / 50
        else:
            product += (4 + lanes) * stored / 25_000
            if any(term.kind == "l1" for term in penalty.terms):
                product *= 2.5  # dense columns are correlated, and faces then change slowly
            forming = n * size * (min(size, 4 * n) / (80_000 if k == 1 else 40_000) + 1 / 500)
        rank = min(size, 2 * n * k)
        forming += rank**3 / 60_000
        iterations = 100 * (40 / folds + n_lams * size / 100 + (4 + n_lams) * size * rank / 30_000)
        even = (self.hessians * forming + self.hessians**0.5 * iterations) / product
        return int(1.5 * even) if even > self._expected else 0

    def record(self, n_products: int, error: np.ndarray) -> None:
        if error.max() > 100:  # far from done, so they are not worth trying again soon
            self._expected = 1.5 * n_products
        else:  # one hard fold says little about the next
            self._expected += 0.3 * (n_products - self._expected)
