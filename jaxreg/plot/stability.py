"""Stability paths."""

import numpy as np
from matplotlib.axes import Axes

from jaxreg.plot.canvas import axes_or_new, lambda_axis, literal
from jaxreg.selection.stability import StabilitySelection

_MAX_NAMED, _MAX_OTHERS = 10, 500


def stability(result: StabilitySelection, *, ax: Axes | None = None) -> Axes:
    """Draw how often each feature is selected at each lambda, and name those that pass.

    Args:
        result: from `stability_selection`.
        ax: the Axes to draw on; by default those of a new figure.

    Returns:
        The Axes.

    Examples:
        >>> X = np.random.default_rng(0).standard_normal((100, 50))
        >>> found = jaxreg.stability_selection(X, X[:, 7] + np.sin(np.arange(100)), jaxreg.lasso)
        >>> jaxreg.plot.stability(found).get_ylabel()
        'Share of halves that select it'
    """
    lams, paths, names = np.asarray(result.lams), np.asarray(result.paths), result.names
    order, count = np.argsort(-paths.sum(axis=0), stable=True), len(result.selected)
    passed = np.asarray(result.support)[order]
    ax = axes_or_new(ax)
    lambda_axis(ax, lams)
    ax.plot(lams, paths[:, order[~passed][:_MAX_OTHERS]], color="0.75", linewidth=0.8)
    for rank, j in enumerate(order[passed]):
        ax.plot(lams, paths[:, j], label=literal(names[j]) if rank < _MAX_NAMED else None)
    ax.axhline(result.threshold, color="0.3", linestyle="--", linewidth=1, label="threshold")
    title = f"{count} selected; at most {result.false_selections:.2g} expected to be false"
    ax.set(ylabel="Share of halves that select it", ylim=(-0.02, 1.02), title=title)
    ax.legend(fontsize="small")
    return ax
