"""The first fits that give an adaptive lasso its weights, one for each fold."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxreg.backend import Array, is_traced, lane_sum, namespace
from jaxreg.penalties import Penalty
from jaxreg.penalties.adaptive import Adaptive
from jaxreg.penalties.l2 import L2
from jaxreg.problem import Problem, Status
from jaxreg.solvers.solution import Request, Solution


def _is_adaptive(node: Any) -> bool:
    return isinstance(node, Adaptive)


def with_weights(penalty: Penalty, pilot_coefs: list[Array]) -> Penalty:
    """Replace each adaptive term by the lasso that its entry of `pilot_coefs` weights."""
    if not pilot_coefs:
        return penalty
    supply = iter(pilot_coefs)
    return jax.tree.map(
        lambda node: node.given(next(supply)) if _is_adaptive(node) else node,
        penalty,
        is_leaf=_is_adaptive,
    )


class Pilots:
    """Fits pilots with `solve`, and keeps concrete ones for the refits that need them again."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._known: list[tuple[Penalty, Array]] = []
        self.converged = True

    def coefs(self, penalty: Penalty, solve: Callable[[Request], Solution]) -> list[Array]:
        """The pilot's coefficients for each adaptive term of `penalty`, which is in lanes."""
        terms = filter(_is_adaptive, jax.tree.leaves(penalty, is_leaf=_is_adaptive))
        return [self._fit(term.pilot or self._default(), solve) for term in terms]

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
