"""Fitting one penalty, or a path of them."""

from jaxreg.devices import on_automatic_axes
from jaxreg.fitting.inputs import check_data
from jaxreg.fitting.job import Job
from jaxreg.fitting.options import explains_keywords, options_among
from jaxreg.fitting.paths import choose_lams, path_request, solving_order
from jaxreg.fitting.precision import computation
from jaxreg.fitting.results import Fit, Path
from jaxreg.fitting.warm_start import start_from
from jaxreg.losses import LossLike
from jaxreg.penalties import Family, Penalty
from jaxreg.solvers.base import Solver
from jaxreg.typing import ArrayLike, Device, PerFeature


@on_automatic_axes
@explains_keywords
def fit(
    X: ArrayLike,
    y: ArrayLike,
    penalty: Penalty,
    *,
    loss: LossLike = "squared",
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    solver: str | Solver = "auto",
    device: Device | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    init: Fit | PerFeature | None = None,
) -> Fit:
    """Minimize the weighted mean loss plus `penalty`. The intercept is never penalized.

    Args:
        X: an array, a data frame or a sparse matrix, of shape (rows, features).
        y: shape (rows,), or (rows, k) for k responses. Shape (rows, 1) counts as k = 1.
        penalty: for example ``jaxreg.lasso(0.1)``.
        loss: ``"squared"``, ``"huber"``, ``"logistic"``, ``"multinomial"``, ``"poisson"``,
            ``"cox"``, or an object from `jaxreg.losses`.
        sample_weight: one nonnegative weight per row. Only their ratios matter.
        offset: added to the linear predictor. The fit then needs an offset to predict.
        fit_intercept: whether the model has an intercept.
        standardize: penalize the coefficients of columns scaled to unit weighted standard
            deviation. Results are in the original units either way.
        solver: ``"auto"``, an object from `jaxreg.solvers`, or ``"ista"`` or ``"fista"`` for short.
        device: where to put a dense X and do the work, such as ``"gpu"`` or one of `jax.devices`.
            By default it stays where it is.
        tol: the largest duality gap to accept, relative to the intercept-only objective.
            By default 1e-6, or 5e-5 where FISTA solves a large problem in float32.
        max_iter: the most iterations to spend on one lambda.
        init: an earlier fit, or coefficients, to start from. It picks a nonconvex penalty's local
            solution. Otherwise it only saves time, and is ignored if it fits worse than none.

    Returns:
        The fitted model.

    Examples:
        >>> X = np.random.default_rng(0).standard_normal((100, 5))
        >>> y = X @ [3, -2, 0, 0, 0] + np.sin(np.arange(100))
        >>> fit = jaxreg.fit(X, y, jaxreg.lasso(0.3))
        >>> fit.selected
        ('x0', 'x1')
    """
    options = options_among(locals())
    with computation() as mode:
        job = Job(mode, check_data(mode, X, y, options), options)
        penalty = job.one_lane(penalty)
        solution = job.solve_one(penalty, start_from(init, job, penalty))
        job.warn(solution.status, solution.gap, solution.n_iter, penalty)
        return job.deliver(job.as_fit(solution))


@on_automatic_axes
@explains_keywords
def path(
    X: ArrayLike,
    y: ArrayLike,
    family: Family,
    lams: ArrayLike | None = None,
    *,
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
    init: Fit | PerFeature | None = None,
) -> Path:
    """Fit ``family(lam)`` for each lambda.

    Args:
        X, y: as in `fit`.
        family: a function from lambda to a penalty, such as ``jaxreg.lasso``.
        lams: lambdas in any order; results keep that order. By default, they fall geometrically
            from the smallest lambda that gives the null fit. If lambda is the bound of a
            constraint, they rise evenly to the bound that a nearly unpenalized fit needs.
        n_lams: the length of the default grid.
        min_ratio: the default grid's smallest lambda over its largest. By default 1e-2 with
            more features than rows and 1e-4 otherwise, or less where the penalty is still strong
            there, as on columns of small scale; 1e-2 for bounds.
        loss, sample_weight, offset, fit_intercept, standardize, solver, device, tol, max_iter:
            as in `fit`.
        init: as in `fit`, for the strongest lambda. Each later one starts from the one before.

    Returns:
        One fit for each lambda.

    Examples:
        >>> X = np.random.default_rng(0).standard_normal((100, 5))
        >>> y = X @ [3, -2, 0, 0, 0] + np.sin(np.arange(100))
        >>> jaxreg.path(X, y, jaxreg.lasso, [10, 0.3, 0]).n_selected.tolist()
        [0, 2, 5]
    """
    options = options_among(locals())
    with computation() as mode:
        job = Job(mode, check_data(mode, X, y, options), options)
        lams = choose_lams(job, family, lams, n_lams, min_ratio)
        order, back = solving_order(job, family, lams)
        request = path_request(job, family, lams[order], polish=mode.transformed)
        request = request._replace(start=start_from(init, job, request.penalty))
        with job.progress(len(lams)):
            solution = job.solve(request, compact=True)
        job.warn(solution.status, solution.gap, solution.n_iter, request.penalty)
        return job.deliver(job.as_path(solution.select(lams=back), lams))
