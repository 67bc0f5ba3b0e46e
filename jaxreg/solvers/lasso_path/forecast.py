"""Which features will enter the support next, and so how far a homotopy's next step should go.

The forecast extrapolates each gradient along the path, which is sharper than the bound of the
strong rule (Tibshirani et al., 2012). It may be wrong, so every step ends with a check of all
features.
"""

from typing import NamedTuple

import numpy as np

MARGIN = 0.99  # a feature counts as entering once its gradient is this near its threshold
# A step should bring this many features. More would make its systems large; fewer would leave the
# time to the overhead of calls, which the folds share.
_ENTRANTS, _SHARED_ENTRANTS, _SLOTS_PER_ENTRANT = 14, 24, 11


class Ratios(NamedTuple):
    level: float
    kkt_ratio: np.ndarray  # each feature's negative gradient over its threshold: (folds, features)


def entry_shares(here: Ratios, before: Ratios | None) -> np.ndarray:
    """The share of the present level at which each feature is expected to enter.

    While the support stays, the gradient is linear in the level: ``base + share * slope``.
    """
    if before is None or before.level <= here.level * (1 + 1e-6):
        return abs(here.kkt_ratio) / MARGIN
    base = (here.kkt_ratio - before.kkt_ratio) * (before.level / (before.level - here.level))
    slope = (here.kkt_ratio - base) * np.sign(base)
    return abs(base) / np.fmax(MARGIN - slope, 1e-9)


def step_share(shares: np.ndarray, n_slots: int, least: float) -> float:
    """The share, at least `least`, down to which no fold expects too many features to enter."""
    count = _ENTRANTS + _SHARED_ENTRANTS // len(shares) + n_slots // _SLOTS_PER_ENTRANT
    shares = shares[:, shares.max(axis=0) > least]
    if shares.shape[1] <= count:
        return least
    return max(float(np.partition(shares, -count)[:, -count].max()), least)


def likeliest(shares: np.ndarray, cutoff: float) -> np.ndarray:
    """Equally many features for each fold: those above `cutoff`, and then the next likeliest.

    Features with a negative share are never picked, and each fold has equally many of those.
    """
    count = int((shares > cutoff).sum(axis=1).max())
    if count == 0:
        return np.zeros((len(shares), 0), int)
    candidates = np.flatnonzero(shares.max(axis=0) > 0.9 * cutoff)
    if (shares[:, candidates] >= 0).sum(axis=1).min() < count:
        candidates = np.arange(shares.shape[1])
    return candidates[np.argpartition(shares[:, candidates], -count)[:, -count:]]
