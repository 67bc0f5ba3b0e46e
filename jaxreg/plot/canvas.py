"""What the plots share."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes


def axes_or_new(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def literal(text: Any) -> str:
    """Keep matplotlib from reading a name as mathematics."""
    return str(text).replace("$", r"\$")


def lambda_axis(ax: Axes, lams: np.ndarray) -> None:
    """A logarithmic axis, with a short linear piece if it has to reach zero."""
    positive = lams[lams > 0]
    if positive.size == lams.size:
        ax.set_xscale("log")
    elif positive.size:
        ax.set_xscale("symlog", linthresh=positive.min(), linscale=0.3)
    ax.set_xlabel(r"$\lambda$")


def support_on_top(ax: Axes, positions: np.ndarray, sizes: np.ndarray) -> None:
    """Write the number of selected features above evenly spaced points."""
    scale = ax.xaxis.get_transform()
    scaled = scale.transform(positions)
    wanted = np.linspace(scaled.min(), scaled.max(), 7)
    shown = np.unique(abs(scaled - wanted[:, None]).argmin(axis=1))
    # Not a secondary axis, which follows only linear and logarithmic scales.
    top = ax.inset_axes((0, 1, 1, 1e-10), xlim=ax.get_xlim(), yticks=[], navigate=False)
    top.set_xscale("function", functions=(scale.transform, scale.inverted().transform))
    ax.callbacks.connect("xlim_changed", lambda changed: top.set_xlim(changed.get_xlim()))
    top.set_xticks(positions[shown], [str(size) for size in sizes[shown]])
    top.xaxis.tick_top()
    top.xaxis.set_label_position("top")
    top.set_xlabel("Selected features")
