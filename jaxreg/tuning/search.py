"""Tuning hyperparameters: overall scale first, then gradients, then shrinkage."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import jax
import numpy as np

from jaxreg.fitting.notices import ConvergenceWarning, warn
from jaxreg.fitting.options import Options, check_count, explains_keywords, options_among
from jaxreg.fitting.precision import computation
from jaxreg.fitting.progress import progress_bar
from jaxreg.fitting.regression import fit
from jaxreg.fitting.results import Fit
from jaxreg.losses import LossLike
from jaxreg.penalties import Penalty
from jaxreg.penalties.parameters import number
from jaxreg.selection.validation import Validation
from jaxreg.solvers.base import Solver
from jaxreg.tracing.closures import trace
from jaxreg.tuning.criteria import make_criterion
from jaxreg.tuning.descent import Descent
from jaxreg.tuning.objective import Objective, Trial
from jaxreg.tuning.results import History, Tuned
from jaxreg.tuning.scale_search import best_scale
from jaxreg.tuning.space import Space
from jaxreg.typing import ArrayLike, Device, Folds, PyTree, Scalar, ScoreLike

if TYPE_CHECKING:
    import optax

_PRIOR_VARIANCE = 9.0  # of a weight's logarithm around its common value
# Simulated at 100 rows, the gain per free weight stayed below 4 by chance and above 6 otherwise,
# and keeping a fifth of the differences did no harm.
_CHANCE_GAIN = 5.0
_MOST_SHRINKAGE = 0.8


@explains_keywords
def tune(
    X: ArrayLike,
    y: ArrayLike,
    make_penalty: Callable[[PyTree], Penalty],
    init: PyTree,
    *,
    cv: Folds = 5,
    criterion: str | Callable[[Fit], Scalar] = "cv",
    bounds: tuple[PyTree, PyTree] | None = None,
    shrinkage: float | Literal["auto"] = "auto",
    optimizer: "optax.GradientTransformation | None" = None,
    steps: int = 40,
    outer_cv: Folds | None = None,
    noise_variance: float | None = None,
    seed: int = 0,
    groups: ArrayLike | None = None,
    score: ScoreLike | None = None,
    greater_is_better: bool | None = None,
    progress: bool | None = None,
    loss: LossLike = "squared",
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    solver: str | Solver = "auto",
    device: Device | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
) -> Tuned:
    """Choose `params` for ``make_penalty(params)`` by gradient, and refit on all rows.

    Args:
        X, y: as in `fit`.
        make_penalty: a function that JAX can differentiate, from hyperparameters to a penalty.
        init: a pytree of positive numbers. They are tuned on a log scale.
        criterion: ``"cv"``; ``"loo"`` for leave-one-out, exact for ridge and approximate
            otherwise; ``"sure"``; or a function of the `Fit` on all rows. For a validation set,
            pass ``cv=[(train, test)]``.
        bounds: (lower, upper), each None, a number, or a pytree prefix of `init`.
        shrinkage: how much of the differences among many weights to take back, from 0 to 1.
            ``"auto"`` takes back more the closer their gain is to what chance would give.
            An array of three or more entries counts as many weights, as do four lone numbers.
        optimizer: an optax optimizer. The default, L-BFGS-B, needs no learning rate.
        steps: the most gradients that one descent may use.
        outer_cv: folds, given as `cv` is, in each of which tuning is repeated to estimate the
            tuned model's score on new data.
        noise_variance: needed by ``"sure"``.
        progress: whether to show a bar; by default only in a terminal, after two seconds.
        cv, seed, groups, score, greater_is_better: as in `cross_validate`.
        loss, sample_weight, offset, fit_intercept, standardize, solver, device, tol, max_iter:
            as in `fit`.

    Returns:
        The hyperparameters and their model, never worse than `init` by the criterion.

    Examples:
        >>> X = np.random.default_rng(0).standard_normal((100, 5))
        >>> y = X @ [3, -2, 0, 0, 0] + np.sin(np.arange(100))
        >>> tuned = jaxreg.tune(X, y, lambda weights: jaxreg.ridge(1.0, weights), np.ones(5))
        >>> bool(tuned.params[0] < tuned.params[4])  # the noise is penalized more
        True
    """
    options = options_among(locals())
    if isinstance(make_penalty, Penalty) or not callable(make_penalty):
        raise TypeError(f"make_penalty must be a function of params, not {make_penalty!r}")
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer must be an optax optimizer or None, not {optimizer!r}")
    check_count(steps, "steps")
    automatic = isinstance(shrinkage, str) and shrinkage == "auto"
    share = None if automatic else number(shrinkage, "shrinkage", high=1.0)
    scoring: dict[str, Any] = {"seed": seed, "groups": groups, "score": score}
    scoring["greater_is_better"] = greater_is_better
    bar = progress_bar(None, "step", progress)
    with computation() as mode, np.errstate(all="ignore"), bar as advance:
        if mode.transformed:
            raise TypeError("tune cannot run under jit, vmap or grad; cv_score can")
        space = Space(init, bounds)
        # Tracing frees the arrays that it closes over from a precision that they were used in.
        with contextlib.suppress(jax.errors.JAXTypeError, jax.errors.JAXIndexError):
            trace(lambda params: jax.tree.leaves(make_penalty(params)), space.params(space.start))

        def report(trial: Trial) -> None:
            advance(1, loss=trial.loss)

        def search(options: Options) -> tuple[Objective, Trial, float]:
            measure = make_criterion(
                mode, X, y, options, criterion, noise_variance, cv=cv, **scoring
            )
            objective = Objective(measure, make_penalty, space, report)
            found = _search(objective, share, int(steps), optimizer)
            if objective.n_unfinished:
                count = f"{objective.n_unfinished} of {len(objective.trials)}"
                warn(
                    f"tune skipped {count} points where a fit did not converge.", ConvergenceWarning
                )
            return objective, *found

        def params_at(trial: Trial) -> Any:
            return jax.device_put(space.params(trial.logs))

        def outer_scores(job: Validation, fold: int) -> Any:
            weights = job.problem.raw_weights[fold]
            _, chosen, _ = search({**options, "sample_weight": weights})
            penalty = job.one_lane(make_penalty(params_at(chosen)))
            solution = job.solve_one(penalty, folds=slice(fold, fold + 1))
            job.warn(solution.status, solution.gap, solution.n_iter, penalty)
            return job.scores(solution, fold)[0]

        outer = None
        if outer_cv is not None:
            outer = Validation(mode, X, y, options, cv=outer_cv, refit=False, **scoring)
        objective, chosen, taken_back = search(options)
        estimate: Any = (None, None)
        if outer is not None:
            scores = np.stack([outer_scores(outer, fold) for fold in range(outer.n_folds)])
            estimate = [value[0] for value in outer.summarize(scores)]
        trials = objective.trials
        history = History(
            space.params(np.stack([trial.logs for trial in trials])),
            np.array([trial.loss for trial in trials]),
            np.array([trial.gradient is not None for trial in trials]),
        )
        tuned = Tuned(
            space.params(chosen.logs),
            fit(X, y, make_penalty(params_at(chosen)), **options),
            np.asarray(chosen.loss),
            np.asarray(taken_back, float),
            history,
            estimate[0],
            estimate[1],
            objective.criterion.name,
        )
        data = objective.criterion.job.data
        return mode.deliver(tuned, data.result_dtype, data.home)


def _search(
    objective: Objective, share: float | None, steps: int, optimizer: Any
) -> tuple[Trial, float]:
    """The chosen trial, and the share of the weights' differences that was taken back."""
    pool, n_rows = objective.space.pool, objective.criterion.n_rows
    best = objective(objective.space.start)
    strengths = objective.space.confine(objective.accepts)
    best = best_scale(objective, best, strengths if strengths.any() else ~strengths)
    if np.isinf(best.loss):
        message = (
            "tune kept init: at every scale a fit did not converge or the loss was not finite."
        )
        warn(message, ConvergenceWarning)
    n_free = len(pool) - (pool.max() + 1)
    if n_free == 0 or share == 1 or np.isinf(best.loss):
        return Descent(objective, best, pool).run(steps, optimizer), float(n_free > 0)
    each = np.arange(len(pool))
    if share == 0:
        return Descent(objective, best, each).run(steps, optimizer), 0.0

    few = min(steps, 3 * (int(pool.max()) + 1))
    common = Descent(objective, best, pool).run(few)
    free = Descent(objective, common, each, 1 / (n_rows * _PRIOR_VARIANCE)).run(steps, optimizer)
    if share is None:
        # Like a likelihood ratio, this gain grows with the number of weights even for pure noise.
        gain = 2 * n_rows * (common.loss - free.loss) / (abs(common.loss) + abs(free.loss) or 1)
        share = _MOST_SHRINKAGE / (1 + (gain / (_CHANCE_GAIN * n_free)) ** 4)
    shrunk = objective(free.logs + share * (common.logs - free.logs))
    if share > 0.05:
        shrunk = Descent(objective, shrunk, pool).run(few)
    return (shrunk, share) if shrunk.loss <= common.loss else (common, 1.0)
