"""Which sums of penalties have an exact prox, decided from their structure alone."""

from collections.abc import Sequence

from jaxreg.penalties.base import Penalty

# The order in which proxes are applied. Ridge terms are folded into the step instead.
ORDER = ("ridge", "l1", "other")


def exact_chain(terms: Sequence[Penalty]) -> tuple[Penalty, ...] | None:
    """Order `terms` so that their proxes, applied in turn, give the sum's prox; None if none do."""
    chain = sorted(terms, key=lambda term: ORDER.index(term.kind))
    pairs = ((a, b) for i, a in enumerate(chain) for b in chain[i + 1 :])
    return tuple(chain) if all(_precedes(a, b) for a, b in pairs) else None


def _precedes(first: Penalty, second: Penalty) -> bool:
    if first.kind == "ridge":
        return getattr(first, "weights", None) is None or second.coupling == "entry"
    return first.kind == second.kind == "l1"
