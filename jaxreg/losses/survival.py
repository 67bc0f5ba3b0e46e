"""Cox's negative log partial likelihood, in time linear in the number of rows.

With weights w, an event at time t adds ``-w (eta - log D)``. For Breslow's handling of ties, D sums
``w exp(eta)`` over the rows still at risk at t. Efron's takes out of that sum the share l / d of
the d tied events for the l-th of them, and gives each the tied events' mean weight.
"""

from typing import NamedTuple

import numpy as np

from jaxreg.backend import (
    Array,
    is_traced,
    lane_sum,
    matmul,
    namespace,
    pytree,
    ratio,
    static,
    stop_gradient,
)
from jaxreg.losses.base import Loss, Response


class _Events(NamedTuple):
    """The rows from latest to earliest. Ties are the runs of positions from `first` to `last`."""

    order: Array
    back: Array
    first: Array
    last: Array
    weights: Array
    is_event: Array
    mass: Array  # the weight of each event's term
    share: Array  # of the tied events' risk, to take out of each event's denominator

    def over_ties(self, values: Array) -> Array:
        totals = values.cumsum(axis=-1)
        return totals[..., self.last] - (totals - values)[..., self.first]

    def denominators(self, risks: Array, efron: bool) -> Array:
        at_risk = risks.cumsum(axis=-1)[..., self.last]
        return at_risk - self.share * self.over_ties(risks * self.is_event) if efron else at_risk

    def hazard(self, jumps: Array, efron: bool) -> Array:
        """For each row, the sum of `jumps` over the events whose denominators it is part of."""
        total = jumps[..., ::-1].cumsum(axis=-1)[..., ::-1][..., self.first]
        if efron:
            removed = jumps * self.share
            earlier = removed[..., ::-1].cumsum(axis=-1)[..., ::-1]
            tied = earlier[..., self.first] - (earlier - removed)[..., self.last]
            total = total - self.is_event * tied
        return total * (self.weights > 0)


@pytree
class Cox(Loss):
    """y has the columns time and event. Predictions are relative risks, ``exp(eta)``."""

    efron: bool = static()

    name = "cox"
    has_intercept = False
    couples_rows = True
    couples_predictors = True
    unbounded_fit = "the features order the events perfectly"

    def encode(self, y: Array, weights: Array) -> Response:
        if y.ndim != 2 or y.shape[1] != 2:
            raise ValueError(
                f"y must have the columns time and event for the Cox loss, but has shape {y.shape}"
            )
        xp, (time, event) = namespace(y), stop_gradient(y).T
        invalid = (event != 0) & (event != 1) & (weights > 0)
        if not is_traced(invalid) and invalid.any():
            row = invalid.argmax()
            raise ValueError(
                f"y's event column must be 1 or 0 (censored), but row {row} has {event[row]:g}"
            )
        # Sort once, and carry the positions along as further rows of y.
        order = xp.argsort(-time, stable=True)
        first, after = (
            xp.searchsorted(-time[order], -time[order], side=side) for side in ("left", "right")
        )
        event = xp.where(invalid, xp.nan, event == 1) if is_traced(invalid) else event == 1
        return Response(
            namespace(event).stack([time, event, order, xp.argsort(order), first, after - 1]),
            1,
            True,
        )

    def decode(self, y: Array) -> Array:
        return y[:2]

    def strata(self, y: Array) -> Array:
        return y[1]

    def defect(self, y: Array, w: Array) -> str | None:
        return None if (w * y[1]).any() else "they hold no event"

    def _events(self, y: Array, w: Array) -> _Events:
        order, back, first, last = y[2:].astype(np.int32)
        w = w[..., order]
        is_event = y[1][order] * (w > 0)
        events = _Events(order, back, first, last, w, is_event, w * is_event, 0.0)
        if not self.efron:
            return events
        count, before = events.over_ties(is_event), is_event.cumsum(axis=-1) - is_event
        return events._replace(
            mass=is_event * ratio(events.over_ties(w * is_event), count),
            share=is_event * ratio(before - before[..., first], count),
        )

    def _risks(self, eta: Array, events: _Events) -> tuple[Array, Array, Array]:
        """Sorted predictors with their largest at 0, their exponentials, and the denominators."""
        xp = namespace(eta, events.weights)
        counted = events.weights > 0
        eta = eta[..., events.order]
        top = xp.where(counted, stop_gradient(eta), -xp.inf).max(axis=-1, keepdims=True)
        # Raising the lot by half the exponent's range keeps the smallest risks from vanishing.
        eta = xp.where(counted, eta - top + 0.3 * float(np.log(xp.finfo(eta.dtype).max)), 0)
        risks = xp.exp(eta)
        denominators = events.denominators(events.weights * risks, self.efron)
        return eta, risks, xp.where(events.is_event > 0, denominators, 1)

    def value(self, eta: Array, y: Array, w: Array) -> Array:
        xp, events = namespace(eta, w), self._events(y, w)
        eta, _, denominators = self._risks(eta, events)
        event_weights = events.weights * events.is_event
        # The infimum: each run of tied events alone in its risk set, with equal predictors.
        best = xp.where(
            events.is_event > 0, events.over_ties(event_weights) * (1 - events.share), 1
        )
        return lane_sum(events.mass * (xp.log(denominators) - xp.log(best)) - event_weights * eta)

    def curvature(self, eta: Array, y: Array, w: Array) -> Array:
        """Each row's expected number of events."""
        events = self._events(y, w)
        _, risks, denominators = self._risks(eta, events)
        return (risks * events.hazard(events.mass / denominators, self.efron))[..., events.back]

    def derivative(self, eta: Array, y: Array, w: Array) -> Array:
        return self.curvature(eta, y, w) - y[1]

    def hessian_product(self, eta: Array, y: Array, w: Array, direction: Array) -> Array:
        events = self._events(y, w)
        _, risks, denominators = self._risks(eta, events)
        direction, jumps = direction[..., events.order], events.mass / denominators
        means = events.denominators(events.weights * risks * direction, self.efron) / denominators
        own, shared = (events.hazard(j, self.efron) for j in (jumps, jumps * means))
        return (risks * (own * direction - shared))[..., events.back]

    def hessian_correction(
        self, eta: Array, y: Array, w: Array, columns: Array, outputs: Array
    ) -> Array:
        events = self._events(y, w)
        _, risks, denominators = self._risks(eta, events)
        sums = events.denominators(
            columns[..., events.order] * (events.weights * risks), self.efron
        )
        means = sums * (namespace(eta).sqrt(events.mass) / denominators)
        return matmul(means, means.mT)

    def fenchel_gap(self, eta: Array, y: Array, w: Array, dual: Array, scale: Array) -> Array:
        # By convexity of the conjugate between the gradient and zero, where it is -inf(loss) <= 0.
        return (1 - scale) * self.value(eta, y, w)

    def mean(self, eta: Array) -> Array:
        return namespace(eta).exp(eta)


def cox(ties: str = "efron") -> Loss:
    """Cox's proportional hazards loss, with ``"efron"`` or ``"breslow"`` handling of ties."""
    if ties not in ("efron", "breslow"):
        raise ValueError(f'ties must be "efron" or "breslow", not {ties!r}')
    return Cox(ties == "efron")
