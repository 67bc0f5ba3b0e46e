"""Proximal Newton steps on one working set (Lee, Sun and Saunders, 2014).

Each step minimizes the loss's second-order model plus the penalty, only as accurately as the
present error calls for, and then searches along the move. The model and the first gradient only
steer, so they may be in float32.
"""

import abc
from typing import Any, ClassVar

import jax
import numpy as np

from jaxreg.backend import as_floats
from jaxreg.linalg.anderson import anderson_weights
from jaxreg.penalties import Penalty
from jaxreg.problem import Problem
from jaxreg.solvers.base import Settings
from jaxreg.solvers.first_order.proximal_gradient import where
from jaxreg.solvers.prox_newton.line_search import Point, Position
from jaxreg.solvers.prox_newton.product_model import step_by_products
from jaxreg.solvers.prox_newton.stored_model import StoredModel
from jaxreg.solvers.quadratic.base import Outcome
from jaxreg.solvers.quadratic.tolerance import Tolerance
from jaxreg.solvers.working_set.features import Fits
from jaxreg.solvers.working_set.model import Improvement
from jaxreg.threads import checkpoint

_MAX_STEPS = 60
_FORCING = 0.03  # the share of the current error that a model's solution may keep
_MEMORY = 8  # points that Anderson mixing combines
_FLOAT32_ROWS = 400  # with fewer, float32 saves little
_FLOAT32_RANGE = 1e8


class Newton(abc.ABC):
    first_aim: ClassVar[float]  # for the first model's solution

    def __init__(
        self,
        problem: Problem,
        penalty: Penalty,
        start: Fits,
        tolerance: Tolerance,
        settings: Settings,
    ) -> None:
        problem = problem.with_loss(problem.loss.for_rows(problem.y, problem.weights))
        self._problem, self._penalty, self._start = problem, penalty, start
        self._tolerance, self._settings = tolerance, settings
        single = not tolerance.stalls and _suits_float32(problem)
        self._modelled = as_floats(problem, np, np.float32) if single else problem
        self._position = Position(problem, self._modelled, penalty, start, tolerance)
        self._damping = np.zeros_like(tolerance.null)
        self._errors = [np.inf, np.inf]

    def run(self) -> Improvement:
        tolerance, position = self._tolerance, self._position
        size, aim = np.sqrt(tolerance.curvature), np.maximum(tolerance.aim, self.first_aim)
        error, residual = np.full_like(aim, np.inf), np.zeros_like(position.here.coef)
        n_iter, n_stalls, going = 0, 0, error > 1
        for _ in range(_MAX_STEPS):
            checkpoint()
            inner = tolerance._replace(aim=aim, max_iter=tolerance.max_iter - n_iter)
            outcome, shift = self._step(inner)
            target = np.where(going, outcome.coef, position.here.coef)
            whole = position.advance(target, shift * going)
            n_iter += max(outcome.n_iter, 1)
            n_stalls += int((outcome.error > 1).any())

            here, imbalance = position.here, self._imbalance(outcome)
            slope = here.slope / np.sqrt(self._problem.null_curvature)
            latest = abs(imbalance) + outcome.disagreement + abs(slope) * size
            residual = np.where(going, latest, residual)
            # After a shortened step, zeros are not exact and the subgradient is another point's.
            found = np.maximum(tolerance.error(here.coef, residual), 2 * ~whole)
            error = np.where(going, found, error)
            going = error > 1
            self._errors.append(error.max())
            if not going.any() or n_iter >= tolerance.max_iter or n_stalls > 2:
                break
            if not self._penalty.structure.convex:
                # The way to a model's minimum may lead uphill, so only a stiffer model helps.
                refused = ~whole.all(axis=1, keepdims=True)
                self._damping = np.where(refused, 4 * self._damping + 0.1, self._damping / 4)
            loosest = np.where(whole, 10 * self.first_aim, aim / 30)  # or it may not descend
            aim = np.minimum(tolerance.aim * np.maximum(_FORCING * error, 0.5), loosest)
            aim = np.where(going, aim, np.inf)
            if not self._review(np.concatenate([imbalance / size, slope], -1), error, whole):
                break
        return Improvement(*position.here[:2], error, residual, self._last_move(), n_iter)

    def _curvature(self, lams: slice) -> np.ndarray:
        curvature = self._position.curvature(lams)
        if not self._damping.any():
            return curvature
        return curvature + self._damping * self._problem.null_curvature

    @abc.abstractmethod
    def _step(self, tolerance: Tolerance) -> tuple[Outcome, np.ndarray]:
        """The next model's minimizer, and the intercept's change."""

    def _imbalance(self, outcome: Outcome) -> np.ndarray:
        return self._position.here.neg_grad - outcome.subgradient

    def _last_move(self) -> np.ndarray:
        return self._start.last_move

    def _review(self, residual: np.ndarray, error: np.ndarray, whole: np.ndarray) -> bool:
        """Learn from an unfinished step, and say whether another is worth taking."""
        return True


