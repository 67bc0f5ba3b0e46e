"""Cox's negative log partial likelihood, in time linear in the number of rows.

With weights w, an event at time t adds ``-w (eta - log D)``. For Breslow's handling of ties, D sums
``w exp(eta)`` over the rows still at risk at t. Efron's takes out of that sum the share l / d of
the d tied events for the l-th of them, and gives each the tied events' mean weight.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, lane_sum, matmul, namespace, static, stop_gradient
from jaxreg.losses.base import Loss, Response
from jaxreg.losses.closed_form import CLOSED_FORM, ClosedForm
from jaxreg.losses.functions import running_sum
from jaxreg.tracing import is_traced, surely

_SMALLEST_TOTAL = 1e-30  # of a risk set, before gaps between predictors need shortening


class _Events(NamedTuple):
    """The rows from latest to earliest, and at one time the censored rows before the events.

    A run of rows with the same time and status takes the positions from `first` up to `after`.
    """

    order: Array
    back: Array
    first: Array
    after: Array
    weights: Array
    is_event: Array
    mass: Array  # the weight of each event's term
    share: Array | None  # of the tied events' risk, to take out of each event's denominator

    def over_ties(self, values: Array) -> Array:
        totals = running_sum(values)
        return totals.take(self.after, axis=-1) - totals.take(self.first, axis=-1)

    def denominators(self, risks: Array) -> Array:
        totals = running_sum(risks)
        at_risk = totals.take(self.after, axis=-1)
        if self.share is not None:  # in place for NumPy, which would page in each new array
            untied = totals.take(self.first, axis=-1)
            untied *= self.share
            at_risk *= 1 - self.share
            at_risk += untied
        return at_risk

    def hazard(self, jumps: Array) -> Array:
        """For each row, the sum of `jumps` over the events whose denominators it is part of."""

        def from_position(start: Array, values: Array) -> Array:
            return running_sum(values[..., ::-1]).take(len(start) - start, axis=-1)

        if self.share is None:
            return from_position(self.first, jumps)
        own = from_position(self.first, jumps * (1 - self.share))
        own += from_position(self.after, jumps * self.share)
        return own


class Cox(ClosedForm):
    """y has the columns time and event. Predictions are risks relative to the mean row."""

    efron: bool = static()
    events: _Events | None = None  # set by `for_rows`

    name = "cox"
    structure = CLOSED_FORM._replace(
        has_intercept=False,
        couples_rows=True,
        couples_predictors=True,
        first_order_gap=True,
        log_scale=True,
        why_unbounded="the features order the events perfectly",
    )

    def encode(self, y: Array, weights: Array) -> Response:
        if y.ndim != 2 or y.shape[1] != 2:
            raise ValueError(
                f"y must have the columns time and event for the Cox loss, but has shape {y.shape}"
            )
        xp, (time, event) = namespace(y), stop_gradient(y).T
        invalid = (event != 0) & (event != 1) & (weights > 0)
        if surely(invalid.any()):
            row = invalid.argmax()
            raise ValueError(
                f"y's event column must be 1 or 0 (censored), but row {row} has {event[row]:g}"
                + ". The columns must be in the order time, event"
                * bool(np.isin(time, (0, 1)).all())
            )
        # Sort once, and carry the positions along as further rows of y.
        order = xp.lexsort((event == 1, -time))
        keys = xp.stack([time, event == 1])[:, order]
        run = xp.append(True, (keys[:, 1:] != keys[:, :-1]).any(axis=0)).cumsum()
        first, after = (xp.searchsorted(run, run, side=side) for side in ("left", "right"))
        event = jnp.where(invalid, np.nan, event == 1) if is_traced(invalid) else event == 1
        fields = [time, event, order, xp.argsort(order), first, after]
        return Response(namespace(event).stack(fields), 1, True)

    def decode(self, y: Array) -> Array:
        return y[:2]

    def strata(self, y: Array) -> Array:
        return y[1]

    def defect(self, response: Response, w: Array) -> str | None:
        return None if (w * response.y[1]).any() else "they hold no event"

    def for_rows(self, y: Array, w: Array) -> Self:
        return type(self)(self.efron, self._events(y, w))

    def _events(self, y: Array, w: Array) -> _Events:
        if self.events is not None:
            return self.events
        order, back, first, after = y[2:].astype(np.int32)
        w = namespace(w, y).take(w, order, axis=-1)
        is_event = y[1][order] * (w > 0)
        events = _Events(order, back, first, after, w, is_event, w * is_event, None)
        untied = namespace(y) is np and not (y[1][order] * (after - first) > 1).any()
        if untied or not self.efron:
            return events
        before = running_sum(is_event)
        in_earlier_runs = before.take(first, axis=-1)
        each = is_event / namespace(w).maximum(before.take(after, axis=-1) - in_earlier_runs, 1)
        return events._replace(
            mass=each * events.over_ties(events.mass),
            share=each * (before[..., :-1] - in_earlier_runs),
        )

    def _risks(self, eta: Array, events: _Events) -> tuple[Array, Array, Array]:
        """Sorted and shifted predictors, their exponentials (0 if unweighted), and denominators."""
        xp = namespace(eta, events.weights)
        eta = xp.where(events.weights > 0, xp.take(eta, events.order, axis=-1), -xp.inf)
        if xp is np and (found := _exponentials(eta, events))[2].min() > _SMALLEST_TOTAL:
            return found
        return _exponentials(_without_long_gaps(eta, events), events)

    def pointwise(self, eta: Array, y: Array) -> Array:
        raise TypeError("the Cox loss is not a sum over rows")

    def value(self, eta: Array, y: Array, w: Array) -> Array:
        xp, events = namespace(eta, w), self._events(y, w)
        eta, _, denominators = self._risks(eta, events)
        event_weights = events.weights * events.is_event
        # The infimum: each run of tied events alone in its risk set, with equal predictors.
        best = events.over_ties(event_weights) * (1 if events.share is None else 1 - events.share)
        best = xp.where(events.is_event > 0, best, 1)
        return lane_sum(events.mass * (xp.log(denominators) - xp.log(best)) - event_weights * eta)

    def curvature(self, eta: Array, y: Array, w: Array) -> Array:
        """Each row's expected number of events."""
        events = self._events(y, w)
        risks, jumps = self._risks(eta, events)[1:]
        jumps = events.mass / jumps
        risks *= events.hazard(jumps)
        return risks.take(events.back, axis=-1)

    def derivative(self, eta: Array, y: Array, w: Array) -> Array:
        return self.curvature(eta, y, w) - y[1]

    def hessian_map(self, eta: Array, y: Array, w: Array) -> Callable[[Array], Array]:
        events = self._events(y, w)
        _, risks, denominators = self._risks(eta, events)
        jumps, weighted = events.mass / denominators, events.weights * risks
        own = events.hazard(jumps)

        def product(direction: Array) -> Array:
            direction = direction[..., events.order]
            shared = events.hazard(jumps * events.denominators(weighted * direction) / denominators)
            return (risks * (own * direction - shared)).take(events.back, axis=-1)

        return product

    def hessian_correction(
        self, eta: Array, y: Array, w: Array, columns: Array, outputs: Array
    ) -> Array:
        xp, events = namespace(eta, w, columns), self._events(y, w)
        _, risks, denominators = self._risks(eta, events)
        sums = events.denominators(xp.take(columns, events.order, -1) * (events.weights * risks))
        means = sums * (xp.sqrt(events.mass) / denominators)
        return matmul(means, means.mT)

    def fenchel_gap(self, eta: Array, y: Array, w: Array, dual: Array, scale: Array) -> Array:
        # By convexity of the conjugate between the gradient and zero, where it is -inf(loss) <= 0.
        return (1 - scale) * self.value(eta, y, w)

    def mean(self, eta: Array) -> Array:
        return namespace(eta).exp(eta)


