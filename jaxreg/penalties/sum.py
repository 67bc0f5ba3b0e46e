"""The sum of penalties."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Literal, Self

import numpy as np

from jaxreg.backend import Array, lane_sum, namespace, pytree, ratio
from jaxreg.penalties.base import Norm, Penalty, ProximalMap, scale_into_dual_ball
from jaxreg.penalties.composition import exact_chain


@pytree
class Sum(Penalty):
    summands: tuple[Penalty, ...]

    @property
    def terms(self) -> tuple[Penalty, ...]:
        return self.summands

    @functools.cached_property
    def chain(self) -> tuple[Penalty, ...] | None:
        return exact_chain(self.terms)

    @property
    def pieces(self) -> tuple[Penalty, ...]:
        if self.chain is not None:
            return (self,)
        groups: list[list[Penalty]] = []
        for term in self.terms:
            home = next((group for group in groups if exact_chain([*group, term])), None)
            if home is None:
                groups.append([term])
            else:
                home.append(term)
        return tuple(functools.reduce(operator.add, group) for group in groups)

    @property
    def coupling(self) -> Literal["entry", "group", "all"]:
        couplings = {term.coupling for term in self.terms}
        if couplings == {"entry"}:
            return "entry"
        return "all" if "all" in couplings or self.chain is None else "group"

    @property
    def convex(self) -> bool:
        return all(term.convex for term in self.terms)

    @property
    def screens(self) -> bool:
        return self.chain is not None and all(term.screens for term in self.terms)

    @property
    def portable(self) -> bool:
        return all(term.portable for term in self.terms)

    @property
    def smooth(self) -> bool:
        return all(term.smooth for term in self.terms)

    def value(self, coef: Array) -> Array:
        return sum(term.value(coef) for term in self.terms)

    def proximal_map(self, step: Array) -> ProximalMap:
        rates, rest = self._ridge_and_rest()
        if rates is None:
            return _in_turn([term.proximal_map(step) for term in rest])
        xp = namespace(step, rates)
        excluded = xp.isinf(rates)
        shrink = 1 / (1 + step * xp.where(excluded, 0, rates))
        kept = xp.where(excluded, 0, shrink)
        return _in_turn([lambda v: kept * v, *(term.proximal_map(step * shrink) for term in rest)])

    def pressure(self, pull: Array, step: Array) -> Array:
        rest = self._ridge_and_rest()[1]
        if not rest:
            return super().pressure(pull, step)
        pressure = rest[0].pressure(pull, step)
        for earlier, term in itertools.pairwise(rest):
            pull = earlier.proximal_map(1.0)(pull)  # what the earlier term cannot absorb
            pressure = namespace(pull).minimum(pressure, term.pressure(pull, step))
        return pressure

    def dual_points(self, pull: Array) -> list[tuple[Array, Array]]:
        if self.chain is None or not self.convex:
            return []
        xp = namespace(pull)
        rates, rest = self._ridge_and_rest()
        if not all(isinstance(term, Norm) for term in rest):
            return []
        pressure = self.pressure(pull, 1.0)
        scale = scale_into_dual_ball(pressure)
        points = [(scale, 0 * scale)]
        if rates is not None:
            # A ridge term makes the conjugate finite; the prox of the rest finds its maximizer.
            scale = scale_into_dual_ball(xp.where(rates > 0, 0, pressure))
            reach = ratio(1.0, rates)
            best = _in_turn([term.proximal_map(reach) for term in rest])(scale * pull * reach)
            points.append((scale, lane_sum(scale * pull * best) - self.value(best)))
        return points

    def unpenalized(self) -> Array:
        return functools.reduce(operator.and_, (term.unpenalized() for term in self.terms))

    def stiffness(self, coef: Array) -> Array:
        return sum(term.stiffness(coef) for term in self.terms)

    def ridge_rates(self) -> Array | None:
        rates = [term.ridge_rates() for term in self.terms]
        return None if any(rate is None for rate in rates) else sum(rates)  # type: ignore[arg-type]

    def is_valid(self) -> bool:
        return all(term.is_valid() for term in self.terms)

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
        return self._map(lambda term: term.bind(n_features, names))

    def rescale(self, scale: Array) -> Self:
        return self._map(lambda term: term.rescale(scale))

    def scaled(self, factor: Array) -> Self:
        return self._map(lambda term: term.scaled(factor))

    def at_level(self, factor: Array) -> Self:
        return self._map(lambda term: term.at_level(factor))

    def _map(self, change: Callable[[Penalty], Penalty]) -> Self:
        return type(self)(tuple(map(change, self.terms)))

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
        return " + ".join(map(repr, self.terms))


def _in_turn(maps: Sequence[ProximalMap]) -> ProximalMap:
    def composed(v: Array) -> Array:
        for proximal in maps:
            v = proximal(v)
        return v

    return composed
