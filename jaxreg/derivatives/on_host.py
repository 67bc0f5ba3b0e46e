"""The derivative rule in NumPy, for a change in the penalty alone. Nothing compiles for X."""

from typing import Any

import numpy as np

from jaxreg.backend import Array
from jaxreg.derivatives.support_solve import SupportSystem
from jaxreg.implicit import rule
from jaxreg.penalties import Penalty
from jaxreg.penalties.jacobian import ProxJacobian
from jaxreg.problem import Problem, composite
from jaxreg.tracing.host_linear import HostLinear


class FixedPoint:
    """A solution as ``coef = prox(point, step)``. The caller differentiates that prox with JAX."""

    def __init__(
        self, problem: Problem, penalty: Penalty, coef: Array, intercept: Array, dtype: Any = float
    ) -> None:
        self._problem, self._eta = problem, problem.predict(coef, intercept)
        metric = np.exp(penalty.block_mean(np.log(problem.curvature)))
        self.step = rule.fixed_point_step(metric, penalty.structure.convex, dtype)
        self.point = coef - self.step * problem.gradient_at(self._eta)[0]

    def linearize(self, jacobian: ProxJacobian, converged: np.ndarray) -> HostLinear:
        """From the prox's change at a fixed `point` to that of the coefficients and the intercept.

        The responses in `jacobian` are for the coefficients alone.
        """
        problem, (responses, colours, _) = self._problem, jacobian
        passes = np.arange(len(responses)).reshape(-1, 1, 1, 1, 1) == colours[:, -1:]
        jacobian = jacobian._replace(responses=composite.join(np.asarray(responses), passes))
        step = composite.join(
            self.step, 1 / problem.null_curvature if problem.intercept_moves else 1
        )
        system, root = SupportSystem(problem, self._eta, step, jacobian), np.sqrt(step)
        forward, transposed = rule.inverse_maps(system.hessian, system.invert)
        shape = self.point.shape

        def jvp(change: np.ndarray) -> np.ndarray:
            return rule.unless_failed(root * forward(composite.join(change, 0.0) / root), converged)

        def vjp(weights: np.ndarray) -> np.ndarray:
            return rule.unless_failed(transposed(root * weights) / root, converged)[..., :-1]

        return HostLinear(jvp, vjp, shape, (*shape[:-1], shape[-1] + 1))
