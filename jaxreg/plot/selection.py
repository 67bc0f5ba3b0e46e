"""How a penalty was chosen: cross-validation curves, their surface, and tuning history."""

from typing import Any, Literal

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, Normalize
from matplotlib.ticker import MaxNLocator

from jaxreg.plot.canvas import axes_or_new, lambda_axis, literal, support_on_top
from jaxreg.selection.results import CrossValidation
from jaxreg.tuning import Tuned

_MAX_LEGEND_ENTRIES = 10


def cv(result: CrossValidation, *, ax: Axes | None = None) -> Axes:
    """Draw the mean score at the best grid point, with standard errors and both chosen lambdas.

    Args:
        result: from `cross_validate` or `relaxed_lasso`, or an estimator's `cv_result_`.
        ax: the Axes to draw on; by default those of a new figure.

    Returns:
        The Axes.

    Examples:
        >>> X, y = np.c_[0:8], [0, 2, 1, 4, 3, 5, 7, 6]
        >>> cv = jaxreg.cross_validate(X, y, jaxreg.lasso, [9.0, 1.0, 0.0], cv=4)
        >>> jaxreg.plot.cv(cv).get_ylabel()
        'Held-out mse'
    """
    point = _best_point(result)
    lams, mean, se = (np.asarray(each)[point] for each in (result.lams, result.mean, result.se))
    ax = axes_or_new(ax)
    lambda_axis(ax, lams)
    chosen = ", ".join(f"{name} = {value}" for name, value in result.best_params.items())
    ax.errorbar(
        lams, mean, se, fmt="o", markersize=3, ecolor="0.75", elinewidth=1, label=literal(chosen)
    )
    for name, lam, style in (("min", result.lam_min, "--"), ("1se", result.lam_1se, ":")):
        label = rf"$\lambda_\mathrm{{{name}}}$ = {float(lam):.3g}"
        ax.axvline(float(lam), color="0.3", linestyle=style, linewidth=1, label=label)
    ax.set_ylabel(_score_title(result))
    support_on_top(ax, lams, np.asarray(result.path.n_selected))
    ax.legend(fontsize="small")
    return ax


def cv_surface(result: CrossValidation, over: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the mean score over lambda and one keyword of the grid, such as `l1_ratio`.

    Args:
        result: from `cross_validate` or `relaxed_lasso`, or an estimator's `cv_result_`.
        over: the keyword; by default the first. Any others are held at their best values.
        ax: the Axes to draw on; by default those of a new figure.

    Returns:
        The Axes.

    Examples:
        >>> X, y = np.c_[0:8], [0, 2, 1, 4, 3, 5, 7, 6]
        >>> grid = {"l1_ratio": [0.5, 1.0]}
        >>> cv = jaxreg.cross_validate(X, y, jaxreg.elastic_net, [9, 1, 0], grid=grid, cv=4)
        >>> jaxreg.plot.cv_surface(cv).get_ylabel()
        'l1_ratio'
    """
    point = list(_best_point(result))
    over = next(iter(result.grid_names), None) if over is None else over
    if over not in result.grid_names:
        raise ValueError(f"over must be a keyword of the result's grid: {list(result.grid_names)}")
    axis = result.grid_names.index(over)
    best_row, point[axis] = point[axis], slice(None)
    lams, mean = (np.asarray(each)[tuple(point)] for each in (result.lams, result.mean))
    order = np.argsort(lams[0])
    lams, mean = lams[:, order], mean[:, order]

    ax = axes_or_new(ax)
    lambda_axis(ax, lams)
    # Each colour covers equally many cells, or the null fit's score would flatten the valley.
    levels = np.unique(np.quantile(mean[np.isfinite(mean)], np.linspace(0, 1, 21)))
    colours: dict[str, Any] = {
        "norm": BoundaryNorm(levels, 256, clip=True) if len(levels) > 2 else Normalize(),
        "cmap": "viridis" if result.greater_is_better else "viridis_r",
    }
    scale = ax.xaxis.get_transform()
    edges = np.array([scale.inverted().transform(_cell_edges(scale.transform(r))) for r in lams])
    for row, values in enumerate(mean):
        mesh = ax.pcolormesh(edges[row], [row - 0.5, row + 0.5], values[None], **colours)
    ax.set_xlim(edges.min(), edges.max())
    ax.plot(float(result.lam_min), best_row, "r*", markersize=12, clip_on=False, label="best")
    labels = [f"{v:g}" if np.isreal(v) and np.ndim(v) == 0 else v for v in result.grid[over]]
    ax.set_yticks(range(len(lams)), [literal(label) for label in labels])
    ax.set_ylabel(literal(over))
    ax.figure.colorbar(mesh, ax=ax, label=_score_title(result), format="%.4g")
    return ax


def tuning(
    result: Tuned, show: Literal["loss", "params"] = "loss", *, ax: Axes | None = None
) -> Axes:
    """Draw the history of `jaxreg.tune`.

    Args:
        result: from `tune`.
        show: "loss" for the criterion at each step, or "params" for the tuned numbers.
        ax: the Axes to draw on; by default those of a new figure.

    Returns:
        The Axes.

    Examples:
        >>> X, y = np.c_[0:8], [0, 2, 1, 4, 3, 5, 7, 6]
        >>> jaxreg.plot.tuning(jaxreg.tune(X, y, jaxreg.ridge, 100.0, cv=4)).get_xlabel()
        'Step'
    """
    if show not in ("loss", "params"):
        raise ValueError(f"show must be 'loss' or 'params', not {show!r}")
    if not hasattr(result, "history"):
        raise TypeError(f"result must come from jaxreg.tune, but is a {type(result).__name__}")
    ax = axes_or_new(ax)
    ax.set_xlabel("Step")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if show == "loss":
        loss = np.asarray(result.history.loss)
        ax.plot(loss, ".", label="tried")
        ax.plot(np.fmin.accumulate(loss), drawstyle="steps-post", label="best so far")
        ax.set_ylabel("Criterion")
        ax.legend(fontsize="small")
        return ax
    for keys, leaf in jax.tree.leaves_with_path(result.history.params):
        name = jax.tree_util.keystr(keys, simple=True, separator=".") or "value"
        for index in np.ndindex(np.shape(leaf)[1:]):
            label = f"{name}{list(index)}" if index else name
            ax.plot(np.asarray(leaf)[:, *index], label=literal(label))
    ax.set_yscale("log")
    ax.set_ylabel("Parameter")
    if len(ax.lines) <= _MAX_LEGEND_ENTRIES:
        ax.legend(fontsize="small")
    return ax


def _best_point(result: CrossValidation) -> tuple[Any, ...]:
    if not isinstance(result, CrossValidation):
        raise TypeError(
            f"result must come from jaxreg.cross_validate, but is a {type(result).__name__}; "
            "an estimator keeps it in cv_result_"
        )
    return result.best_point()


def _score_title(result: CrossValidation) -> str:
    return f"Held-out {literal(result.score_name)}"


def _cell_edges(centres: np.ndarray) -> np.ndarray:
    if len(centres) == 1:
        return centres + np.array([-0.5, 0.5])
    padded = np.pad(centres, 1, mode="reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2
