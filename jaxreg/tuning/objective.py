"""The criterion as a function of the hyperparameters' logarithms, with a record of each trial."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, as_floats, is_traced, stop_gradient
from jaxreg.derivatives.fits import solve_differentiably
from jaxreg.penalties import Penalty
from jaxreg.problem import Status
from jaxreg.solvers.solution import Request, Solution
from jaxreg.tuning.criteria import Criterion
from jaxreg.tuning.space import Space


class Trial(NamedTuple):
    logs: np.ndarray
    loss: float  # infinite if the penalty was refused or a fit failed
    gradient: np.ndarray | None
    size: float  # of the fits, in units of the null objective's root


class Objective:
    """Each solve starts from the last one's solution."""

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
        self.trials: list[Trial] = []
        self.n_unfinished = 0

    def accepts(self, params: Any) -> bool:
        try:
            self._make_penalty(jax.device_put(params))
        except ValueError:
            return False
        return True

    def _scored_penalty(self, params: Any) -> Penalty:
        penalty = self.criterion.job.one_lane(self._make_penalty(params), "make_penalty(params)")
        factor = self.criterion.factor
        return penalty if factor == 1 else penalty.scaled(factor)

    def _loss(self, params: Any, warm: Solution | None, traced: bool) -> tuple[Array, Solution]:
        job, penalty = self.criterion.job, self._scored_penalty(params)
        known = stop_gradient(penalty)
        if not any(map(is_traced, jax.tree.leaves(known))):
            known = as_floats(known, np, np.float64)
        # A nonconvex fit depends on its start, so it takes the same way as in `fit`.
        request = job.started(Request(known, np.ones(1), warm if penalty.convex else None))
        if traced:
            solution = solve_differentiably(job.solver, request._replace(penalty=penalty))
        else:
            solution = job.solve(request)
        return self.criterion.loss(penalty, solution), solution

    def traced(self, logs: Array) -> Array:
        """The loss as a JAX function, for optimizers with a line search. It is not recorded."""
        values = jnp.exp(jnp.clip(logs, self.space.lower, self.space.upper))
        return self._loss(self.space.unflatten(values), None, True)[0]

    def __call__(self, logs: np.ndarray, differentiate: bool = False) -> Trial:
        trial = self._evaluate(self.space.clip(logs), differentiate)
        self.trials.append(trial)
        self._report(trial)
        return trial

    def _evaluate(self, logs: np.ndarray, differentiate: bool) -> Trial:
        params, gradient = jax.device_put(self.space.params(logs)), None
        failed = Trial(logs, np.inf, np.zeros_like(logs) if differentiate else None, np.nan)
        if differentiate:
            both = jax.value_and_grad(self._loss, has_aux=True)
            (loss, solution), slopes = both(params, self._warm, True)
            gradient = self.space.flatten(jax.device_get(slopes)) * np.exp(logs)
        elif self.trials and not self.accepts(params):  # such as a lower bound above an upper one
            return failed
        else:
            loss, solution = self._loss(params, self._warm, False)
        solution = as_floats(solution, np, np.float64)
        self.n_unfinished += int((solution.status == Status.UNFINISHED).any())
        if solution.status.any() or not np.isfinite(loss):
            return failed
        self._warm, problem = solution, self.criterion.job.problem
        size = np.mean(solution.coef**2 * problem.curvature / problem.null_objective, axis=0).sum()
        return Trial(logs, float(loss), gradient, float(size) ** 0.5)
