"""The first fits that give an adaptive lasso its weights, one for each fold."""

from collections.abc import Callable

import jax
import numpy as np

from jaxreg.backend import Array, lane_sum, namespace
from jaxreg.penalties import Penalty
from jaxreg.penalties.adaptive import pilots_of, with_weights
from jaxreg.penalties.l2 import L2
from jaxreg.problem import Problem, Status
from jaxreg.solvers.solution import Request, Solution
from jaxreg.tracing import is_traced


class Pilots:
    """Fits pilots with `solve`, and keeps concrete ones for the refits that need them again."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._known: list[tuple[Penalty, Array]] = []
        self.converged = True

    def coefs(self, penalty: Penalty, solve: Callable[[Request], Solution]) -> list[Array]:
        """The pilot's coefficients for each adaptive term of `penalty`, which is in lanes."""
        return [self._fit(pilot or self._default(), solve) for pilot in pilots_of(penalty)]

    def _default(self) -> Penalty:
        problem = self._problem
        rows = lane_sum((problem.weights > 0).astype(problem.dtype))
        return L2(problem.design.n_features / rows, problem.curvature)

    def _fit(self, pilot: Penalty, solve: Callable[[Request], Solution]) -> Array:
        pilot = with_weights(pilot, self.coefs(pilot, solve))
        leaves = jax.tree.leaves(pilot)
        concrete = not any(map(is_traced, leaves))
        for seen, coef in self._known if concrete else []:
            alike = jax.tree.structure(seen) == jax.tree.structure(pilot)  # type: ignore[operator]
            if alike and all(map(np.array_equal, jax.tree.leaves(seen), leaves)):
                return coef
        n_lams = max(leaf.shape[1] for leaf in leaves)
        solution = solve(Request(pilot, np.ones(n_lams), polish=True))
        converged = solution.status == Status.CONVERGED
        if is_traced(converged):  # nothing can warn here, so a failed pilot must fail the fit
            xp = namespace(converged)
            return xp.where(converged[..., None, None], solution.coef, xp.nan)
        self.converged &= bool(converged.all())
        if concrete and not is_traced(solution.coef):
            self._known.append((pilot, solution.coef))
        return solution.coef
