"""An elastic net's path as falling levels of one vector of thresholds."""

from typing import NamedTuple

import numpy as np

from jaxreg.penalties import Penalty

_FINEST = 0.93  # a coarser grid is filled in at about this ratio


class Rates(NamedTuple):
    """The thresholds are ``levels[lambda] * weights[fold, feature]``."""

    levels: np.ndarray
    weights: np.ndarray  # (folds or 1, features or 1)
    ridge: np.ndarray  # (folds, lambdas, features or 1)


class Grid(NamedTuple):
    levels: np.ndarray
    lams: np.ndarray  # the lambda that each level leads to
    wanted: np.ndarray  # whether it is that lambda's own


def net_rates(penalty: Penalty, n_folds: int, n_lams: int | None = None) -> Rates | None:
    """The penalty's rates, if it is a lasso or an elastic net that weakens along the path."""
    form = penalty.coordinatewise()
    if form is None or form.is_bounded:
        return None
    thresholds, ridge = (rate[:, :, 0] for rate in form.rates())
    levels = thresholds[0].max(axis=-1, where=np.isfinite(thresholds[0]), initial=0)
    if not (levels.min() > 0 and (levels[1:] <= levels[:-1]).all()):
        return None
    weights = thresholds[:, 0] / levels[0]
    if thresholds.size > len(levels):
        expected = levels[:, None] * weights[:, None]
        if not np.allclose(thresholds, expected, rtol=1e-14, atol=0):
            return None
    n_lams = n_lams or max(len(levels), ridge.shape[1])
    ridge = np.broadcast_to(ridge, (n_folds, n_lams, ridge.shape[-1]))
    return Rates(levels + np.zeros(n_lams), weights, ridge)


def fine_grid(top: float, levels: np.ndarray) -> Grid:
    """Steps down from `top` through `levels`, each short enough to start from the last."""
    falls = np.log(levels / np.append(top, levels[:-1]))
    counts = np.clip(falls // np.log(_FINEST), 1, 200).astype(int)
    lams = np.repeat(np.arange(len(levels)), counts)
    to_go = counts.cumsum()[lams] - 1 - np.arange(len(lams))
    return Grid(levels[lams] * np.exp(-falls[lams] * to_go / counts[lams]), lams, to_go == 0)