class OwnHessians(Newton):
    """Each step uses each lane's true Hessian, by its products."""

    first_aim = 3e-3

    def _step(self, tolerance: Tolerance) -> tuple[Outcome, np.ndarray]:
        at = self._position.here, self._position.eta, self._curvature(slice(None))
        return step_by_products(self._modelled, self._penalty, *at, tolerance, self._settings)


class SharedHessian(Newton):
    """A Hessian taken at one lambda serves a fold's others, for as long as the error shrinks.

    Anderson mixing of recent points and gradients makes up for the difference. The mix is only
    where the next model is centred, so every iterate still comes from a prox.
    """

    first_aim = 1e-4

    def __init__(self, form: type, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._form, self._n_hessians = form, 0
        self._remodel(self._start.last_move)

    def _remodel(self, last_move: np.ndarray) -> None:
        middle, here = self._start.coef.shape[1] // 2, self._position.here
        lam = slice(middle, middle + 1)
        # After a few, the damping that float32 needs may be what slows it.
        problem = self._problem if self._n_hessians > 3 else self._modelled
        start = self._start._replace(coef=here.coef, neg_grad=here.neg_grad, last_move=last_move)
        at = self._position.eta[:, lam], self._curvature(lam)
        self._model = StoredModel(
            problem, self._penalty, start, self._tolerance, *at, self._form, self._settings
        )
        self._n_hessians += 1
        self._errors = [np.inf, np.inf]
        self._history: list[tuple[np.ndarray, ...]] = []  # of a residual and a point

    def _step(self, tolerance: Tolerance) -> tuple[Outcome, np.ndarray]:
        here = base = self._position.here
        if len(self._history) > 1:
            residuals, *fields = (
                np.stack(each, axis=2) for each in zip(*self._history, strict=True)
            )
            mix = anderson_weights(residuals.reshape(*residuals.shape[:3], -1))[..., None, None]
            base = Point(*(f[:, :, -1] + (mix * (f - f[:, :, -1:])).sum(axis=2) for f in fields))
        outcome, shift = self._model.minimize(base.coef, base.neg_grad, base.slope, tolerance)
        return outcome, shift + (base.intercept - here.intercept)

    def _imbalance(self, outcome: Outcome) -> np.ndarray:
        return self._model.imbalance(outcome, self._position.here.neg_grad)

    def _last_move(self) -> np.ndarray:
        return self._model.last_move(self._tolerance.stalls)

    def _review(self, residual: np.ndarray, error: np.ndarray, whole: np.ndarray) -> bool:
        latest, past = (residual, *self._position.here), self._history[1 - _MEMORY :]
        if not whole.all():  # lanes whose step was shortened forget their past
            past = [where(whole, old, latest) for old in past]
        self._history, errors = [*past, latest], self._errors
        stale = errors[-1] > self._model.patience**2 * errors[-3]
        if error.shape[1] > 1:
            return not stale  # else these lambdas are too far apart to share a Hessian
        slow = errors[-1] > 0.3 * errors[-2]
        if stale or slow or self._problem.loss.structure.residual_only or not whole.all():
            self._remodel(self._last_move())  # for a true Newton step
        return True


def _suits_float32(problem: Problem) -> bool:
    """Running sums over rows would lose too much, and so would extreme units."""
    design, loss = problem.design, problem.loss.structure
    if design.n_rows < _FLOAT32_ROWS or loss.couples_rows or not loss.log_scale:
        return False
    if not problem.raw_weights.any(axis=0).all():  # rows that no moment has seen may hold anything
        leaves = jax.tree.leaves((design.matrix, problem.y, problem.offset))
        if any(max(a.max(initial=0), -a.min(initial=0)) > _FLOAT32_RANGE**2 for a in leaves):
            return False
    used = design.gain > 0
    sizes = np.r_[design.gain[used], design.variance[used] ** 0.5, problem.null_curvature.ravel()]
    return bool(sizes.min() > 1 / _FLOAT32_RANGE and sizes.max() < _FLOAT32_RANGE)
