"""Which sums of penalties have an exact prox, decided from their structure alone.

The prox of ``f + g`` is f's followed by g's whenever g's prox keeps every subgradient of f (it
keeps signs, or ties, or directions), and on a line whenever f is convex and g is an interval.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxreg.penalties.base import Penalty
from jaxreg.penalties.partition import Partition, is_nested

# The order in which proxes are applied. Ridge terms are folded into the step instead. A "signs"
# term is a box that fixes only signs; an "even" one grows with each coefficient's size.
ORDER = ("ridge", "tv", "signs", "l1", "even", "group", "slope", "box", "other", "smooth")


def exact_chain(terms: Sequence[Penalty]) -> tuple[Penalty, ...] | None:
    """Order `terms` so that their proxes, applied in turn, give the sum's prox; None if none do."""
    chain = sorted(terms, key=lambda term: (ORDER.index(_role(term)), -_n_groups(term)))
    pairs = ((a, b) for i, a in enumerate(chain) for b in chain[i + 1 :])
    return tuple(chain) if all(_precedes(a, b) for a, b in pairs) else None


def _precedes(first: Any, second: Any) -> bool:
    then = _role(second)
    match _role(first):
        case "ridge":
            return first.weights is None or second.structure.coupling == "entry"
        case "tv":
            return then in ("tv", "slope") or (
                second.structure.convex and _treats_features_alike(second)
            )
        case "signs" | "l1":
            return then not in ("other", "smooth")
        case "even" | "box":
            return then == "box" and first.structure.convex
        case "group":
            known = _n_groups(first) > 0 and _n_groups(second) > 0
            return known and is_nested(first.groups, second.groups)
        case "slope":
            return then == "slope"
    return False


def _role(term: Penalty) -> str:
    return "signs" if getattr(term, "signs_only", False) else term.kind


def _n_groups(term: Penalty) -> int:
    groups = getattr(term, "groups", None)
    return len(groups.sizes) if isinstance(groups, Partition) else 0


def _treats_features_alike(term: Any) -> bool:
    if term.kind == "box":
        bounds = (term.lower, term.upper)
        return not any(isinstance(b, dict) or np.shape(b)[-1:] > (1,) for b in bounds)
    return term.kind in ("l1", "even") and term.weights is None
