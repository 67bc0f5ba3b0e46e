"""`Ridge`, in scikit-learn's scaling."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin

from jaxreg.estimators.base import Iterative, Regressor, check_alphas, with_sign
from jaxreg.fitting.alignment import Names, column_names
from jaxreg.fitting.arrays import to_numbers
from jaxreg.fitting.inputs import weights_and_unit
from jaxreg.fitting.regression import fit
from jaxreg.fitting.results import Fit
from jaxreg.penalties import ridge
from jaxreg.solvers.base import Solver
from jaxreg.typing import ArrayLike, PerFeature

_SCIKIT_LEARN_SOLVERS = ("svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")


@dataclass(eq=False, repr=False, kw_only=True)
class Ridge(MultiOutputMixin, Regressor, Iterative):
    """scikit-learn's Ridge: ``|y - X b|^2 + alpha |b|^2``, which is ``ridge(alpha / n)``.

    With sample weights, n is their sum. `copy_X` and `random_state` have no effect.

    Args:
        alpha: a number, or one for each response.
        standardize, max_iter, tol: as in `jaxreg.fit`.
        penalty_weights: one weight per feature, or weights by column name.
        solver: as in `jaxreg.fit`; scikit-learn's names mean "auto".

    Examples:
        >>> from jaxreg.estimators import Ridge
        >>> X, y = [[1.0, 1.0], [-1.0, 1.0], [1.0, -1.0], [-1.0, -1.0]], [9.0, 1.0, 7.0, 3.0]
        >>> Ridge(4.0).fit(X, y).coef_.round(6).tolist()[0]
        1.5
    """

    alpha: ArrayLike = field(default=1.0, kw_only=False)
    penalty_weights: PerFeature | None = None
    positive: bool = False
    solver: str | Solver = "auto"
    copy_X: bool = True
    random_state: int | np.random.RandomState | None = None

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit one response, or each column of `y`."""
        X, y, sample_weight = self._checked(X, y, sample_weight)
        self.solver_ = "auto" if self.solver in _SCIKIT_LEARN_SOLVERS else self.solver
        lams = check_alphas(self.alpha, "alpha") / row_weights(X, sample_weight).sum()
        options = self._options(sample_weight, solver=self.solver_)

        def fit_one(y: Any, lam: float) -> Fit:
            penalty = with_sign(ridge(lam, self.penalty_weights), self.positive)
            return self._call(fit, X, y, penalty, **options)

        if len(lams) == 1:
            return self._adopt(fit_one(y, lams[0]))
        names, y = column_names(y), to_numbers(y, "y")
        if y.shape[1:] != lams.shape:
            raise ValueError(f"alpha has {len(lams)} values, but y has shape {y.shape}")
        return self._adopt(_side_by_side(list(map(fit_one, y.T, lams)), names))


def row_weights(X: Any, sample_weight: Any) -> np.ndarray:
    """Checked weights in their own units, which a summed loss depends on."""
    relative, unit = weights_and_unit(sample_weight, X.shape[0])
    return relative * unit


def _side_by_side(fits: list[Fit], names: Names) -> Fit:
    return dataclasses.replace(
        fits[0],
        coef=np.column_stack([each.coef for each in fits]),
        intercept=np.array([each.intercept for each in fits]),
        converged=np.asarray(all(each.converged for each in fits)),
        gap=np.max([each.gap for each in fits]),
        n_iter=np.max([each.n_iter for each in fits]),
        single_output=False,
        response_names=names,
    )
