"""Ridge in closed form: degrees of freedom, leave-one-out error, GCV and covariance."""

from typing import Any

import numpy as np

from jaxreg.analysis.eager import host_job
from jaxreg.analysis.spectrum import Spectrum, Whitened
from jaxreg.backend import Array, as_floats, matmul, namespace, pytree, ratio
from jaxreg.fitting.job import Job
from jaxreg.fitting.options import explains_keywords, options_among
from jaxreg.fitting.paths import choose_lams
from jaxreg.fitting.precision import computation
from jaxreg.losses import LossLike
from jaxreg.penalties import ridge
from jaxreg.penalties.parameters import number
from jaxreg.penalties.sum import coordinatewise_part
from jaxreg.solvers.base import Solver
from jaxreg.storage import Stored
from jaxreg.tracing import is_traced
from jaxreg.typing import ArrayLike, NDArray, PerFeature


@pytree
class RidgeDiagnostics(Stored):
    """Ridge's exact statistics along a grid. Arrays have the lambdas first.

    Attributes:
        lams: the lambdas, in the order given.
        df: the effective degrees of freedom, not counting the intercept.
        loo: the weighted mean squared leave-one-out error.
        gcv: generalized cross-validation: `loo` with every leverage replaced by their mean.
        loo_residuals: each response less its prediction from the other rows, of shape
            (lambdas, *y.shape). NaN in rows of weight zero.
        lam_loo, lam_gcv: the lambdas with the lowest `loo` and the lowest `gcv`.

    Examples:
        >>> X, y = [[1.0, 1.0], [-1.0, 1.0], [1.0, -1.0], [-1.0, -1.0]], [9.0, 1.0, 7.0, 3.0]
        >>> jaxreg.ridge_diagnostics(X, y, [0.0, 1.0]).df.round(6).tolist()
        [2.0, 1.0]
    """

    lams: NDArray
    df: NDArray
    loo: NDArray
    gcv: NDArray
    loo_residuals: NDArray
    lam_loo: NDArray
    lam_gcv: NDArray

    def __repr__(self) -> str:
        if is_traced(self.loo) or np.ndim(self.loo) != 1:
            return f"RidgeDiagnostics(loo of shape {np.shape(self.loo)})"
        return (
            f"RidgeDiagnostics({len(self.lams)} lambdas, "
            f"best loo {np.fmin.reduce(np.asarray(self.loo)):.5g} at lam_loo={self.lam_loo:.4g}, "
            f"best gcv {np.fmin.reduce(np.asarray(self.gcv)):.5g} at lam_gcv={self.lam_gcv:.4g})"
        )


@explains_keywords
def ridge_diagnostics(
    X: ArrayLike,
    y: ArrayLike,
    lams: ArrayLike | None = None,
    *,
    penalty_weights: PerFeature | None = None,
    n_lams: int = 100,
    min_ratio: float | None = None,
    loss: LossLike = "squared",
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    solver: str | Solver = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
) -> RidgeDiagnostics:
    """Degrees of freedom, exact leave-one-out error and GCV of ridge, from one decomposition.

    Leaving a row out keeps the summed-loss penalty ``n * lam`` and any standardization as they
    are on all rows.

    Args:
        X, y, lams, n_lams, min_ratio: as in `path`. `lams` may be traced, but not the data.
        penalty_weights: the `weights` of `ridge`.
        loss, sample_weight, offset, fit_intercept, standardize, solver, tol, max_iter:
            as in `fit`.

    Returns:
        The statistics at each lambda.

    Examples:
        >>> X = np.random.default_rng(0).standard_normal((100, 5))
        >>> y = X @ [3, -2, 0, 0, 0] + np.sin(np.arange(100))
        >>> print(jaxreg.ridge_diagnostics(X, y, [10, 0.001]).lam_loo)
        0.001
    """
    options = options_among(locals())
    with computation() as mode:
        job = host_job(mode, "ridge_diagnostics", X, y, options)
        whitened = _whiten(job, penalty_weights)
        lams = choose_lams(job, lambda lam: ridge(lam, penalty_weights), lams, n_lams, min_ratio)
        spectrum = whitened.spectrum(0.0 if is_traced(lams) else lams.min())
        df, residuals, unexplained = _fits(whitened, spectrum, lams)

        xp, n_rows = namespace(lams), job.data.matrix.shape[0]
        loo = ratio(residuals, unexplained[:, None], xp.nan)
        gcv = ratio(residuals, unexplained.mean(axis=1)[:, None, None], xp.nan)
        errors = [(each * each).sum(axis=-1).mean(axis=-1) for each in (loo, gcv)]
        chosen = [lams[xp.where(xp.isnan(each), xp.inf, each).argmin()] for each in errors]
        loo = loo / whitened.root_weights.astype(loo.dtype)
        if len(whitened.rows) < n_rows:
            counted = job.data.weights > 0
            loo = xp.where(counted, loo[..., np.cumsum(counted) - 1], xp.nan)
        loo = loo[:, 0] if job.data.response.squeeze else loo.mT
        result = RidgeDiagnostics(lams, df, errors[0], errors[1], loo, *chosen)
        return job.deliver(result)


