"""AIC and BIC along a path."""

import numpy as np

from jaxreg.analysis.degrees_of_freedom import degrees_of_freedom
from jaxreg.analysis.eager import host_job, require_concrete
from jaxreg.analysis.ridge_theory import least_squares_noise_variance
from jaxreg.backend import pytree
from jaxreg.fitting.job import Job
from jaxreg.fitting.options import explains_keywords, options_among
from jaxreg.fitting.paths import choose_lams, path_request, solving_order
from jaxreg.fitting.precision import computation
from jaxreg.fitting.results import Fit, Path
from jaxreg.losses import LossLike
from jaxreg.penalties import Family, lanes
from jaxreg.penalties.parameters import number
from jaxreg.selection.choice import check_some_exist, only_converged
from jaxreg.solvers.base import Solver
from jaxreg.storage import Stored
from jaxreg.typing import ArrayLike, Device, NDArray


@pytree
class InformationCriteria(Stored):
    """AIC and BIC at each lambda, less the terms that are the same for every model.

    Attributes:
        lams, path: the lambdas and their fits.
        df: the degrees of freedom, not counting the intercept.
        aic: ``deviance / noise_variance + 2 * df``.
        bic: ``deviance / noise_variance + log(n) * df``.
        noise_variance: the value used.
        lam_aic, lam_bic, best_aic, best_bic: the lambda and the fit that each criterion prefers.

    Examples:
        >>> X, y = np.c_[0:8], [0, 2, 1, 4, 3, 5, 7, 6]
        >>> print(jaxreg.information_criteria(X, y, jaxreg.lasso, [9.0, 0.1]).lam_bic)
        0.1
    """

    lams: NDArray
    df: NDArray
    aic: NDArray
    bic: NDArray
    noise_variance: NDArray
    lam_aic: NDArray
    lam_bic: NDArray
    best_aic: Fit
    best_bic: Fit
    path: Path

    def __repr__(self) -> str:
        i, j = (np.argmax(self.lams == lam) for lam in (self.lam_aic, self.lam_bic))
        return (
            f"InformationCriteria({len(self.lams)} lambdas, "
            f"lam_aic={self.lam_aic:.4g} with df {self.df[i]:.4g}, "
            f"lam_bic={self.lam_bic:.4g} with df {self.df[j]:.4g})"
        )


@explains_keywords
def information_criteria(
    X: ArrayLike,
    y: ArrayLike,
    family: Family,
    lams: ArrayLike | None = None,
    *,
    noise_variance: float | None = None,
    n_lams: int = 100,
    min_ratio: float | None = None,
    loss: LossLike = "squared",
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    solver: str | Solver = "auto",
    device: Device | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
) -> InformationCriteria:
    """Fit a path and give its degrees of freedom, AIC and BIC.

    The degrees of freedom are the sum of each fitted value's derivative in its own response: for
    the lasso, the rank of the selected columns. This needs one linear predictor per row and a
    penalty with an exact prox. A sample weight counts as that many rows, except that weights
    which are not whole numbers are precisions for the squared and Huber losses.

    Args:
        X, y, family, lams, n_lams, min_ratio: as in `path`.
        noise_variance: for the squared loss, by default the least-squares estimate, which needs
            more rows than features. For likelihoods, 1. The Huber loss has no default.
        loss, sample_weight, offset, fit_intercept, standardize, solver, device, tol, max_iter:
            as in `fit`.

    Returns:
        Both criteria at each lambda, and the fits that they prefer.

    Examples:
        >>> X = np.random.default_rng(0).standard_normal((100, 5))
        >>> y = X @ [3, -2, 0, 0, 0] + np.sin(np.arange(100))
        >>> jaxreg.information_criteria(X, y, jaxreg.lasso, [10, 0.1]).df.round().tolist()
        [0.0, 2.0]
    """
    options = options_among(locals())
    with computation() as mode:
        job = host_job(mode, "information_criteria", X, y, options)
        if job.data.response.n_outputs != 1:
            raise ValueError("y must be one response or two classes for information_criteria")
        n = _n_observations(job)
        noise_variance = _noise_variance(job, noise_variance, n)
        require_concrete("information_criteria", lams)
        lams = choose_lams(job, family, lams, n_lams, min_ratio)
        order, back = solving_order(job, family, lams)
        # Polished, since a coefficient that is only nearly zero would count in full.
        request = path_request(job, family, lams[order], polish=True)
        penalty = request.penalty
        if len(penalty.pieces) > 1:
            raise ValueError(
                "family must give a penalty with an exact prox: the degrees of freedom of "
                f"{family(lams[0])} are not known"
            )
        with job.progress(len(lams)):
            solution = job.solve(request)
        check_some_exist(solution.status, job.data.loss)
        job.warn(solution.status, solution.gap, solution.n_iter, penalty)

        problem = job.problem
        each = [slice(i, i + 1) for i in back]
        df = np.array(
            [
                degrees_of_freedom(
                    problem.with_loss(solution.loss).at(lane),
                    lanes.select(penalty, lams=lane),
                    *solution.select(lams=lane)[:2],
                )
                for lane in each
            ]
        )
        solution = solution.select(lams=back)
        eta = problem.predict(solution.coef, solution.intercept)
        deviance = n * np.ravel(problem.loss.deviance(eta, problem.y, problem.weights))
        aic, bic = (deviance / noise_variance + cost * df for cost in (2, np.log(n)))
        path = job.as_path(solution, lams)
        i, j = (only_converged(each, path.converged).argmin() for each in (aic, bic))
        result = InformationCriteria(
            lams,
            df,
            aic,
            bic,
            np.asarray(noise_variance, float),
            lams[i],
            lams[j],
            path[i],
            path[j],
            path,
        )
        return job.deliver(result)


def _n_observations(job: Job) -> float:
    weights = job.data.weights * job.data.weight_unit
    whole = np.allclose(weights, weights.round(), rtol=1e-9, atol=0)
    # A likelihood's weights may be fractions too, as exposures are, unless they were normalized.
    counts = whole or (not job.data.loss.structure.residual_only and weights.sum() > 1 + 1e-6)
    return float(weights.sum() if counts else np.count_nonzero(weights))


def _noise_variance(job: Job, given: float | None, n: float) -> float:
    loss = job.data.loss
    if given is None and loss.structure.quadratic:
        given = least_squares_noise_variance(job, n)
    elif given is None and loss.structure.residual_only:
        raise ValueError(f"noise_variance must be given for the {loss} loss")
    variance = number(1.0 if given is None else given, "noise_variance")
    if variance == 0:
        raise ValueError("noise_variance must be positive; give one if y is fitted exactly")
    return variance
