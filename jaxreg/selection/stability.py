"""Stability selection (Meinshausen and Buhlmann, 2010), on complementary halves of the rows.

A feature's probability is the share of halves that select it, at the lambda where that is largest.
If a half selects q of p features somewhere along the path, at most ``q^2 / ((2 threshold - 1) p)``
false ones are expected to reach the threshold. With complementary halves, that holds for any number
of them (Shah and Samworth, 2013).
"""

import numpy as np

from jaxreg.backend import Array, concatenated, namespace, pytree, static, stop_gradient
from jaxreg.devices import on_automatic_axes
from jaxreg.fitting.inputs import check_data
from jaxreg.fitting.job import Job
from jaxreg.fitting.options import check_count, explains_keywords, options_among
from jaxreg.fitting.paths import choose_lams, path_request, solving_order
from jaxreg.fitting.precision import computation
from jaxreg.fitting.summaries import MAX_ROWS, Summarized, Summary
from jaxreg.losses import LossLike
from jaxreg.penalties import Family, lanes
from jaxreg.penalties.parameters import number
from jaxreg.selection.folds import make_folds
from jaxreg.solvers.base import Solver
from jaxreg.storage import Stored
from jaxreg.tracing import is_traced, surely
from jaxreg.typing import ArrayLike, Device, NDArray

_HELD_ENTRIES = 2**25  # coefficients that are solved for at once


@pytree
class StabilitySelection(Summarized, Stored):
    """How often each feature is selected in halves of the rows.

    Attributes:
        probability: for each feature, its largest share in `paths`.
        paths: shape (lambdas, features); the share of halves that select each feature.
        lams: from the strongest to the weakest.
        threshold: the probability that a feature needs.
        false_selections: a bound on the expected number of irrelevant features in `selected`.
        mean_selected: the q of that bound: how many features a half selects along its path.
        converged: whether every fit converged.

    Examples:
        >>> X = np.random.default_rng(0).standard_normal((100, 50))
        >>> found = jaxreg.stability_selection(X, X[:, 7] + np.sin(np.arange(100)), jaxreg.lasso)
        >>> found.probability.shape, int(found.probability.argmax())
        ((50,), 7)
    """

    probability: NDArray
    paths: NDArray
    lams: NDArray
    false_selections: NDArray
    mean_selected: NDArray
    converged: NDArray
    threshold: float = static()
    feature_names: tuple[str, ...] | None = static()

    @property
    def names(self) -> tuple[str, ...]:
        """`feature_names`, or x0, x1, ... if X had none."""
        return self.feature_names or tuple(f"x{j}" for j in range(self.probability.shape[-1]))

    @property
    def support(self) -> NDArray:
        """For each feature, whether its probability reaches the threshold."""
        return self.probability >= self.threshold - 1e-6  # a share may be rounded down

    @property
    def selected(self) -> tuple[str, ...]:
        """The names of the features in `support`."""
        names = self.names
        return tuple(names[j] for j in np.flatnonzero(self.support))

    def _summary(self) -> Summary:
        if is_traced(self.probability) or np.ndim(self.converged):
            return Summary(f"StabilitySelection(probability of shape {self.probability.shape})")
        shares, names, count = np.asarray(self.probability), self.names, len(self.selected)
        shown = np.argsort(-shares, stable=True)[: min(count + 3, MAX_ROWS)]
        return Summary(
            f"StabilitySelection({count} of {len(names)} features reach {self.threshold:g}, "
            f"at most {self.false_selections:.2g} expected to be false"
            f"{', NOT converged' * (not self.converged)})",
            ["probability"],
            [[names[j], float(shares[j])] for j in shown],
        )


