"""Select with one penalty, then re-estimate the selected features with ridge."""

from typing import Any

import numpy as np

from jaxreg.backend import Array
from jaxreg.fitting.arrays import to_numbers
from jaxreg.fitting.job import LAST_FOLD
from jaxreg.fitting.options import explains_keywords, options_among
from jaxreg.fitting.paths import choose_lams, path_request, solving_order
from jaxreg.fitting.precision import computation
from jaxreg.losses import LossLike
from jaxreg.penalties import Family, lasso, ridge
from jaxreg.penalties.l2 import L2
from jaxreg.selection.choice import Chosen, check_some_exist, choose
from jaxreg.selection.results import CrossValidation
from jaxreg.selection.validation import Trials, Validation
from jaxreg.solvers.base import Solver
from jaxreg.solvers.solution import Request, Solution
from jaxreg.typing import ArrayLike, Device, Folds, ScoreLike


@explains_keywords
def relaxed_lasso(
    X: ArrayLike,
    y: ArrayLike,
    lams: ArrayLike | None = None,
    *,
    ridge_lams: ArrayLike = 0.0,
    family: Family = lasso,
    cv: Folds = 10,
    seed: int = 0,
    groups: ArrayLike | None = None,
    score: ScoreLike | None = None,
    greater_is_better: bool | None = None,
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
) -> CrossValidation:
    """Select features with the lasso, refit them with ridge, and cross-validate both steps.

    Each fold makes its own selection, so the scores are honest.

    Args:
        X, y, lams, n_lams, min_ratio: as in `path`.
        ridge_lams: the second step's lambdas to try. The default, 0, refits without a penalty.
        family: the penalty that selects. Only its zeros reach the second step, not its bounds.
        cv, seed, groups, score, greater_is_better: as in `cross_validate`.
        loss, sample_weight, offset, fit_intercept, standardize, solver, device, tol, max_iter:
            as in `fit`.

    Returns:
        A cross-validation with one grid axis, "ridge_lam". Its `lams` are the lasso's.

    Examples:
        >>> X = np.random.default_rng(0).standard_normal((100, 5))
        >>> y = X @ [3, -2, 0, 0, 0] + np.sin(np.arange(100))
        >>> jaxreg.relaxed_lasso(X, y).best_1se.coef.round().tolist()
        [3.0, -2.0, 0.0, 0.0, 0.0]
    """
    options = options_among(locals())
    with computation() as mode, np.errstate(all="ignore"):
        if mode.transformed:
            raise TypeError("relaxed_lasso must be called outside jit, vmap and grad")
        strengths = np.asarray(to_numbers(ridge_lams, "ridge_lams"), float).reshape(-1)
        if not strengths.size or not (np.isfinite(strengths) & (strengths >= 0)).all():
            raise ValueError(f"ridge_lams must be finite and at least 0, not {ridge_lams!r}")
        job = Validation(
            mode,
            X,
            y,
            options,
            cv=cv,
            seed=seed,
            groups=groups,
            score=score,
            greater_is_better=greater_is_better,
            refit=True,
        )
        lams = np.asarray(choose_lams(job, family, lams, n_lams, min_ratio))
        order, back = solving_order(job, family, lams)
        request = path_request(job, family, lams[order], polish=True)
        with job.progress(len(lams)):
            first = job.solve(request)
        scores, refits, reports = _refit_each(job, np.asarray(first.coef != 0), strengths)
        selection = np.array([first.status, first.gap, first.n_iter])[:, :, None]
        status, gap, n_iter = np.fmax(reports, selection)
        no_refit = "no refit exists, since at every lambda {why}; pass positive ridge_lams"
        check_some_exist(status, job.data.loss, no_refit)
        job.warn(status, gap, n_iter, request.penalty)

        def refit(point: Array, lowest: Array, simplest: Array) -> Chosen:
            solution = Solution.concatenate([each.select(lams=[point]) for each in refits], axis=1)
            path = job.as_path(solution._replace(status=status[-1:, point]), lams[order])
            return Chosen(
                {"ridge_lam": strengths[point].item()}, path[back], path[lowest], path[simplest]
            )

        axes, grids = {"ridge_lam": strengths.tolist()}, np.tile(lams[order], (len(strengths), 1))
        trials = Trials(scores, status, gap, n_iter.astype(int))
        result = choose(job, axes, grids, back, trials, refit)
        return job.deliver(result)


def _refit_each(
    job: Validation, nonzero: Array, strengths: np.ndarray
) -> tuple[Array, list[Solution], Array]:
    """Scores, fits on all rows, and (status, gap, n_iter), by fold, ridge lambda and lambda."""
    order, back = solving_order(job, ridge, strengths)
    selected = nonzero.any(axis=2, keepdims=True)
    results: list[Any] = []
    for i in range(selected.shape[1]):
        if i and (selected[:, i] == selected[:, i - 1]).all():
            results.append(results[-1])
            continue
        # An infinite weight excludes a feature, and each fold has weights of its own.
        penalty = L2(strengths[order].reshape(1, -1, 1, 1), np.where(selected[:, [i]], 1, np.inf))
        fits = job.solve(Request(penalty, strengths[order], polish=True)).select(lams=back)
        report = np.array([fits.status, fits.gap, fits.n_iter])
        all_rows = fits.select(LAST_FOLD).select([0])  # a copy, which lets the other folds go
        results.append((job.scores(fits), all_rows, report))
    scores, refits, reports = zip(*results, strict=True)
    return np.stack(scores, axis=-1), list(refits), np.stack(reports, axis=-1)
