"""Proximal Newton steps on one working set, with a Hessian for each lane or for each fold."""

from typing import Any, ClassVar

import numpy as np

from jaxreg.penalties import Penalty
from jaxreg.problem import Problem
from jaxreg.solvers.host.effort import Effort
from jaxreg.solvers.host.models import Improvement
from jaxreg.solvers.host.newton.line_search import Position
from jaxreg.solvers.host.newton.mixing import History
from jaxreg.solvers.host.newton.quadratic_model import QuadraticModel
from jaxreg.solvers.host.products.model import newton_step
from jaxreg.solvers.host.subproblem import Outcome
from jaxreg.solvers.host.working_set import WorkingSet
from jaxreg.threads import checkpoint

_MAX_STEPS = 60
_FORCING = 0.03  # the share of the current error that a model's solution may keep


class Descent:
    first_aim: ClassVar[float]  # for the first model's solution

    def __init__(
        self, problem: Problem, penalty: Penalty, start: WorkingSet, effort: Effort
    ) -> None:
        self._problem, self._penalty, self._start, self._effort = problem, penalty, start, effort
        self._position = Position(problem, penalty, start, effort)
        self._damping = np.zeros_like(effort.null)
        self._forget()

    def run(self) -> Improvement:
        effort, position = self._effort, self._position
        size, aim = np.sqrt(effort.curvature), np.maximum(effort.aim, self.first_aim)
        error, residual = np.full_like(aim, np.inf), np.zeros_like(position.here.coef)
        n_iter, n_stalls, going = 0, 0, error > 1
        for _ in range(_MAX_STEPS):
            checkpoint()
            outcome, shift = self._step(effort._replace(aim=aim, max_iter=effort.max_iter - n_iter))
            whole = position.advance(
                np.where(going, outcome.coef, position.here.coef), shift * going
            )
            n_iter += max(outcome.n_iter, 1)
            n_stalls += int((outcome.error > 1).any())

            here, imbalance = position.here, self._imbalance(outcome)
            slope = here.slope / np.sqrt(self._problem.null_curvature)
            residual = np.where(
                going, abs(imbalance) + outcome.disagreement + abs(slope) * size, residual
            )
            # After a shortened step, zeros are not exact and the subgradient is another point's.
            noise = position.noise()
            found = np.maximum(effort.error(here.coef, residual) + noise, 2 * ~whole)
            error = np.where(going, found, error)
            going = error > 1
            self._errors.append(error.max())
            if not going.any() or n_iter >= effort.max_iter or n_stalls > 2:
                break
            if not self._penalty.convex:
                # The way to a model's minimum may lead uphill, so only a stiffer model helps.
                refused = ~whole.all(axis=1, keepdims=True)
                self._damping = np.where(refused, 4 * self._damping + 0.1, self._damping / 4)
            loosest = np.where(whole, 10 * self.first_aim, aim / 30)  # or it may not descend
            aim = np.minimum(effort.aim * np.maximum(_FORCING * error, 0.5), loosest)
            aim = np.where(going, aim, np.inf)
            floor, slow = np.max(noise), self._errors[-1] > 0.5 * self._errors[-2]
            if (floor > 0.5 or slow) and self._errors[-1] < 30 * floor:
                position.sharpen()
                self._forget()
            elif not self._review(
                outcome, np.concatenate([imbalance / size, slope], -1), error, whole
            ):
                break
        return Improvement(*position.here[:2], error, residual, outcome.drift, n_iter)

    def _curvature(self, lanes: Any) -> np.ndarray:
        curvature = self._position.curvature(lanes)
        if not self._damping.any():
            return curvature
        return curvature + (self._damping * self._problem.null_curvature).astype(curvature.dtype)

    def _forget(self) -> None:
        self._errors = [np.inf, np.inf]

    def _step(self, effort: Effort) -> tuple[Outcome, np.ndarray]:
        """The next model's minimizer, and the intercept's change."""
        raise NotImplementedError

    def _imbalance(self, outcome: Outcome) -> np.ndarray:
        return self._position.here.pull - outcome.subgradient

    def _review(
        self, outcome: Outcome, residual: np.ndarray, error: np.ndarray, whole: np.ndarray
    ) -> bool:
        """Learn from an unfinished step, and say whether another is worth taking."""
        return True


class OwnHessians(Descent):
    """Each step uses each lane's true Hessian, by its products."""

    first_aim = 3e-3

    def _step(self, effort: Effort) -> tuple[Outcome, np.ndarray]:
        rows = self._position.rough_rows()
        curvature = self._curvature(...).astype(rows.eta.dtype, copy=False)
        return newton_step(rows, self._penalty, self._position.here, curvature, effort)


class SharedHessian(Descent):
    """A Hessian taken at one lambda serves a fold's others, for as long as the error shrinks."""

    first_aim = 1e-4

    def __init__(
        self, problem: Problem, penalty: Penalty, start: WorkingSet, effort: Effort, form: type
    ) -> None:
        super().__init__(problem, penalty, start, effort)
        self._form, self.n_hessians = form, 0
        self._remodel(start.drift)

    def _forget(self) -> None:
        super()._forget()
        self._history = History()

    def _remodel(self, drift: np.ndarray) -> None:
        middle, position = self._start.coef.shape[1] // 2, self._position
        lane = np.s_[:, middle : middle + 1]
        if self.n_hessians > 3:  # float32's damping may be what slows it
            position.sharpen()
        rows, here = position.rows, position.here
        start = self._start._replace(coef=here.coef, pull=here.pull, drift=drift)
        eta, curvature = rows.eta[lane], self._curvature(lane)
        self._model = QuadraticModel(
            rows.problem, self._penalty, start, self._effort, eta, curvature, self._form
        )
        self.n_hessians += 1
        self._forget()

    def _step(self, effort: Effort) -> tuple[Outcome, np.ndarray]:
        here = self._position.here
        base = self._history.mixed() or here
        outcome, shift = self._model.minimize(base.coef, base.pull, base.slope, effort)
        return outcome, shift + (base.intercept - here.intercept)

    def _imbalance(self, outcome: Outcome) -> np.ndarray:
        return self._model.imbalance(outcome, self._position.here.pull)

    def _review(
        self, outcome: Outcome, residual: np.ndarray, error: np.ndarray, whole: np.ndarray
    ) -> bool:
        self._history.add(self._position.here, residual, whole)
        errors = self._errors
        stale = errors[-1] > self._model.patience**2 * errors[-3]
        if error.shape[1] > 1:
            return not stale  # else these lambdas are too far apart to share a Hessian
        slow = errors[-1] > 0.3 * errors[-2]
        if stale or slow or self._problem.loss.residual_only or not whole.all():
            self._remodel(outcome.drift)  # for a true Newton step
        return True
