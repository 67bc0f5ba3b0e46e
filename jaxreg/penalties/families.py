"""How a family's terms change with lambda, and what follows for its grid."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxreg.backend import Array, bisect, namespace, stop_gradient
from jaxreg.penalties import lanes
from jaxreg.penalties.ball import Constrained
from jaxreg.penalties.base import Penalty
from jaxreg.penalties.bounds import Box
from jaxreg.penalties.l2 import ridge
from jaxreg.tracing import is_traced, surely

PenaltyAt = Callable[[Array], Penalty]

_BOUND_RATIO = 1e-2


def log_range(dtype: Any) -> float:
    """How far from 0 searches take the logarithm of lambda."""
    return 120.0 if dtype == np.float64 else 60.0


def _changes(low: Any, high: Any) -> bool | None:
    """Whether any number differs; None if only traced ones might."""
    pairs = list(zip(jax.tree.leaves(low), jax.tree.leaves(high), strict=True))
    known = [pair for pair in pairs if not any(map(is_traced, pair))]
    if not all(np.array_equal(*pair) for pair in known):
        return True
    return False if all(a is b for a, b in pairs) or len(known) == len(pairs) else None


def _term_pairs(penalty_at: PenaltyAt, low: float, high: float) -> list[tuple[Any, Any]]:
    first, second = penalty_at(low), penalty_at(high)
    lanes.check_same_kind([jax.tree.structure(first), jax.tree.structure(second)])
    return list(zip(first.terms, second.terms, strict=True))


def vanishes_for_large_lam(penalty_at: PenaltyAt) -> bool:
    """Whether the null fit is known to be all zeros, so that it need not be solved for."""
    pairs = _term_pairs(penalty_at, 0.5, 1.0)
    terms = [high for low, high in pairs if high.kind == "box" or _changes(low, high) is not False]
    return bool(terms) and lanes.holds_all_at_zero(functools.reduce(operator.add, terms))


def _can_widen(term: Penalty) -> bool:
    return isinstance(term, Box | Constrained)


def _room(term: Any) -> Any:
    """The numbers of a constraint that widen it as they grow."""
    return term.t if isinstance(term, Constrained) else (-term.lower, term.upper)


def widening_terms(penalty_at: PenaltyAt, low: float = 0.5, high: float = 1.0) -> list[int]:
    """The constraints that widen with lambda, if no other term grows: lambda is then a bound."""
    if not any(map(_can_widen, penalty_at(high).terms)):
        return []
    pairs = _term_pairs(penalty_at, low, high)
    others = {_changes(*pair) for pair in pairs if not _can_widen(pair[0])}
    found = []
    for i, pair in enumerate(pairs):
        if not _can_widen(pair[0]):
            continue
        before, after = (jax.tree.leaves(_room(term)) for term in pair)
        change = _changes(before, after) and _changes(*pair)
        if change is None:  # a traced bound is taken to widen, unless a traced strength might grow
            widens = None not in others
        else:
            widens = change and all(
                not surely(namespace(a, b).any(a > b)) for a, b in zip(before, after, strict=True)
            )
        if widens:
            found.append(i)
    return [] if True in others else found


def relaxed(penalty: Penalty, widening: list[int]) -> PenaltyAt:
    """The family that penalizes what the terms `widening` constrain."""

    def family(lam: Array) -> Penalty:
        terms: list[Any] = list(penalty.terms)
        for i in widening:
            terms[i] = terms[i].inner.scaled(lam) if terms[i].kind != "box" else ridge(lam)
        return functools.reduce(operator.add, terms)

    return family


def bound_grid(
    penalty_at: PenaltyAt, widening: list[int], coef: Array, n_lams: int, min_ratio: Any
) -> Array:
    """Bounds that rise to the smallest one that admits the weak fit `coef`.

    They are evenly spaced, since most of a fit's features enter in the upper half of that range.
    """
    xp, coef = namespace(coef), stop_gradient(coef)

    def admits(log_bound: Array) -> Array:
        terms: Any = stop_gradient(penalty_at(xp.exp(log_bound))).terms
        return xp.stack([terms[i].holds(coef).all() for i in widening]).all()

    limit = xp.asarray(log_range(coef.dtype), coef.dtype)
    top = bisect(admits, -limit, limit, 51)
    top = xp.where(abs(top) < limit - 1, xp.exp(top), 1)
    lowest = _BOUND_RATIO if min_ratio is None else min_ratio
    return (top * (lowest + (1 - lowest) * xp.linspace(0, 1, n_lams))).astype(coef.dtype)
