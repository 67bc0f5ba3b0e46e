"""The constrained form: 0 where ``penalty(b) <= t``, and infinite elsewhere.

The projection is the penalty's own prox, at the one step that lands on the boundary.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Self

import jax
import numpy as np

from jaxreg.backend import (
    Array,
    lane_max,
    lane_sum,
    namespace,
    ratio,
    root,
    stop_gradient,
    while_loop,
)
from jaxreg.penalties.base import Norm, Penalty, ProximalMap
from jaxreg.penalties.consensus import converged_prox
from jaxreg.penalties.parameters import number
from jaxreg.penalties.printing import written
from jaxreg.penalties.structure import Structure
from jaxreg.typing import Scalar

_MAX_ROOT_STEPS = 200
_FLATTENING = 0.2  # brings ratios near the largest close enough to 1 to be tried with it


class Constrained(Penalty):
    inner: Penalty
    t: Array

    @property
    def structure(self) -> Structure:
        inner = self.inner.structure
        return Structure(
            constrains=True,
            screens=isinstance(self.inner, Norm) and inner.screens,
            portable=inner.portable,
            of_magnitudes=inner.of_magnitudes,
            needs_shape=inner.needs_shape,
            adds_over_leaves=False,
        )

    def holds(self, coef: Array) -> Array:
        return self.inner.value(coef) <= self.t

    def value(self, coef: Array) -> Array:
        xp, coef = namespace(coef, self.t), stop_gradient(coef)
        # A fit meets the bound only to its tolerance, which is small in distance, not in value.
        distance = lane_max(abs(stop_gradient(self).proximal_map(1.0)(coef) - coef))
        near = distance <= max(1e-6, 1e2 * xp.finfo(coef.dtype).eps) * lane_max(abs(coef))
        return xp.where(self.holds(coef) | near, xp.zeros_like(distance), xp.inf)

    def proximal_map(self, step: Array) -> ProximalMap:
        return lambda v: converged_prox(self.inner, v, self.multiplier(v))

    def multiplier(self, v: Array) -> Array:
        """The smallest step at which the penalty's prox of `v` meets the bound, in each lane."""
        xp = namespace(v, *jax.tree.leaves(self))
        if not self.structure.portable:
            xp = jax.numpy

        def excess(step: Array) -> Array:
            return self.inner.value(converged_prox(self.inner, v, step)) - self.t

        zero = xp.zeros_like(stop_gradient(lane_sum(v) + self.t))
        at_zero = stop_gradient(excess(zero))
        zero, t = 0 * xp.nan_to_num(at_zero, posinf=0.0), stop_gradient(self.t)
        search = (at_zero > 0) & (t > 0)
        guess = stop_gradient(ratio(lane_sum(v * v), 2 * (at_zero + t), otherwise=1.0))
        # A smooth penalty reaches zero only in the limit.
        otherwise = xp.where(at_zero > 0, xp.finfo(v.dtype).max ** 0.4 * guess, zero)

        def equation(step: Array) -> Array:
            return xp.where(search, excess(step), otherwise - step)

        def solve(function: Callable[[Array], Array], start: Array) -> Array:
            return xp.where(search, _falling_root(function, start, at_zero * search, t), otherwise)

        if xp is np:
            return solve(equation, guess)
        return jax.lax.custom_root(
            equation, guess, solve, lambda line, y: y * ratio(1.0, line(xp.ones_like(zero)))
        )

    def kkt_ratio(self, neg_grad: Array, step: Array) -> Array:
        """Only the largest ratio is sure to matter, and it alone sets the gap. The rest rank."""
        kkt_ratio = self.inner.kkt_ratio(neg_grad, step)
        xp, free = namespace(kkt_ratio), self.unpenalized()
        share = ratio(kkt_ratio, lane_max(xp.where(free, 0, kkt_ratio)))
        return xp.where(free, xp.inf, (1 + 1e-6) * share**_FLATTENING)

    def dual_points(self, neg_grad: Array) -> list[tuple[Array, Array]]:
        xp, inner = namespace(neg_grad), self.inner
        if isinstance(inner, Norm):
            dual_norm = lane_max(inner.kkt_ratio(neg_grad, 1.0))
            resisted = dual_norm < xp.finfo(neg_grad.dtype).max ** 0.3
            support = xp.where(resisted, self.t * xp.where(resisted, dual_norm, 0), xp.inf)
        elif inner.kind == "ridge":
            support = 2 * root(self.t * inner.dual_points(neg_grad)[0][1])
        else:
            return []
        return [(xp.ones_like(support), support)]

    def unpenalized(self) -> Array:
        return self.inner.unpenalized()

    def is_valid(self) -> Array:
        return self.inner.is_valid() & (self.t >= 0).all()

    def take(self, index: np.ndarray) -> Self:
        return self.replace(inner=self.inner.take(index))

    def bind(self, n_features: int, names: Sequence[str] | None) -> Self:
        return self.replace(inner=self.inner.bind(n_features, names))

    def rescale(self, scale: Array) -> Self:
        return self.replace(inner=self.inner.rescale(scale))

    def scaled(self, factor: Array) -> Self:
        return self

    def __repr__(self) -> str:
        return written("constrained", self.inner, self.t)


