"""A loss's second-order model on a working set, with the intercept eliminated."""

import jax
import numpy as np

from jaxreg.designs import Matrix
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem
from jaxreg.problem.newton import hessian, pseudo_inverse
from jaxreg.solvers.host.effort import Effort
from jaxreg.solvers.host.hessians import Coupled, Factored, Gram, Hessian, MatrixFree, form_for
from jaxreg.solvers.host.linalg import diagonal_of
from jaxreg.solvers.host.subproblem import Outcome, Subproblem
from jaxreg.solvers.host.working_set import WorkingSet

_MAX_DENSE = 2**25  # entries of the dense columns that a coupled Hessian is formed from


class QuadraticModel:
    """The Hessian for `curvature` at the predictor `eta`, factorized once for many gradients."""

    def __init__(
        self,
        problem: Problem,
        penalty: Penalty,
        start: WorkingSet,
        effort: Effort,
        eta: np.ndarray,
        curvature: np.ndarray,
        matrix: Matrix,
    ) -> None:
        """`problem` is on the working set; `matrix` is all of X, whose size sets memory limits."""
        k, m = self._shape = start.coef.shape[2:]
        loss, w = problem.loss, problem.weights
        self._entries: np.ndarray | None = None
        if k > 1 and _treats_entries_alike(penalty):  # most features serve only a few classes
            pressed = penalty.pressure(start.pull, 1 / effort.curvature) > 0.9
            wanted = (pressed | (start.coef != 0) | penalty.unpenalized()).any(axis=(0, 1))
            self._entries = np.flatnonzero(wanted) if wanted.any() else np.zeros(1, int)
            penalty = penalty.take((self._entries % m)[None, None, None])
        entries = np.arange(k * m) if self._entries is None else self._entries
        form = form_for(matrix, len(entries), thin=k == 1)
        diagonal = k == 1 and not loss.couples_predictors
        if form is MatrixFree or not (diagonal or len(entries) * matrix.shape[0] < _MAX_DENSE):
            self._hessian = self._matrix_free(problem, eta, curvature)
        elif diagonal:
            self._hessian = self._with_diagonal_curvature(problem, w * curvature, form)
        elif form is Factored:
            self._hessian = self._with_coupled_rows(problem, eta)
        else:
            gram = self._with_any_curvature(problem, eta, w * curvature, *np.divmod(entries, m))
            self._hessian = gram if k == 1 or self._entries is not None else Coupled(gram, k)
        coef, pull, drift = map(self._packed, (start.coef, start.pull, start.drift))
        start = start._replace(coef=coef, pull=pull, drift=drift)
        self._subproblem = Subproblem(self._hessian, penalty, start, self._packed_effort(effort))
        # The more a new Hessian would cost, the slower the progress that this one is kept through.
        self.patience = 0.3 if coef[0, 0].size < 100 else 0.7

    def _with_diagonal_curvature(
        self, problem: Problem, weights: np.ndarray, form: type
    ) -> Hessian:
        design = problem.design
        total = np.maximum(weights.sum(axis=-1, keepdims=True), 1e-300)
        self._intercept_inverse = problem.fit_intercept / total
        self._coupling = design.transpose_dot(weights)
        if form is Gram:
            return Gram(design.gram(weights, recentre=problem.fit_intercept))
        centre = self._coupling * self._intercept_inverse
        return Factored(((design.columns() - centre.mT) * np.sqrt(weights))[:, 0])

    def _with_coupled_rows(self, problem: Problem, eta: np.ndarray) -> Hessian:
        """Factor the loss's own Hessian, which is small when rows are few. It has no intercept."""
        columns, n = problem.design.columns(), problem.design.n_rows
        own = hessian(problem.loss, eta, problem.y, problem.weights, np.eye(n), np.zeros(n, int))
        values, vectors = np.linalg.eigh(own)
        self._intercept_inverse, self._coupling = (
            np.zeros((1, 1)),
            np.zeros_like(columns[..., :1].mT),
        )
        return Factored((columns @ (vectors * np.sqrt(np.maximum(values, 0))[..., None, :]))[:, 0])

    def _matrix_free(self, problem: Problem, eta: np.ndarray, curvature: np.ndarray) -> Hessian:
        design, loss, w, k = problem.design, problem.loss, problem.weights, self._shape[0]

        def in_rows(change: np.ndarray) -> np.ndarray:
            if loss.couples_predictors:
                return w * loss.hessian_product(eta, problem.y, w, change)
            return w * curvature * change

        def product(v: np.ndarray) -> np.ndarray:
            change = design.dot(self._unpacked(v))
            shift = self._intercept_inverse @ (self._coupling @ v.reshape(*v.shape[:2], -1, 1))
            return self._packed(design.transpose_dot(in_rows(change - shift)))

        of_intercepts = in_rows(np.eye(k)[None, :, :, None])
        self._intercept_inverse = (
            pseudo_inverse(of_intercepts.sum(axis=-1)[:, None], loss, k) * problem.fit_intercept
        )
        self._coupling = self._packed(design.transpose_dot(of_intercepts)).reshape(len(w), 1, k, -1)
        typical = (w * curvature).sum(axis=-1, keepdims=True).mean(axis=-2, keepdims=True)
        diagonal = typical * design.variance
        return MatrixFree(
            product,
            diagonal if self._entries is None else diagonal[..., self._entries % self._shape[1]],
        )

    def _with_any_curvature(
        self,
        problem: Problem,
        eta: np.ndarray,
        weights: np.ndarray,
        outputs: np.ndarray,
        features: np.ndarray,
    ) -> Gram:
        k = self._shape[0]
        columns = problem.design.columns()
        if len(features) ** 2 * columns.shape[-1] > 1e8:  # it steers the steps, not the answer
            columns = columns.astype(np.float32)
        ones = np.ones((*columns.shape[:2], 1, columns.shape[-1]), columns.dtype)
        columns = np.concatenate([columns, ones], axis=2)[:, :, np.append(features, [-1] * k)]
        outputs = np.append(outputs, np.arange(k))
        full = hessian(
            problem.loss, eta, problem.y, problem.weights, columns, outputs, weights
        ).astype(float)
        if columns.dtype == np.float32:
            diagonal_of(full)[:] *= 1 + 1e-5
        self._intercept_inverse = (
            pseudo_inverse(full[..., -k:, -k:], problem.loss, k) * problem.fit_intercept
        )
        coupling = self._coupling = full[..., -k:, :-k]
        return Gram((full[..., :-k, :-k] - coupling.mT @ self._intercept_inverse @ coupling)[:, 0])

    def minimize(
        self, coef: np.ndarray, pull: np.ndarray, slope: np.ndarray, effort: Effort
    ) -> tuple[Outcome, np.ndarray]:
        """The minimizer of the model around `coef` plus the penalty, and the intercept's change."""
        coef, pull = self._packed(coef), self._packed(pull)
        alone = -self._intercept_inverse @ slope
        linear = (
            pull - (alone.mT @ self._coupling).reshape(pull.shape) + self._hessian.product(coef)
        )
        outcome = self._subproblem.solve(linear, self._packed_effort(effort))
        move = (outcome.coef - coef).reshape(*coef.shape[:2], -1, 1)
        outcome = outcome._replace(
            coef=self._unpacked(outcome.coef), drift=self._unpacked(outcome.drift)
        )
        return outcome, alone - self._intercept_inverse @ (self._coupling @ move)

    def imbalance(
        self, outcome: Outcome, pull: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | float]:
        """What the penalty leaves of the true `pull`, and the disagreement of its pieces."""
        return self._unpacked(self._packed(pull) - outcome.subgradient), outcome.disagreement

    def _packed(self, values: np.ndarray) -> np.ndarray:
        if self._entries is None:
            return values
        return values.reshape(*values.shape[:2], 1, -1)[..., self._entries]

    def _unpacked(self, values: np.ndarray) -> np.ndarray:
        if self._entries is None:
            return values
        result = np.zeros((*values.shape[:2], *self._shape))
        result.reshape(*values.shape[:2], 1, -1)[..., self._entries] = values
        return result

    def _packed_effort(self, effort: Effort) -> Effort:
        if self._entries is None:
            return effort
        return effort._replace(curvature=effort.curvature[..., self._entries % self._shape[1]])


def _treats_entries_alike(penalty: Penalty) -> bool:
    """Whether it is separable, with the same numbers for every output."""
    same = all(leaf.shape[-2] == 1 for leaf in jax.tree.leaves(penalty))
    return same and penalty.coupling == "entry"