@on_automatic_axes
@explains_keywords
def stability_selection(
    X: ArrayLike,
    y: ArrayLike,
    family: Family,
    lams: ArrayLike | None = None,
    *,
    threshold: float = 0.8,
    false_selections: float = 1.0,
    n_subsamples: int = 100,
    seed: int = 0,
    groups: ArrayLike | None = None,
    n_lams: int = 30,
    loss: LossLike = "squared",
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    solver: str | Solver = "auto",
    device: Device | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
) -> StabilitySelection:
    """Fit a path to many halves of the rows, and keep the features that most of them select.

    Args:
        X, y, family, n_lams: as in `path`.
        lams: by default they go down for as long as the bound on false selections allows.
        threshold: the share of halves that must select a feature, over 0.5.
        false_selections: that bound, for the default `lams`. Raise it to find weaker features.
        n_subsamples: an even number of halves. Each keeps classes and events in proportion.
        seed: draws the halves.
        groups: one label per row; rows with equal labels stay together.
        loss, sample_weight, offset, fit_intercept, standardize, solver, device, tol, max_iter:
            as in `fit`.

    Returns:
        The selection probabilities, and the features that they choose.

    Examples:
        >>> X = np.random.default_rng(0).standard_normal((100, 50))
        >>> y = X[:, 0] - X[:, 1] + np.sin(np.arange(100))
        >>> jaxreg.stability_selection(X, y, jaxreg.lasso).selected
        ('x0', 'x1')
    """
    options = options_among(locals())
    if not number(threshold, "threshold", high=1.0) > 0.5:
        raise ValueError(f"threshold must be over 0.5 for the bound to hold, but is {threshold}")
    if not number(false_selections, "false_selections") > 0:
        raise ValueError("false_selections must be positive")
    check_count(n_subsamples, "n_subsamples")
    check_count(n_lams, "n_lams")
    if n_subsamples % 2:
        raise ValueError(f"n_subsamples must be even, as halves come in pairs, not {n_subsamples}")
    with computation() as mode:
        data = check_data(mode, X, y, options)
        seeds = np.random.RandomState(seed).randint(2**31, size=int(n_subsamples) // 2)
        halves = [make_folds(X, data, 2, each, groups).training for each in seeds]
        xp = namespace(*halves)
        job = Job(mode, data, options, xp.concatenate([*halves, xp.ones_like(halves[0][:1])]))
        grid = choose_lams(job, family, lams, 50, None)
        grid = stop_gradient(grid[solving_order(job, family, grid).strongest_first])
        # Features that are never penalized are always selected, and are no part of the bound.
        free = lanes.known_part(job.one_lane(family(grid[0]))).unpenalized()
        counted = ~np.broadcast_to(np.array(free, ndmin=4).all((0, 1, 2)), data.matrix.shape[1])
        scale = (2 * threshold - 1) * max(counted.sum(), 1)
        most = np.inf if lams is not None else (false_selections * scale) ** 0.5
        if lams is None:
            grid = _within_reach(job, family, grid, counted, most, int(n_lams))

        supports, converged = _supports(job, family, grid, int(n_subsamples))
        xp, sizes = namespace(supports), _mean_sizes(supports, counted)
        if surely(sizes[0] > most):
            raise ValueError(
                f"family selects {sizes[0]:.3g} features even at its strongest lambda, where the "
                f"bound allows {most:.3g}. It must set coefficients to zero, as jaxreg.lasso does."
            )
        # A traced grid keeps its length, and repeats its last usable lambda.
        usable = (sizes <= most).sum()
        kept = xp.clip(xp.arange(len(grid)), 0, usable - 1) if is_traced(usable) else slice(usable)
        paths, q = supports.mean(axis=0)[kept], sizes[kept][-1]
        fields = paths.max(axis=0), paths, xp.asarray(grid)[kept], q * q / scale, q, converged
        return job.deliver(StabilitySelection(*fields, float(threshold), data.names))


def _within_reach(
    job: Job, family: Family, grid: Array, counted: np.ndarray, most: float, n_lams: int
) -> Array:
    """A finer grid, down to where two halves select a few more features than the bound allows."""
    sizes = _mean_sizes(_supports(job, family, grid, 2, warns=False)[0], counted)
    xp = namespace(sizes)
    end = xp.asarray(grid)[xp.minimum((sizes <= 1.3 * most + 2).sum(), len(grid) - 1)]
    # Half of the rows are noisier, so they need a stronger penalty to select nothing.
    falling = 2 * grid[0] * (end / (2 * grid[0])) ** xp.linspace(0, 1, n_lams)
    return xp.where(grid[0] > grid[-1], falling, xp.linspace(0, end, n_lams)).astype(grid.dtype)


def _supports(
    job: Job, family: Family, grid: Array, n_halves: int, warns: bool = True
) -> tuple[Array, Array]:
    """Shape (halves, lambdas, features), and whether all of those fits converged."""
    request, problem = path_request(job, family, grid), job.session.problem
    at_once = max(_HELD_ENTRIES // (len(grid) * problem.n_outputs * problem.design.n_features), 1)
    parts = []
    for first in range(0, n_halves, at_once):
        fits = job.solve(request._replace(folds=slice(first, min(first + at_once, n_halves))))
        parts.append(((fits.coef != 0).any(axis=2), fits.status, fits.gap, fits.n_iter))
    supports, *reports = concatenated(parts)
    if warns:
        job.warn(reports[0], reports[1], reports[2], request.penalty)
    return supports, ~reports[0].any()


def _mean_sizes(supports: Array, counted: np.ndarray) -> Array:
    """At each lambda, how many features a half has selected so far."""
    so_far = namespace(supports).logical_or.accumulate(supports, axis=1)
    return (so_far & counted).sum(axis=-1).mean(axis=0)