def _falling_root(
    function: Callable[[Array], Array], guess: Array, at_zero: Array, size: Array
) -> Array:
    """Where a function that falls from `at_zero` meets 0, to rounding in `size`; NaN if never.

    The bracket grows until it holds the root, and then shrinks by false position, with the
    Anderson-Bjorck damping of an end that stays put, or by halving where the function is flat.
    """
    xp = namespace(guess, at_zero)
    eps = xp.finfo(at_zero.dtype).eps

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, far, at_far, last, at_last, flat, done = state
        bracketed = (at_far > 0) != (at_last > 0)
        secant = last + (far - last) * ratio(at_last, at_last - at_far)
        trial = xp.where(flat, (last + far) / 2, secant)
        trial = xp.where(bracketed, trial, xp.where(last > 0, 4 * last, guess))
        trial = xp.where(done, last, trial)
        found = function(trial)
        crossed = (found > 0) != (at_last > 0)
        damping = 1 - ratio(found, at_last)
        damped = at_far * xp.where(damping > 0.01, damping, 0.5)
        stays = bracketed & ~crossed
        stuck = bracketed & (abs(trial - last) <= 2 * eps * trial)
        return (
            count + 1,
            xp.where(stays, far, last),
            xp.where(stays, damped, at_last),
            trial,
            found,
            stays & (damping < 0.1),
            done | stuck | ~(abs(found) > 4 * eps * size),
        )

    zero = xp.zeros_like(at_zero)
    state = (0, zero, at_zero, zero, at_zero, zero > 0, ~(at_zero > 0))
    *_, step, found, _, done = while_loop(
        xp, lambda s: (s[0] < _MAX_ROOT_STEPS) & ~s[-1].all(), advance, state
    )
    return xp.where(done & ~xp.isnan(found), step, xp.nan)


def constrained(penalty: Penalty, t: Scalar) -> Penalty:
    """The constraint ``penalty(coef) <= t``.

    With ``standardize=True`` the bound is on the standardized coefficients, as the penalty would
    be. `equivalent_lam` and `equivalent_bound` go between `t` and lambda.

    Args:
        penalty: a convex penalty with a prox.
        t: the bound, at least 0.

    Returns:
        The constraint, as a penalty that is 0 inside and infinite outside.

    Examples:
        >>> jaxreg.constrained(jaxreg.lasso(1.0), 2.5).prox([3.0, -1.5, 0.25]).round(3).tolist()
        [2.0, -0.5, 0.0]
    """
    if not isinstance(penalty, Penalty):
        raise TypeError(f"penalty must be a penalty such as jaxreg.lasso(1.0), not {penalty!r}")
    if not penalty.structure.convex:
        raise ValueError(f"penalty must be convex to be constrained, but {penalty} is not")
    if not penalty.structure.has_prox:
        raise ValueError(f"penalty needs a prox to be constrained, but {penalty} has only a value")
    # Constraints hold whatever t is. Only signs stay inside, where the prox handles them exactly.
    outside = [term for term in penalty.terms if _stays_outside(term)]
    inside = [term for term in penalty.terms if not _stays_outside(term)]
    t = number(t, "t")
    if inside:
        outside.insert(0, Constrained(functools.reduce(operator.add, inside), t))
    return functools.reduce(operator.add, outside)


def single_constraint(penalty: Penalty, t: Scalar) -> Constrained:
    """`constrained`, for a penalty whose bound has one Lagrange multiplier."""
    constraint = constrained(penalty, t)
    if not isinstance(constraint, Constrained):
        raise ValueError(f"penalty must not hold constraints other than signs, but is {penalty}")
    return constraint


def _stays_outside(term: Penalty) -> bool:
    return term.structure.constrains and not getattr(term, "signs_only", False)
