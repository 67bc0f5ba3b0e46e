"""A new solver: greedy coordinate descent, by the Gauss-Southwell rule (Nutini et al., 2015)."""

import jax
import numpy as np

import jaxreg
from jaxreg.solvers import Solver, certified


class Greedy(Solver):
    def supports(self, problem, penalty):
        separable = penalty.structure.coupling == "entry" and penalty.structure.convex
        return separable and problem.loss.structure.quadratic

    def solve(self, problem, penalty, init, settings):
        coef, intercept = problem.null_fit(settings.n_lams)
        step = 1 / problem.curvature  # which minimizes exactly along one coordinate
        prox = penalty.proximal_map(step)
        for n_iter in range(1, settings.max_iter + 1):
            move = prox(coef - step * problem.gradient(coef, intercept)[0]) - coef
            best = (move**2 / step).argmax(axis=-1, keepdims=True)
            coef = coef + move * (np.arange(coef.shape[-1]) == best)
            solution = certified(problem, penalty, coef, intercept, settings, n_iter)
            if solution.converged.all():
                break
        return solution


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 10))
    y = X[:, :3] @ [2.0, -1.0, 0.5] + rng.standard_normal(100)

    print(jaxreg.fit(X, y, jaxreg.lasso(0.1), solver=Greedy()).solver)
    print(jaxreg.cross_validate(X, y, jaxreg.lasso, n_lams=20, solver=Greedy()).lam_min)
    print(jax.grad(lambda lam: jaxreg.cv_score(X, y, jaxreg.lasso(lam), solver=Greedy()))(0.1))