def _exponentials(eta: Array, events: _Events) -> tuple[Array, Array, Array]:
    xp, counted = namespace(eta), events.weights > 0
    # Raising the lot by part of the exponent's range keeps the smallest risks from vanishing.
    headroom = 0.3 * float(np.log(xp.finfo(eta.dtype).max))
    eta = xp.where(counted, eta + (headroom - stop_gradient(eta).max(-1, keepdims=True)), 0)
    risks = xp.exp(eta)
    risks *= counted
    denominators = events.denominators(events.weights * risks)
    denominators += 1 - events.is_event
    return eta, risks, denominators


def _without_long_gaps(eta: Array, events: _Events) -> Array:
    """Shorten each jump in the running maximum of the sorted predictors to a safe length.

    A row far above all later ones would make their risks underflow. They are already lost in
    rounding in any risk set that holds it, so lowering it and all earlier rows changes no term.
    """
    xp = namespace(eta)
    longest = -1.25 * float(np.log(xp.finfo(eta.dtype).eps))
    if xp is np:
        highest: Array = np.maximum.accumulate(eta, axis=-1)
    else:
        highest = jax.lax.cummax(stop_gradient(eta), eta.ndim - 1)
    jumps = xp.diff(highest.take(events.after - 1, axis=-1))
    excess = xp.where(xp.isfinite(jumps), xp.maximum(jumps - longest, 0), 0)
    return eta - xp.cumulative_sum(excess, axis=-1, include_initial=True)


def cox(ties: Literal["efron", "breslow"] = "efron") -> Loss:
    """Cox's proportional hazards loss, for a y with the columns time and event (Cox, 1972).

    Args:
        ties: how to handle events at the same time.

    Returns:
        The loss.

    Examples:
        >>> X, y = [[1.0], [0.0], [1.0], [0.0]], [[1, 1], [2, 1], [2, 1], [3, 0]]
        >>> fit = jaxreg.fit(X, y, jaxreg.ridge(0.1), loss=jaxreg.losses.cox("breslow"))
        >>> bool(fit.coef[0] > 0)
        True
    """
    if ties not in ("efron", "breslow"):
        raise ValueError(f'ties must be "efron" or "breslow", not {ties!r}')
    return Cox(ties == "efron")
