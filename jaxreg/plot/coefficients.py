"""Coefficient paths."""

from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes

from jaxreg.analysis import InformationCriteria
from jaxreg.fitting.results import Path
from jaxreg.plot.canvas import axes_or_new, lambda_axis, literal, support_on_top
from jaxreg.selection.results import CrossValidation
from jaxreg.typing import ArrayLike


def path(
    result: Path | CrossValidation | InformationCriteria,
    x: Literal["lambda", "l1", "df"] = "lambda",
    *,
    df: ArrayLike | None = None,
    scale: ArrayLike | None = None,
    labels: int = 10,
    output: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each coefficient along a path, with the number of selected features on top.

    Args:
        result: a `Path`, or a result that holds one. Cross-validation adds its two lambdas.
        x: "lambda" (on a log scale), "l1" for the L1 norm, or "df" for degrees of freedom.
        df: one value per lambda, such as `ridge_diagnostics` gives. By default those of an
            `information_criteria` result, or else the lasso's: the number of selected features.
        scale: one multiplier per feature. ``X.std(axis=0)`` makes unlike units comparable.
        labels: how many features to colour and name, largest first.
        output: the position of the response or class to draw, if there are several.
        ax: the Axes to draw on; by default those of a new figure.

    Returns:
        The Axes.

    Examples:
        >>> X, y = np.c_[0:8], [0, 2, 1, 4, 3, 5, 7, 6]
        >>> jaxreg.plot.path(jaxreg.path(X, y, jaxreg.lasso)).get_ylabel()
        'Coefficient'
    """
    fits = getattr(result, "path", result)
    if not isinstance(fits, Path):
        raise TypeError(f"result must be a Path or hold one, but is a {type(result).__name__}")
    order = np.argsort(-np.asarray(fits.lams), kind="stable")
    coef = _one_output(fits, output)[order]
    if scale is not None:
        scale = np.asarray(scale, float)
        if scale.size != coef.shape[1] or scale.ndim == 0:
            raise ValueError(f"scale must have one value for each of the {coef.shape[1]} features")
        coef = coef * scale.ravel()
    lams, sizes = np.asarray(fits.lams)[order], np.asarray(fits.n_selected)[order]
    if x == "lambda":
        positions, title = lams, ""
    elif x == "l1":
        positions, title = abs(coef).sum(axis=1), "L1 norm of the coefficients"
    elif x == "df":
        positions, title = _df(fits, getattr(result, "df", None) if df is None else df)
        positions = positions[order]
    else:
        raise ValueError(f"x must be 'lambda', 'l1' or 'df', not {x!r}")

    ax = axes_or_new(ax)
    if x == "lambda":
        lambda_axis(ax, lams)
    else:
        ax.set_xlabel(title)
    ax.set_ylabel("Coefficient" if scale is None else "Scaled coefficient")
    ranked = np.argsort(-abs(coef[-1]), kind="stable")
    ranked = ranked[coef[:, ranked].any(axis=0)]
    if len(ranked) > labels:
        ax.plot(positions, coef[:, ranked[labels:]], color="0.75", linewidth=0.7)
    names = fits.names
    lines = [ax.plot(positions, coef[:, j], label=literal(names[j]))[0] for j in ranked[:labels]]
    ax.axhline(0, color="0.3", linewidth=0.6)
    if isinstance(result, CrossValidation):
        for lam, style in ((result.lam_min, "--"), (result.lam_1se, ":")):
            at = positions[abs(lams - float(lam)).argmin()]
            ax.axvline(at, color="0.3", linestyle=style, linewidth=1)
    ax.margins(x=0)
    support_on_top(ax, positions, sizes)
    _name_lines(ax, lines)
    return ax


def _one_output(fits: Path, output: int | None) -> np.ndarray:
    coef = np.asarray(fits.coef).reshape(len(fits), len(fits.names), -1)
    k = coef.shape[-1]
    if (output is None and k > 1) or output not in (None, *range(k)):
        raise ValueError(f"output must pick one of the {k} responses or classes, from 0 to {k - 1}")
    return coef[..., output or 0]


def _df(fits: Path, df: Any) -> tuple[np.ndarray, str]:
    if df is not None:
        if np.shape(df) != (len(fits),):
            raise ValueError(f"df must have one value for each of the {len(fits)} lambdas")
        return np.asarray(df), "Degrees of freedom"
    sizes = np.asarray(fits.n_selected)
    if np.ptp(sizes) == 0:
        raise ValueError(
            "df must be given for a path that drops no feature: see ridge_diagnostics and "
            "information_criteria"
        )
    return sizes, "Selected features (the lasso's degrees of freedom)"


def _name_lines(ax: Axes, lines: list[Any]) -> None:
    """A legend beside the plot, in the order in which the curves end, since they often crowd."""
    if lines:
        lines = sorted(lines, key=lambda line: -line.get_ydata()[-1])
        ax.legend(
            lines,
            [line.get_label() for line in lines],
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            fontsize="small",
            handlelength=1,
            frameon=False,
        )
