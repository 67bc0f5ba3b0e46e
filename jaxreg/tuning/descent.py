"""Gradient descent on the logarithms, by L-BFGS-B or by the user's optax optimizer."""

import contextlib
from typing import Any

import jax
import numpy as np
import scipy

from jaxreg.backend import Array
from jaxreg.tuning.objective import Objective, Trial

_REACH = np.log(1e4)  # how far from its start a descent may take a value
_PATIENCE = 4
_PROGRESS = 2e-4  # the relative gain over that many steps that is worth going on for


class _Finished(Exception):
    pass


class Descent:
    """Minimizes the loss relative to the start's, plus ``prior * |logs - start|^2``.

    Its variables are shifts of the logarithms. Entries with equal `labels` share one.
    """

    def __init__(
        self, objective: Objective, start: Trial, labels: np.ndarray, prior: float = 0.0
    ) -> None:
        self._objective, self._start, self._labels, self._prior = objective, start, labels, prior
        self._unit = abs(start.loss) or 1.0
        self._best, self._lowest = start, [start.loss / self._unit]
        self._lower, self._upper = np.zeros((2, labels.max() + 1))
        np.minimum.at(self._lower, labels, objective.space.lower - start.logs)
        np.maximum.at(self._upper, labels, objective.space.upper - start.logs)

    def _total(self, loss: Array, shift: Array) -> Array:
        return loss / self._unit + self._prior * (shift * shift).sum()

    def _evaluate(self, shift: np.ndarray) -> tuple[float, np.ndarray]:
        logs = self._start.logs + shift[self._labels]
        trial = self._objective(logs, differentiate=True)
        assert trial.gradient is not None
        value = self._total(trial.loss, shift)
        if value < self._lowest[-1]:
            self._best = trial
        self._lowest.append(min(value, self._lowest[-1]))
        if not np.isfinite(trial.gradient).all():
            raise _Finished
        inside = abs(trial.logs - logs) < 1e-9
        slopes = np.bincount(self._labels, trial.gradient * inside)
        return value, slopes / self._unit + 2 * self._prior * shift

    def run(self, steps: int, optimizer: Any = None) -> Trial:
        """The best trial within `steps` gradients. It is never worse than the start."""
        if np.isfinite(self._start.loss):
            with contextlib.suppress(_Finished):
                self._quasi_newton(steps) if optimizer is None else self._optax(steps, optimizer)
        return self._best

    def _quasi_newton(self, steps: int) -> None:

        origin = np.zeros(len(self._lower))
        first = self._evaluate(origin)
        if not first[1].any():
            return
        scale = 0.5 / abs(first[1]).max()  # the first step is the gradient itself

        def function(shift: np.ndarray) -> tuple[float, np.ndarray]:
            lowest = self._lowest
            stalled = (
                len(lowest) > _PATIENCE + 1 and lowest[-1 - _PATIENCE] - lowest[-1] < _PROGRESS
            )
            if stalled or len(lowest) > steps:
                raise _Finished
            value, slopes = self._evaluate(shift) if shift.any() else first
            # The line search needs a finite value to back away from.
            return scale * (value - first[0] if np.isfinite(value) else 0.1), scale * slopes

        limits = np.clip([self._lower, self._upper], -_REACH, _REACH).T
        options = {"ftol": 0, "gtol": 1e-4}
        scipy.optimize.minimize(
            function, origin, jac=True, method="L-BFGS-B", bounds=limits, options=options
        )

    def _optax(self, steps: int, optimizer: Any) -> None:
        import optax

        def value_fn(shift: Array) -> Array:
            return self._total(
                self._objective.traced(self._start.logs + shift[self._labels]), shift
            )

        @jax.jit
        def update(shift: Array, state: Any, value: Array, slopes: Array) -> tuple[Array, Any]:
            return optax.with_extra_args_support(optimizer).update(
                slopes, state, shift, value=value, grad=slopes, value_fn=value_fn
            )

        shift = valid = np.zeros(len(self._lower))
        state = optimizer.init(jax.device_put(shift))
        for _ in range(steps):
            value, slopes = self._evaluate(shift)
            if np.isinf(value):
                shift = (shift + valid) / 2
                continue
            change, state = update(shift, state, value, slopes)
            valid, shift = shift, np.clip(shift + np.asarray(change), self._lower, self._upper)
