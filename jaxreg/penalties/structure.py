"""What a penalty declares about itself, so that methods need not ask which penalty it is."""

import functools
import math
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxreg.backend import Array, namespace

COUPLINGS = ("entry", "group", "all")


class Structure(NamedTuple):
    """The facts about a penalty that do not depend on its numbers. The defaults are always safe.

    A penalty written with JAX needs at most the first five.

    Attributes:
        coupling: which coefficients the prox mixes. With "entry" it acts on each alone, so that
            each column gets its own step and the fit gets working sets.
        convex: if False, fits are local solutions.
        jumps: the prox leaves zero by a jump at any step, so that the step picks the fit.
        smooth: gradient solvers should add it to the loss instead of applying its prox.
        has_prox: False if it has only a value, which must then be `smooth`.
        selects: it is a norm with a kink at zero.
        constrains: it is 0 inside a set and infinite outside.
        screens: features held at zero can be left out, since `kkt_ratio` and `take` both work.
        portable: it computes in NumPy when given NumPy arrays, whatever their shape.
        tight_gap: a small residual is sure to give a small duality gap, if it gives one.
        of_magnitudes: it sees only each coefficient's size, so its prox keeps a complex phase.
        needs_shape: it uses an array's rows or order, which joining a pytree's leaves would lose.
        adds_over_leaves: acting on several arrays one by one is the same as acting on all.
        has_envelope: `envelope` is a closed form, which NumPy can compute.

    Examples:
        >>> jaxreg.mcp(0.1).structure.convex
        False
    """

    coupling: Literal["entry", "group", "all"] = "all"
    convex: bool = True
    jumps: bool = False
    smooth: bool = False
    has_prox: bool = True
    selects: bool = False
    constrains: bool = False
    screens: bool = False
    portable: bool = False
    tight_gap: bool = True
    of_magnitudes: bool = False
    needs_shape: bool = False
    adds_over_leaves: bool = True
    has_envelope: bool = False

    @property
    def rearrangeable(self) -> bool:
        """Whether its coefficients may be taken apart and regrouped, across outputs too."""
        return self.coupling == "entry" and self.screens and self.portable


# A built-in penalty that is a sum of functions of each coefficient's size.
ENTRYWISE = Structure("entry", screens=True, portable=True, of_magnitudes=True)

_OF_ANY_TERM = ("jumps", "selects", "tight_gap", "needs_shape")


@functools.cache
def of_sum(terms: tuple[Structure, ...], has_exact_prox: bool) -> Structure:
    by_name = dict(zip(Structure._fields, zip(*terms, strict=True), strict=True))
    couplings: Any = (
        by_name.pop("coupling") if has_exact_prox else ("all", *by_name.pop("coupling"))
    )
    facts = {name: (any if name in _OF_ANY_TERM else all)(each) for name, each in by_name.items()}
    facts["screens"] &= has_exact_prox
    return Structure(max(couplings, key=COUPLINGS.index), **facts)


class Coordinatewise(NamedTuple):
    """The penalty ``sum(l1 * abs(b) + l2 * b**2 / 2)`` for ``lower <= b <= upper``.

    An infinite `l1` or `l2` excludes its feature.
    """

    l1: Array = 0.0
    l2: Array = 0.0
    lower: Array = -math.inf
    upper: Array = math.inf

    def plus(self, other: "Coordinatewise") -> "Coordinatewise":
        xp = namespace(*self, *other)
        bounds = xp.maximum(self.lower, other.lower), xp.minimum(self.upper, other.upper)
        return Coordinatewise(self.l1 + other.l1, self.l2 + other.l2, *bounds)

    def excludes_zero(self) -> Array:
        return namespace(self.lower, self.upper).logical_or(self.lower > 0, self.upper < 0)

    # The rest need concrete numbers.

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.lower).any() or np.isfinite(self.upper).any())

    @property
    def is_ridge(self) -> bool:
        return not (np.any((self.l1 > 0) & (self.l1 < math.inf)) or self.is_bounded)

    def rates(self) -> tuple[np.ndarray, np.ndarray]:
        """`l1` and `l2` with the axes of lanes. Only `l1` is infinite for an excluded feature."""
        l1, l2 = (np.array(each, copy=None, ndmin=4) for each in (self.l1, self.l2))
        if (excluded := np.isinf(l2)).any():
            return np.where(excluded, np.inf, l1), np.where(excluded, 0, l2)
        return l1, l2