@explains_keywords
def ridge_covariance(
    X: ArrayLike,
    y: ArrayLike,
    lam: float,
    *,
    noise_variance: float | None = None,
    penalty_weights: PerFeature | None = None,
    loss: LossLike = "squared",
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    solver: str | Solver = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
) -> NDArray:
    """The sampling covariance of ridge's coefficients.

    It is ``noise_variance * W X'X W`` with ``W = inv(X'X + n * lam * I)``, for centred X. Sample
    weights count as precisions, scaled to mean 1.

    Args:
        X, y: as in `fit`.
        lam: the strength of the ridge.
        noise_variance: by default, the residual sum of squares over ``trace((I - H)^2)``,
            where H is the hat matrix.
        penalty_weights: the `weights` of `ridge`.
        loss, sample_weight, offset, fit_intercept, standardize, solver, tol, max_iter:
            as in `fit`.

    Returns:
        A matrix of shape (features, features).

    Examples:
        >>> X, y = [[1.0], [-1.0]], [3.0, -3.0]
        >>> jaxreg.ridge_covariance(X, y, 1.0, noise_variance=8.0).round(6).tolist()
        [[1.0]]
    """
    options = options_among(locals())
    with computation() as mode:
        job = host_job(mode, "ridge_covariance", X, y, options)
        if job.data.response.n_outputs != 1:
            raise ValueError("y must be one response: call ridge_covariance for each column")
        whitened, lam = _whiten(job, penalty_weights), number(lam, "lam")
        matrix, spectrum = whitened.solution_map(lam)
        if noise_variance is None:
            noise_variance = _noise_variance(whitened, spectrum, lam, len(whitened.rows))
        per_row = number(noise_variance, "noise_variance") / len(whitened.rows)
        return job.deliver(per_row * (matrix @ matrix.T))


def least_squares_noise_variance(job: Job, n: float) -> float:
    """The usual unbiased estimate, from the unpenalized fit to `n` observations."""
    whitened = _whiten(job, None)
    return _noise_variance(whitened, whitened.spectrum(0.0), 0.0, n)


def _whiten(job: Job, penalty_weights: Any) -> Whitened:
    if not job.data.loss.structure.quadratic:
        raise ValueError(f"loss must be 'squared' for ridge's closed forms, not {job.data.loss}")
    rates: Array = coordinatewise_part(job.bind(ridge(1.0, penalty_weights))).l2
    if is_traced(rates) or np.ndim(rates) > 1:
        raise ValueError("penalty_weights must be one concrete number per feature")
    return Whitened(job.problem, rates * np.ones(job.data.matrix.shape[1]))


def _fits(whitened: Whitened, spectrum: Spectrum, lams: Array) -> tuple[Array, Array, Array]:
    """For each lambda: degrees of freedom, weighted residuals, and one minus each leverage."""
    vectors, values = spectrum
    squares, rotated = vectors * vectors, whitened.target.T @ vectors
    # What least squares leaves. Where it interpolates that must be exactly zero, since the
    # leave-one-out residual is then a ratio of two terms that vanish with lambda.
    outside = 1 - squares.sum(axis=1) - (whitened.free_basis**2).sum(axis=1)
    interpolated = (outside < 1e-11) | (len(values) + whitened.free_basis.shape[1] >= len(vectors))
    outside = np.where(interpolated, 0, outside)
    leftover = np.where(interpolated, 0, whitened.target.T - rotated @ vectors.T)

    xp = namespace(lams)
    vectors, values, squares, rotated, outside, leftover = as_floats(
        (vectors, values, squares, rotated, outside, leftover), xp, lams.dtype
    )
    lams = lams[:, None] + xp.finfo(lams.dtype).eps ** 2 * values.min(initial=1.0)
    removed = lams / (values + lams)
    shrunk = (removed[:, None] * rotated).reshape(len(lams) * len(rotated), len(values))
    residuals = leftover + matmul(shrunk, vectors.T).reshape(len(lams), *leftover.shape)
    df = (values / (values + lams)).sum(axis=1) + whitened.n_free_features
    return df, residuals, outside + matmul(removed, squares.T)


def _noise_variance(whitened: Whitened, spectrum: Spectrum, lam: float, n: float) -> float:
    values = spectrum.values
    freedom = n - whitened.free_basis.shape[1] - len(values) + ((lam / (values + lam)) ** 2).sum()
    if freedom <= 0:
        raise ValueError(
            "noise_variance must be given: least squares fits y exactly, so it cannot be estimated"
        )
    return float(n * (_fits(whitened, spectrum, np.array([lam]))[1] ** 2).sum() / freedom)
