"""`Lasso` and `ElasticNet`."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from sklearn.base import MultiOutputMixin
from sklearn.utils.metadata_routing import UNUSED

from jaxreg.estimators.base import Iterative, Regressor, with_sign
from jaxreg.penalties import Penalty, elastic_net, lasso
from jaxreg.penalties.parameters import number
from jaxreg.typing import ArrayLike, PerFeature


@dataclass(eq=False, repr=False, kw_only=True)
class SparseRegressor(Regressor, Iterative):
    penalty_weights: PerFeature | None = None
    positive: bool = False
    precompute: bool | str | ArrayLike = False
    copy_X: bool = True
    random_state: int | np.random.RandomState | None = None
    selection: str = "cyclic"

    @property
    def sparse_coef_(self) -> scipy.sparse.csr_matrix:
        """`coef_` as a sparse matrix."""
        return scipy.sparse.csr_matrix(np.atleast_2d(self.coef_))

    @property
    def dual_gap_(self) -> Any:
        """The duality gap, relative to the intercept-only objective.

        Several targets are fitted together, and each gets their common gap.
        """
        return np.full(self.coef_.shape[:-1], float(self.model_.gap))[()]

    def _penalty(self, alpha: Any, l1_ratio: Any = 1.0) -> Penalty:
        weights = self.penalty_weights
        is_lasso = number(l1_ratio, "l1_ratio", high=1.0) == 1
        plain = lasso(alpha, weights) if is_lasso else elastic_net(alpha, l1_ratio, weights)
        return with_sign(plain, self.positive)


@dataclass(eq=False, repr=False, kw_only=True)
class ElasticNet(MultiOutputMixin, SparseRegressor):
    """scikit-learn's ElasticNet: the mean squared loss plus ``elastic_net(alpha, l1_ratio)``.

    `precompute`, `copy_X`, `random_state` and `selection` steer scikit-learn's solver. They are
    accepted and have no effect.

    Args:
        standardize, max_iter, tol: as in `jaxreg.fit`.
        penalty_weights: one weight per feature, or weights by column name.
        warm_start: start each fit from `coef_` and `intercept_`.

    Examples:
        >>> from jaxreg.estimators import ElasticNet
        >>> X, y = [[1.0, 1.0], [-1.0, 1.0], [1.0, -1.0], [-1.0, -1.0]], [9.0, 1.0, 7.0, 3.0]
        >>> ElasticNet(2.0).fit(X, y).coef_.round(6).tolist()
        [1.0, 0.0]
    """

    __metadata_request__fit: ClassVar[dict[str, str]] = {"check_input": UNUSED}

    alpha: float = field(default=1.0, kw_only=False)
    l1_ratio: float = 0.5
    warm_start: bool = False

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        check_input: bool = True,
    ) -> Self:
        """Fit one response, or each column of `y`. `check_input` has no effect."""
        X, y, sample_weight = self._checked(X, y, sample_weight)
        penalty = self._penalty(number(self.alpha, "alpha"), self.l1_ratio)
        return self._fit_penalty(X, y, penalty, self._options(sample_weight))


@dataclass(eq=False, repr=False, kw_only=True)
class Lasso(ElasticNet):
    """scikit-learn's Lasso: the mean squared loss plus ``lasso(alpha)``. See `ElasticNet`.

    Examples:
        >>> from jaxreg.estimators import Lasso
        >>> X, y = [[1.0, 1.0], [-1.0, 1.0], [1.0, -1.0], [-1.0, -1.0]], [9.0, 1.0, 7.0, 3.0]
        >>> Lasso(1.0).fit(X, y).coef_.round(6).tolist()
        [2.0, 0.0]
    """

    l1_ratio: float = field(default=1.0, init=False)
