"""The sum of penalties."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import numpy as np

from jaxreg.backend import Array, namespace
from jaxreg.penalties.base import Penalty, ProximalMap, all_of
from jaxreg.penalties.bounds import Box, check_room
from jaxreg.penalties.chains import chain_dual_points, in_turn, kkt_ratio_in_turn
from jaxreg.penalties.composition import exact_chain
from jaxreg.penalties.envelope import Envelope, chained, of_coordinatewise
from jaxreg.penalties.l2 import L2
from jaxreg.penalties.structure import Coordinatewise, Structure, of_sum


class Sum(Penalty):
    summands: tuple[Penalty, ...]

    @staticmethod
    def of(*penalties: Penalty) -> "Sum":
        """Join sums into one. A subclass, such as the elastic net, stays whole to keep its name."""
        parts = (each.summands if type(each) is Sum else (each,) for each in penalties)
        return Sum(sum(parts, ()))

    @functools.cached_property
    def terms(self) -> tuple[Penalty, ...]:
        return sum((summand.terms for summand in self.summands), ())

    @functools.cached_property
    def chain(self) -> tuple[Penalty, ...] | None:
        return exact_chain(self.terms)

    @functools.cached_property
    def pieces(self) -> tuple[Penalty, ...]:
        if self.chain is not None:
            return (self,)
        nonsmooth = [term for term in self.terms if not term.structure.smooth]
        if not all(term.structure.convex for term in nonsmooth) and exact_chain(nonsmooth) is None:
            raise ValueError(
                f"the penalty {self} cannot be solved: it is not convex and has no exact proximal "
                "map, and splitting it is reliable only for convex terms. A nonconvex term can be "
                "added to ridge, lasso, nonnegative and smooth terms."
            )
        groups: list[list[Penalty]] = []
        for term in sorted(self.terms, key=lambda term: term.kind != "box"):
            home = next((group for group in groups if exact_chain([*group, term])), None)
            if home is None:
                groups.append([term])
            else:
                home.append(term)
        # Splitting solvers end on the last piece, so bounds go there and hold exactly.
        groups.sort(key=lambda group: any(term.kind == "box" for term in group))
        return tuple(functools.reduce(operator.add, group) for group in groups)

    @functools.cached_property
    def structure(self) -> Structure:
        return of_sum(tuple(term.structure for term in self.terms), self.chain is not None)

    def value(self, coef: Array) -> Array:
        return sum(term.value(coef) for term in self.terms)

    def proximal_map(self, step: Array) -> ProximalMap:
        kept, step, rest = self._folded(step)
        maps = [term.proximal_map(step) for term in rest]
        return in_turn(maps if kept is None else [lambda v: kept * v, *maps])

    def envelope(self, v: Array, step: Array) -> Envelope:
        if self.coordinatewise() or not self.structure.has_envelope:
            return super().envelope(v, step)
        kept, short, rest = self._folded(step)
        ridge = Coordinatewise(l2=coordinatewise_part(self).l2)
        found = of_coordinatewise(ridge, v, v if kept is None else kept * v, step)
        for term in rest:
            found = chained(found, step, term.envelope(found.point, short), short / step)
        return found

    def _folded(self, step: Array) -> tuple[Array | None, Array, list[Penalty]]:
        """Ridge terms only shrink the point and the step that the other terms then see."""
        rates, rest = self._ridge_and_rest()
        if rates is None:
            return None, step, rest
        xp = namespace(step, rates)
        excluded = xp.isinf(rates)
        shrink = 1 / (1 + step * xp.where(excluded, 0, rates))
        return xp.where(excluded, 0, shrink), step * shrink, rest

    def kkt_ratio(self, neg_grad: Array, step: Array) -> Array:
        rest = self._ridge_and_rest()[1]
        if not rest:
            return super().kkt_ratio(neg_grad, step)
        xp = namespace(neg_grad, *jax.tree.leaves(self))
        boxes = [term for term in rest if isinstance(term, Box)]
        others = [term for term in rest if not isinstance(term, Box)]
        kkt_ratio = xp.inf
        if others and others[0].kind == "tv":  # it evens out the gradient before any bound sees it
            neg_grad = others.pop(0).proximal_map(1.0)(neg_grad)
        for term in boxes:
            neg_grad = term.admitted(neg_grad)
        if boxes:
            kkt_ratio = boxes[-1].kkt_ratio(neg_grad, step)
        if others or not boxes:
            kkt_ratio = xp.minimum(kkt_ratio, kkt_ratio_in_turn(others, neg_grad, step))
        for term in boxes:
            kkt_ratio = xp.where(term.coordinatewise().excludes_zero(), xp.inf, kkt_ratio)
        return kkt_ratio

    def dual_points(self, neg_grad: Array) -> list[tuple[Array, Array]]:
        if self.chain is None or not self.structure.convex:
            return []
        return chain_dual_points(self, *self._ridge_and_rest(), neg_grad)

    def unpenalized(self) -> Array:
        return all_of(term.unpenalized() for term in self.terms)

    def curvature(self, coef: Array) -> Array:
        return sum(term.curvature(coef) for term in self.terms)

    def majorizer(self, coef: Array) -> Penalty:
        return self._map(lambda term: term.majorizer(coef))

    def grid_depth(self) -> Array:
        depths = [term.grid_depth() for term in self.terms]
        return functools.reduce(namespace(*depths).maximum, depths)

    def coordinatewise(self) -> Coordinatewise | None:
        forms: Any = [term.coordinatewise() for term in self.terms]
        return functools.reduce(Coordinatewise.plus, forms) if all(forms) else None

    def is_valid(self) -> Array:
        return all_of(term.is_valid() for term in self.terms)

    def blocks(self, n_features: int) -> np.ndarray:
        if self.structure.coupling != "group":
            return super().blocks(n_features)
        return self._coarsest_group().blocks(n_features)

    def block_mean(self, values: Array) -> Array:
        if self.structure.coupling != "group":
            return super().block_mean(values)
        return self._coarsest_group().block_mean(values)

    def take(self, index: np.ndarray) -> Self:
        return self._map(lambda term: term.take(index))

    def bind(self, n_features: int, names: Sequence[str] | None) -> Self:
        bound = self._map(lambda term: term.bind(n_features, names))
        check_room([term for term in bound.terms if isinstance(term, Box)])
        return bound

    def rescale(self, scale: Array) -> Self:
        return self._map(lambda term: term.rescale(scale))

    def scaled(self, factor: Array) -> Self:
        return self._map(lambda term: term.scaled(factor))

    def at_level(self, factor: Array) -> Self:
        return self._map(lambda term: term.at_level(factor))

    def _map(self, change: Callable[[Penalty], Penalty]) -> Self:
        return type(self)(tuple(map(change, self.summands)))

    def _coarsest_group(self) -> Penalty:
        return [term for term in self._ridge_and_rest()[1] if term.structure.coupling == "group"][
            -1
        ]

    def _ridge_and_rest(self) -> tuple[Array | None, list[Penalty]]:
        if self.chain is None:
            raise ValueError(
                f"{self} has no exact proximal map. It can still be fitted: "
                "fit, path and minimize split it into pieces that have one."
            )
        rates = [term.rates() for term in self.chain if isinstance(term, L2)]
        rest = [term for term in self.chain if term.kind != "ridge"]
        return (functools.reduce(operator.add, rates) if rates else None), rest

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.summands))


def coordinatewise_part(penalty: Penalty) -> Coordinatewise:
    """The sum of the lasso and ridge terms and the bounds, whatever else the penalty holds."""
    forms = filter(None, (term.coordinatewise() for term in penalty.terms))
    return functools.reduce(Coordinatewise.plus, forms, Coordinatewise())
