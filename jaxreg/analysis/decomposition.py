"""Expected prediction error as noise, variance and squared bias, by simulation."""

from typing import Any, cast

import numpy as np

from jaxreg.analysis.eager import host_job
from jaxreg.backend import pytree
from jaxreg.fitting.alignment import column_names
from jaxreg.fitting.arrays import to_numbers
from jaxreg.fitting.inputs import check_new_data
from jaxreg.fitting.options import check_count, explains_keywords, options_among
from jaxreg.fitting.paths import choose_lams
from jaxreg.fitting.precision import computation
from jaxreg.fitting.regression import path
from jaxreg.losses import LossLike, resolve
from jaxreg.penalties import Family
from jaxreg.penalties.parameters import in_column_order, is_by_name, number
from jaxreg.solvers.base import Solver
from jaxreg.storage import Stored
from jaxreg.typing import ArrayLike, Device, NDArray


@pytree
class ErrorDecomposition(Stored):
    """The expected squared error of predicting a new response, at each lambda.

    Attributes:
        lams: the lambdas.
        error: ``noise + variance + squared_bias``.
        noise: the variance of a new response, which no model removes.
        variance: how much the prediction changes from one training set to the next.
        squared_bias: how far the average prediction is from the truth.

    Examples:
        >>> parts = jaxreg.error_decomposition(np.c_[0:8], [1], jaxreg.ridge, [1.0], n_draws=5)
        >>> np.allclose(parts.error, parts.noise + parts.variance + parts.squared_bias)
        True
    """

    lams: NDArray
    error: NDArray
    noise: NDArray
    variance: NDArray
    squared_bias: NDArray

    def __repr__(self) -> str:
        i = self.error.argmin()
        return (
            f"ErrorDecomposition({len(self.lams)} lambdas, lowest error {self.error[i]:.4g} at "
            f"lam={self.lams[i]:.4g}: noise {self.noise:.4g} + variance {self.variance[i]:.4g} "
            f"+ squared bias {self.squared_bias[i]:.4g})"
        )


@explains_keywords
def error_decomposition(
    X: ArrayLike,
    coef: ArrayLike,
    family: Family,
    lams: ArrayLike | None = None,
    *,
    noise_variance: float = 1.0,
    X_test: ArrayLike | None = None,
    n_draws: int = 200,
    seed: int = 0,
    loss: LossLike = "squared",
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    solver: str | Solver = "auto",
    device: Device | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
) -> ErrorDecomposition:
    """Split prediction error along a path, by fitting simulated training sets.

    Each set has the rows `X` and the response ``X @ coef`` plus normal noise.

    Args:
        X, family: as in `path`.
        coef: the true coefficients.
        lams: by default, the grid of `path` for the first training set.
        noise_variance: of the simulated responses.
        X_test: the rows to average the error over; by default `X`.
        n_draws: how many training sets to simulate.
        seed: of their noise.
        loss, sample_weight, fit_intercept, standardize, solver, device, tol, max_iter: as in `fit`.

    Returns:
        The noise, variance and squared bias at each lambda.

    Examples:
        >>> X = np.random.default_rng(0).standard_normal((30, 3))
        >>> parts = jaxreg.error_decomposition(X, [1, 1, 1], jaxreg.ridge, [0, 1], n_draws=20)
        >>> bool(parts.variance[1] < parts.variance[0])
        True
    """
    options = options_among(locals())
    check_count(n_draws, "n_draws")
    if n_draws < 2:
        raise ValueError("n_draws must be at least 2")
    if not resolve(loss).structure.residual_only:
        raise ValueError(f"error_decomposition needs a squared or Huber loss, not {loss!r}")
    noise_variance = number(noise_variance, "noise_variance")
    if (names := column_names(X)) and is_by_name(coef):
        coef = in_column_order(dict(cast(Any, coef)), names, "coef", 0.0)
    coef = np.asarray(to_numbers(coef, "coef"), float)
    if coef.shape != np.shape(X)[1:] or not np.isfinite(coef).all():
        raise ValueError(
            f"coef must be one finite number for each column of X, whose shape is {np.shape(X)}"
        )
    with computation() as mode:
        signal = np.asarray(check_new_data(X, None, None, (1, len(coef)))[0].dot(coef))
        noise = np.random.default_rng(seed).standard_normal((int(n_draws), len(signal)))
        responses = signal + np.sqrt(noise_variance) * noise
        job = host_job(mode, "error_decomposition", X, responses[0], options)
        lams = choose_lams(job, family, lams, 100, None)
        X_test = X if X_test is None else X_test
        test_rows = check_new_data(X_test, None, job.data.names, (1, len(coef)))[0]
        truth = np.asarray(test_rows.dot(coef))

        total, squares = 0.0, 0.0
        for y in responses:
            errors = np.asarray(path(X, y, family, lams, **options).predict(X_test), float) - truth
            total, squares = total + errors, squares + errors**2
        mean_square = np.mean((total / n_draws) ** 2, axis=-1)
        variance = np.maximum(np.mean(squares, axis=-1) - n_draws * mean_square, 0) / (n_draws - 1)
        # The average of finitely many draws is itself noisy, which would pass for bias.
        squared_bias = np.maximum(mean_square - variance / n_draws, 0)
        error = noise_variance + variance + squared_bias
        noise = np.asarray(noise_variance, float)
        result = ErrorDecomposition(lams, error, noise, variance, squared_bias)
        return job.deliver(result)
