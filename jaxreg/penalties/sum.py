"""The sum of penalties."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Literal, Self

import jax
import numpy as np

from jaxreg.backend import Array, namespace, pytree
from jaxreg.penalties.base import Penalty, ProximalMap, all_of
from jaxreg.penalties.bounds import Box, check_room
from jaxreg.penalties.chains import chain_dual_points, in_turn, pressure_in_turn
from jaxreg.penalties.composition import exact_chain


@pytree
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
        rough = [term for term in self.terms if not term.smooth]
        if not all(term.convex for term in rough) and exact_chain(rough) is None:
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

    @property
    def coupling(self) -> Literal["entry", "group", "all"]:
        couplings = {term.coupling for term in self.terms}
        if "all" in couplings or self.chain is None:
            return "all"
        return "group" if "group" in couplings else "entry"

    @property
    def convex(self) -> bool:
        return all(term.convex for term in self.terms)

    @property
    def jumps(self) -> bool:
        return any(term.jumps for term in self.terms)

    @property
    def screens(self) -> bool:
        return self.chain is not None and all(term.screens for term in self.terms)

    @property
    def portable(self) -> bool:
        return all(term.portable for term in self.terms)

    @property
    def smooth(self) -> bool:
        return all(term.smooth for term in self.terms)

    @property
    def of_magnitudes(self) -> bool:
        return all(term.of_magnitudes for term in self.terms)

    @property
    def needs_shape(self) -> bool:
        return any(term.needs_shape for term in self.terms)

    @property
    def adds_over_leaves(self) -> bool:
        return all(term.adds_over_leaves for term in self.terms)

    def value(self, coef: Array) -> Array:
        return sum(term.value(coef) for term in self.terms)

    def proximal_map(self, step: Array) -> ProximalMap:
        rates, rest = self._ridge_and_rest()
        if rates is None:
            return in_turn([term.proximal_map(step) for term in rest])
        xp = namespace(step, rates)
        excluded = xp.isinf(rates)
        shrink = 1 / (1 + step * xp.where(excluded, 0, rates))
        kept = xp.where(excluded, 0, shrink)
        return in_turn([lambda v: kept * v, *(term.proximal_map(step * shrink) for term in rest)])

    def pressure(self, pull: Array, step: Array) -> Array:
        rest = self._ridge_and_rest()[1]
        if not rest:
            return super().pressure(pull, step)
        xp = namespace(pull, *jax.tree.leaves(self))
        boxes = [term for term in rest if isinstance(term, Box)]
        others = [term for term in rest if not isinstance(term, Box)]
        pressure = xp.inf
        if others and others[0].kind == "tv":  # it evens out the pull before any bound sees it
            pull = others.pop(0).proximal_map(1.0)(pull)
        for term in boxes:
            pull = term.admitted(pull)
        if boxes:
            pressure = boxes[-1].pressure(pull, step)
        if others or not boxes:
            pressure = xp.minimum(pressure, pressure_in_turn(others, pull, step))
        for term in boxes:
            pressure = xp.where(term.excludes_zero(), xp.inf, pressure)
        return pressure

    def dual_points(self, pull: Array) -> list[tuple[Array, Array]]:
        if self.chain is None or not self.convex:
            return []
        return chain_dual_points(self, *self._ridge_and_rest(), pull)

    def unpenalized(self) -> Array:
        return all_of(term.unpenalized() for term in self.terms)

    def stiffness(self, coef: Array) -> Array:
        return sum(term.stiffness(coef) for term in self.terms)

    def tangent(self, coef: Array) -> Penalty:
        return self._map(lambda term: term.tangent(coef))

    def grid_depth(self) -> Array:
        depths = [term.grid_depth() for term in self.terms]
        return functools.reduce(namespace(*depths).maximum, depths)

    def ridge_rates(self) -> Array | None:
        rates = [term.ridge_rates() for term in self.terms]
        return None if any(rate is None for rate in rates) else sum(rates)  # type: ignore[arg-type]

    def is_valid(self) -> Array:
        return all_of(term.is_valid() for term in self.terms)

    def blocks(self, n_features: int) -> np.ndarray:
        if self.coupling != "group":
            return super().blocks(n_features)
        return self._coarsest_group().blocks(n_features)

    def block_mean(self, values: Array) -> Array:
        if self.coupling != "group":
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
        return [term for term in self._ridge_and_rest()[1] if term.coupling == "group"][-1]

    def _ridge_and_rest(self) -> tuple[Array | None, list[Penalty]]:
        if self.chain is None:
            raise ValueError(
                f"{self} has no exact proximal map. It can still be fitted: "
                "fit, path and minimize split it into pieces that have one."
            )
        rates = [term.ridge_rates() for term in self.chain if term.kind == "ridge"]
        rest = [term for term in self.chain if term.kind != "ridge"]
        return (functools.reduce(operator.add, rates) if rates else None), rest

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.summands))
