"""A loss's second-order model on a working set, stored so that one factorization serves many steps.

The intercept is eliminated by its Schur complement, which for a diagonal curvature means centring
the columns by the curvature's weights.
"""

import jax
import numpy as np

from jaxreg.linalg.stacks import diagonal_of
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem
from jaxreg.problem.newton import hessian, pseudo_inverse
from jaxreg.solvers.base import Settings
from jaxreg.solvers.quadratic.base import Outcome, QuadraticTerm, Start
from jaxreg.solvers.quadratic.hessians import Coupled, Factored, Gram, Hessian
from jaxreg.solvers.quadratic.subproblem import Subproblem
from jaxreg.solvers.quadratic.tolerance import Tolerance
from jaxreg.solvers.working_set.features import Fits


def wanted_entries(
    penalty: Penalty, coef: np.ndarray, neg_grad: np.ndarray, tolerance: Tolerance
) -> np.ndarray | None:
    """Flat positions of the coefficients worth modelling, as most features serve few outputs."""
    if coef.shape[2] == 1 or not _treats_entries_alike(penalty):
        return None
    near = penalty.kkt_ratio(neg_grad, 1 / tolerance.curvature) > 0.9
    wanted = (near | (coef != 0) | penalty.unpenalized()).any(axis=(0, 1))
    return np.flatnonzero(wanted) if wanted.any() else np.zeros(1, int)


class StoredModel:
    """The Hessian for `curvature` at the predictor `eta`, factorized once for many gradients."""

    def __init__(
        self,
        problem: Problem,
        penalty: Penalty,
        start: Fits,
        tolerance: Tolerance,
        eta: np.ndarray,
        curvature: np.ndarray,
        form: type,
        settings: Settings,
    ) -> None:
        k, m = self._shape = start.coef.shape[2:]
        loss, w = problem.loss, problem.weights
        curvature = curvature.astype(w.dtype, copy=False)
        self._entries = wanted_entries(penalty, start.coef, start.neg_grad, tolerance)
        if self._entries is not None:
            penalty = penalty.take((self._entries % m)[None, None, None])
        entries = np.arange(k * m) if self._entries is None else self._entries
        if k == 1 and not loss.structure.couples_predictors:
            self._hessian = self._with_diagonal_curvature(problem, w * curvature, form)
        elif form is Factored:
            self._hessian = self._with_coupled_rows(problem, eta, w * curvature)
        else:
            gram = self._with_any_curvature(problem, eta, w * curvature, *np.divmod(entries, m))
            self._hessian = gram if k == 1 or self._entries is not None else Coupled(gram, k)
        packed = Start(*map(self._packed, start.start))
        self._subproblem = Subproblem(self._hessian, penalty, packed, settings)
        # The more a new Hessian would cost, the slower the progress that this one is kept through.
        self.patience = 0.3 if packed.coef[0, 0].size < 100 else 0.7

    def _with_diagonal_curvature(
        self, problem: Problem, weights: np.ndarray, form: type
    ) -> Hessian:
        design = problem.design
        total = np.maximum(weights.sum(axis=-1, keepdims=True, dtype=float), 1e-300)
        self._intercept_inverse = problem.fit_intercept / total
        self._coupling = design.transpose_dot(weights).astype(float)
        if form is Gram:
            return Gram(_widened(design.gram(weights, recentre=problem.fit_intercept)))
        centre = self._coupling * self._intercept_inverse
        return Factored(((design.columns() - centre.mT) * np.sqrt(weights))[:, 0])

    def _with_coupled_rows(self, problem: Problem, eta: np.ndarray, weights: np.ndarray) -> Hessian:
        """Factor the loss's own Hessian, which is small when rows are few. It has no intercept."""
        # Rounding in the factor would let in huge values from rows of weight zero.
        columns, n = problem.design.columns() * (problem.weights > 0), problem.design.n_rows
        own = hessian(
            problem.loss, eta, problem.y, problem.weights, np.eye(n), np.zeros(n, int), weights
        )
        values, vectors = np.linalg.eigh(own)
        self._intercept_inverse, self._coupling = (
            np.zeros((1, 1)),
            np.zeros_like(columns[..., :1].mT),
        )
        return Factored((columns @ (vectors * np.sqrt(np.maximum(values, 0))[..., None, :]))[:, 0])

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
        full = _widened(
            hessian(problem.loss, eta, problem.y, problem.weights, columns, outputs, weights)
        )
        self._intercept_inverse = (
            pseudo_inverse(full[..., -k:, -k:], problem.loss, k) * problem.fit_intercept
        )
        coupling = self._coupling = full[..., -k:, :-k]
        return Gram((full[..., :-k, :-k] - coupling.mT @ self._intercept_inverse @ coupling)[:, 0])

    def minimize(
        self, coef: np.ndarray, neg_grad: np.ndarray, slope: np.ndarray, tolerance: Tolerance
    ) -> tuple[Outcome, np.ndarray]:
        """The minimizer of the model around `coef` plus the penalty, and the intercept's change."""
        coef, neg_grad = self._packed(coef), self._packed(neg_grad)
        alone = -self._intercept_inverse @ slope
        neg_grad = neg_grad - (alone.mT @ self._coupling).reshape(neg_grad.shape)
        quadratic = QuadraticTerm(self._hessian, neg_grad, coef)
        outcome = self._subproblem.solve(quadratic, self._packed_tolerance(tolerance))
        move = (outcome.coef - coef).reshape(*coef.shape[:2], -1, 1)
        outcome = outcome._replace(coef=self._unpacked(outcome.coef))
        return outcome, alone - self._intercept_inverse @ (self._coupling @ move)

    def last_move(self, stalls: int) -> np.ndarray:
        return self._unpacked(self._subproblem.last_move(stalls))

    def imbalance(self, outcome: Outcome, neg_grad: np.ndarray) -> np.ndarray:
        """What the penalty leaves of the true `neg_grad`."""
        return self._unpacked(self._packed(neg_grad) - outcome.subgradient)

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

    def _packed_tolerance(self, tolerance: Tolerance) -> Tolerance:
        if self._entries is None:
            return tolerance
        return tolerance._replace(
            curvature=tolerance.curvature[..., self._entries % self._shape[1]]
        )


def _widened(gram: np.ndarray) -> np.ndarray:
    """In float64, and damped enough to stay positive despite float32's rounding."""
    if gram.dtype == np.float32:
        gram = gram.astype(float)
        diagonal_of(gram)[:] *= 1 + 1e-5
    return gram


def _treats_entries_alike(penalty: Penalty) -> bool:
    """Whether it is separable, with the same numbers for every output."""
    same = all(leaf.shape[-2] == 1 for leaf in jax.tree.leaves(penalty))
    return same and penalty.structure.rearrangeable
