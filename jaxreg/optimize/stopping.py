"""When `minimize` may stop.

A general function has no duality gap, so the evidence is the residual, a subgradient of the whole
objective. Each coordinate is measured in its own units (scaling.py). A small residual can still
mislead along a narrow valley, where the iterates' movement has to be watched too.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from jaxreg.backend import Array, ratio
from jaxreg.optimize import scaling
from jaxreg.optimize.scaling import norm
from jaxreg.solvers.first_order.proximal_gradient import State


class Tests(NamedTuple):
    start: Array
    first: Array  # the gradient at the start
    tol: Array

    @property
    def _eps(self) -> Array:
        return jnp.finfo(self.start.dtype).eps

    @property
    def _slight(self) -> Array:
        return jnp.sqrt(jnp.maximum(self.tol, self._eps))

    def is_small(self, state: State, metric: Array) -> tuple[Array, Array]:
        """Whether the residual is small beside the whole problem, and whether by every measure."""
        root, eps, tol = jnp.sqrt(metric), self._eps, self.tol
        residual, sizes = abs(state.residual) / root, scaling.extents(state.x, state.image, metric)
        # The first gradient is no guide if the start was far away, so the local scale caps it.
        local, gradient = norm(sizes) + eps**0.5 * norm(self.start * root), norm(state.image / root)
        scale = jnp.minimum(jnp.maximum(norm(self.first / root), gradient), local)
        rounding = 4 * eps * local * (tol > 0)
        overall = norm(residual) <= tol * scale + rounding
        each = residual <= 100 * tol * jnp.maximum(sizes, scaling.typical(sizes)) + rounding
        # A valley is ruled out if the penalty cancels nearly all of the gradient.
        cancelled = norm(residual) <= jnp.maximum(self._slight * gradient, rounding / 8)
        return overall, overall & each.all() & cancelled

    def is_plausible(
        self,
        gradient: Callable[[Array], Array],
        evened: Callable[[Array], Array],
        state: State,
        metric: Array,
        n_probes: Array,
    ) -> Array:
        """Whether a slight relative change of x could account for the residual.

        This is coarse, but needs no metric, which a sharply curved function can mislead.
        """
        share = 100 * self._eps
        moves = share * (abs(state.x) + self._eps**0.5 * abs(self.start))
        reach = scaling.response(gradient, state.x, state.image, moves, n_probes) / share
        allowed = self._slight * evened(reach + abs(state.image))
        return ~(self._largest_residual(state, metric) > allowed).any()

    def is_drifting(self, state: State, before: State, metric: Array) -> Array:
        """Whether x is still on its way, rather than settling or lost in noise."""
        root = jnp.sqrt(metric)
        residual, moved = norm(state.residual / root), norm((state.x - before.x) * root)
        steady = moved > 10 * state.step.max() * residual  # noise takes x nowhere
        stagnant = residual > 0.7 * norm(before.residual / root)
        return steady & (stagnant | (moved > self._slight * self._size(state, root)))

    def condition(self, state: State, before: State, metric: Array, earlier: Array) -> Array:
        """The condition number along the move from `before`, or `earlier` if it was too short."""
        root = jnp.sqrt(metric)
        moved, size = norm((state.x - before.x) * root), self._size(state, root)
        change = norm((state.residual - before.residual) / root)
        seen = ratio(moved, change, jnp.inf)
        # A change that may be all rounding gives only a lower bound.
        seen = jnp.where(change < 30 * self._eps * size, jnp.maximum(seen, earlier), seen)
        return jnp.where((moved > self._slight * size) & jnp.isfinite(change), seen, earlier)

    def _size(self, state: State, root: Array) -> Array:
        return norm(state.x * root) + self._eps**0.25 * norm(self.start * root)

    def is_resolved(self, state: State, metric: Array, condition: Array) -> Array:
        """Whether the precision is enough to find the bottom of a valley with this `condition`."""
        root = jnp.sqrt(metric)
        residual = norm(self._largest_residual(state, metric) / root)
        cancelled = residual <= self._slight * norm(state.image / root)
        return cancelled | ~(self._eps * condition > 10 * self._slight)

    def _largest_residual(self, state: State, metric: Array) -> Array:
        """A step that is lost in rounding leaves no residual, whatever the gradient."""
        unseen = jnp.minimum(abs(state.image), self._eps * abs(state.x) * metric / state.step)
        return abs(state.residual) + unseen
