"""The shapes of penalties in the plane."""

from collections.abc import Mapping

import jax
import numpy as np
from matplotlib.axes import Axes

from jaxreg.backend import as_floats, bisect
from jaxreg.penalties import Penalty
from jaxreg.plot.canvas import axes_or_new, literal

_FARTHEST = 1e3


def penalty_contours(
    penalties: Penalty | Mapping[str, Penalty],
    *,
    level: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one contour of each penalty over two coefficients. Corners are where zeros come from.

    Args:
        penalties: one penalty, or several by legend label, such as ``{"q = 0.5": lq(1, 0.5)}``.
        level: the value to draw. By default, each contour passes through (1, 0).
        ax: the Axes to draw on; by default those of a new figure.

    Returns:
        The Axes.

    Examples:
        >>> shapes = {"lasso": jaxreg.lasso(1.0), "ridge": jaxreg.ridge(1.0)}
        >>> len(jaxreg.plot.penalty_contours(shapes).get_legend().texts)
        2
    """
    named = {"": penalties} if isinstance(penalties, Penalty) else penalties
    if not isinstance(named, Mapping) or not all(isinstance(p, Penalty) for p in named.values()):
        raise TypeError(f"penalties must be a penalty or map labels to them, not {penalties!r}")
    ax = axes_or_new(ax)
    for label, penalty in named.items():
        ax.plot(*_contour(penalty, level).T, label=literal(label))
    for draw_axis in (ax.axhline, ax.axvline):
        draw_axis(0, color="0.8", linewidth=0.6, zorder=0)
    ax.set(xlabel=r"$b_1$", ylabel=r"$b_2$", aspect="equal")
    if any(named):
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small", frameon=False)
    return ax


def _contour(penalty: Penalty, level: float | None) -> np.ndarray:
    """Search along rays, which keeps the cusps that a grid would round off."""
    angles = np.linspace(0, 2 * np.pi, 721)
    rays = np.column_stack([np.cos(angles), np.sin(angles)]).round(12)
    with jax.enable_x64(True):
        bound = as_floats(penalty.bind(2, None), np, float)

        def value(points: np.ndarray) -> np.ndarray:
            return np.asarray(bound.value(points[None, :, None])).ravel()

        height = value(rays[:1]) if level is None else level
        radii = bisect(
            lambda r: value(r[:, None] * rays) > height, 0 * angles, 0 * angles + _FARTHEST, 40
        )
    return np.where(radii < _FARTHEST, radii, np.nan)[:, None] * rays
