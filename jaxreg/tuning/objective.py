"""The criterion as a function of the hyperparameters' logarithms, with a record of each trial."""

import itertools
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, as_floats, stop_gradient
from jaxreg.derivatives.fits import solve_differentiably
from jaxreg.fitting.job import Job
from jaxreg.penalties import Penalty
from jaxreg.problem import Status
from jaxreg.solvers.solution import Request, Solution
from jaxreg.tracing import is_concrete, is_traced
from jaxreg.tuning.adjoint import penalty_gradient
from jaxreg.tuning.criteria import Criterion
from jaxreg.tuning.space import Space

_REMEMBERED = 8


class Trial(NamedTuple):
    logs: np.ndarray
    loss: float  # infinite if the penalty was refused or a fit failed
    gradient: np.ndarray | None
    size: float  # of the fits, in units of the null objective's root


class Objective:
    """Each solve starts from the solution of the nearest recent trial."""

    def __init__(
        self,
        criterion: Criterion,
        make_penalty: Callable[[Any], Penalty],
        space: Space,
        report: Callable[[Trial], Any],
    ) -> None:
        self.criterion, self.space = criterion, space
        self._make_penalty, self._report = make_penalty, report
        self._warm: Solution | None = None
        self._recent: deque[tuple[np.ndarray, Solution]] = deque(maxlen=_REMEMBERED)
        self._separable = False  # known from the first trial
        self.trials: list[Trial] = []
        self.n_unfinished = 0

    def accepts(self, params: Any) -> bool:
        try:
            self._make_penalty(jax.device_put(params))
        except ValueError:
            return False
        return True

    def holds_back(self) -> bool:
        """Whether the latest fits leave some column, in its own units, far from unpenalized."""
        if not self._recent:
            return False
        problem = self.criterion.job.problem
        gradient = problem.gradient(*self._recent[-1][1][:2])[0]
        return bool((gradient**2 / (2 * problem.curvature * problem.null_objective)).max() > 1e-3)

    def _scored_penalty(self, params: Any) -> Penalty:
        penalty = self.criterion.job.one_lane(self._make_penalty(params), "make_penalty(params)")
        factor = self.criterion.factor
        return penalty if factor == 1 else penalty.scaled(factor)

    def _request(self, penalty: Penalty, warm: Solution | None) -> Request:
        known = stop_gradient(penalty)
        if is_concrete(known):
            known = as_floats(known, np, np.float64)
        # A nonconvex fit depends on its start, so it takes the same way as in `fit`.
        request = Request(known, np.ones(1), warm if penalty.structure.convex else None)
        return self.criterion.job.started(request)

    def _loss(self, params: Any) -> tuple[Array, Solution]:
        request = self._request(self._scored_penalty(params), self._warm)
        self._separable = _is_separable_on_host(self.criterion.job, request.penalty)
        solution = self.criterion.job.solve(request)
        return self.criterion.loss(request.penalty, solution), solution

    def _traced_loss(self, params: Any, warm: Solution | None) -> tuple[Array, Solution]:
        penalty = self._scored_penalty(params)
        request = self._request(penalty, warm)._replace(penalty=penalty)
        solution = solve_differentiably(self.criterion.job.session, request)
        return self.criterion.loss(penalty, solution), solution

    def _loss_and_slopes(self, params: Any) -> tuple[tuple[Array, Solution], Any]:
        job, partials = self.criterion.job, self.criterion.partials
        if partials is None or not self._separable:
            return jax.value_and_grad(self._traced_loss, has_aux=True)(params, self._warm)
        found: dict[str, Any] = {}

        def moving_leaves(params: Any) -> list[Array]:
            penalty = self._scored_penalty(params)
            found["request"], leaves = self._request(penalty, self._warm), jax.tree.leaves(penalty)
            found["moving"] = list(map(is_traced, leaves))
            return list(filter(is_traced, leaves))

        moving, pull_back = jax.vjp(moving_leaves, params)
        penalty, solution = found["request"].penalty, job.solve(found["request"])
        loss, held_still = partials(penalty, solution)
        slopes = penalty_gradient(job.problem, penalty, solution, held_still)
        pairs = zip(itertools.compress(slopes, found["moving"]), moving, strict=True)
        return (loss, solution), pull_back([slope.astype(leaf.dtype) for slope, leaf in pairs])

    def traced(self, logs: Array) -> Array:
        """The loss as a JAX function, for optimizers with a line search. It is not recorded."""
        values = jnp.exp(jnp.clip(logs, self.space.lower, self.space.upper))
        return self._traced_loss(self.space.unflatten(values), None)[0]

    def __call__(self, logs: np.ndarray, differentiate: bool = False) -> Trial:
        trial = self._evaluate(self.space.clip(logs), differentiate)
        self.trials.append(trial)
        self._report(trial)
        return trial

    def _evaluate(self, logs: np.ndarray, differentiate: bool) -> Trial:
        params, gradient = jax.device_put(self.space.params(logs)), None
        failed = Trial(logs, np.inf, np.zeros_like(logs) if differentiate else None, np.nan)
        if self._recent:
            self._warm = min(self._recent, key=lambda seen: abs(seen[0] - logs).sum())[1]
        if differentiate:
            (loss, solution), slopes = self._loss_and_slopes(params)
            gradient = self.space.flatten(jax.device_get(slopes)) * np.exp(logs)
        elif self.trials and not self.accepts(params):  # such as a lower bound above an upper one
            return failed
        else:
            loss, solution = self._loss(params)
        solution = as_floats(solution, np, np.float64)
        self.n_unfinished += int(
            np.isin(solution.status, (Status.UNFINISHED, Status.COLLINEAR)).any()
        )
        if solution.status.any() or not np.isfinite(loss):
            return failed
        self._recent.append((logs, solution))
        problem = self.criterion.job.problem
        size = np.mean(solution.coef**2 * problem.curvature / problem.null_objective, axis=0).sum()
        return Trial(logs, float(loss), gradient, float(size) ** 0.5)


def _is_separable_on_host(job: Job, penalty: Penalty) -> bool:
    return job.session.data_on_host and penalty.structure.rearrangeable
