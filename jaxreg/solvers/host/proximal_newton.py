"""Losses other than the squared one: proximal Newton over the same quadratic subproblem.

One Hessian, taken at one lambda, serves a whole block of lambdas for as long as the steps that it
gives keep shrinking the error.
"""

import dataclasses

import numpy as np

from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Problem
from jaxreg.solvers.host.allocator import reuse_freed_memory
from jaxreg.solvers.host.effort import Effort
from jaxreg.solvers.host.hessians import MatrixFree
from jaxreg.solvers.host.line_search import Position
from jaxreg.solvers.host.mixing import History
from jaxreg.solvers.host.models import Improvement, Model
from jaxreg.solvers.host.orthants import ProductBudget
from jaxreg.solvers.host.product_model import newton_step
from jaxreg.solvers.host.quadratic_model import QuadraticModel, stored_form, wanted_entries
from jaxreg.solvers.host.subproblem import Outcome
from jaxreg.solvers.host.working_set import WorkingSet

_MAX_STEPS = 60
_FORCING = 0.03  # the share of the current error that a model's solution may keep


class GeneralLoss(Model):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        reuse_freed_memory()
        self._budget = ProductBudget()

    def begin_round(self, index: np.ndarray) -> int:
        problem, m = self.problem, index.shape[1]
        if problem.n_outputs * m > 100 and problem.n_outputs > 1:
            return 1  # folds would have to model each other's entries
        n, p = problem.design.matrix.shape
        gathered = 0 if m == p else m * problem.design.matrix.n_stored / p
        by_rows = int(2**21 // max(40 * n * problem.n_outputs, gathered, 1))
        return max(min(super().begin_round(index), by_rows), 1)

    def improve(
        self, folds: np.ndarray, penalty: Penalty, start: WorkingSet, effort: Effort
    ) -> Improvement:
        problem, matrix = self.problem.select(folds), self.problem.design.matrix
        design, index = problem.design, start.features
        if len(folds) == 1 and index.shape[1] < design.n_features:
            design = design.take(index[0])
        problem = dataclasses.replace(problem, design=design.take_per_fold(index))
        entries = wanted_entries(penalty, start.coef, start.pull, effort)
        size = start.coef[0, 0].size if entries is None else len(entries)
        form = stored_form(problem, size, matrix)
        if form is MatrixFree:
            return _OwnHessians(problem, penalty, start, effort).run()
        if products := self._budget.allowance(problem.design.matrix, penalty, start.coef, size):
            limited = effort._replace(max_iter=min(effort.max_iter, products))
            result = _OwnHessians(problem, penalty, start, limited).run()
            self._budget.record(result.n_iter, result.error)
            return result
        # Where Huber's quadratic zone holds few rows, each lambda has a Hessian of its own.
        sharp = problem.loss.residual_only and problem.null_curvature.min() < 0.3
        if not (sharp or effort.stalls) or start.coef.shape[1] == 1:
            return _SharedHessian(problem, penalty, start, effort, form).run()
        results = []
        for lane in range(start.coef.shape[1]):
            one = slice(lane, lane + 1)
            own = start._replace(
                coef=start.coef[:, one], pull=start.pull[:, one], intercept=start.intercept[:, one]
            )
            share = effort._replace(aim=effort.aim[:, one])
            results.append(
                _SharedHessian(problem, lanes.select(penalty, lams=one), own, share, form).run()
            )
        joined = [
            np.concatenate(field, axis=1) for field in zip(*(r[:4] for r in results), strict=True)
        ]
        return Improvement._make([*joined, results[-1].drift, max(r.n_iter for r in results)])


class _Descent:
    """Proximal Newton steps on one working set."""

    forcing = _FORCING

    def __init__(
        self, problem: Problem, penalty: Penalty, start: WorkingSet, effort: Effort
    ) -> None:
        self._problem, self._penalty, self._start, self._effort = problem, penalty, start, effort
        self._position = Position(problem, penalty, start, effort)
        self._errors = [np.inf, np.inf]

    def run(self) -> Improvement:
        effort, position = self._effort, self._position
        size, aim = np.sqrt(effort.curvature), self._first_aim()
        n_iter, n_stalls = 0, 0
        for _ in range(_MAX_STEPS):
            outcome, shift = self._step(effort._replace(aim=aim, max_iter=effort.max_iter - n_iter))
            whole = position.advance(outcome.coef, shift)
            n_iter += max(outcome.n_iter, 1)
            n_stalls += int((outcome.error > 1).any())

            imbalance = self._imbalance(outcome)
            slope = position.here.slope / np.sqrt(self._problem.null_curvature)
            residual = abs(imbalance) + outcome.disagreement + abs(slope) * size
            # After a shortened step, zeros are not exact and the subgradient is another point's.
            error = np.maximum(effort.error(position.here.coef, residual), 2 * ~whole)
            self._errors.append(error.max())
            if not error.max() > 1 or n_iter >= effort.max_iter or n_stalls > 2:
                break
            loosest = np.where(whole, self.loosest, aim / 30)  # a rough solution may not descend
            aim = np.minimum(effort.aim * np.maximum(self.forcing * error, 0.5), loosest)
            if not self._review(
                outcome, np.concatenate([imbalance / size, slope], -1), error, whole
            ):
                break
            slow = self._errors[-1] > 0.5 * self._errors[-2]
            if (error * effort.aim).max() < 1e-5 and (slow or effort.aim.min() < 1e-7):
                position.sharpen()
        return Improvement(*position.here[:2], error, residual, outcome.drift, n_iter)

    loosest = 1e-3

    def _first_aim(self) -> np.ndarray:
        return np.maximum(self._effort.aim, 1e-4)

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


class _OwnHessians(_Descent):
    """Each step uses each lane's true Hessian, by its products."""

    loosest = 1e-2

    def _first_aim(self) -> np.ndarray:
        return np.maximum(self._effort.aim, 3e-3)

    def _step(self, effort: Effort) -> tuple[Outcome, np.ndarray]:
        position = self._position
        return newton_step(
            position.rows, self._penalty, position.here, position.curvature(...), effort
        )


class _SharedHessian(_Descent):
    def __init__(
        self, problem: Problem, penalty: Penalty, start: WorkingSet, effort: Effort, form: type
    ) -> None:
        super().__init__(problem, penalty, start, effort)
        self._form, self._n_models = form, 0
        folds, n_lams = start.coef.shape[:2]
        self._remodel(np.full(folds, n_lams // 2), start.drift)

    def _remodel(self, reference: np.ndarray, drift: np.ndarray) -> None:
        """Use the Hessian of lambda ``reference[f]`` in each fold f."""
        lane, position = (np.arange(len(reference)), reference, None), self._position
        if self._n_models > 2:
            position.sharpen()
        rows, here = position.rows, position.here
        start = self._start._replace(coef=here.coef, pull=here.pull, drift=drift)
        eta, curvature = rows.eta[lane], position.curvature(lane)
        self._model = QuadraticModel(
            rows.problem, self._penalty, start, self._effort, eta, curvature, self._form
        )
        self._history, self._errors = History(), [np.inf, np.inf]
        self._n_models += 1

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
        errors, alone = self._errors, error.shape[1] == 1
        stale = errors[-1] > self._model.patience**2 * errors[-3]
        if alone:  # a new Hessian then gives a true Newton step
            slow = errors[-1] > 0.3 * errors[-2]
            stale |= self._problem.loss.residual_only or slow or not whole.all()
        if stale and not alone and self._n_models > 3:
            return False  # these lambdas are too far apart to share a Hessian
        if stale:
            self._remodel(error[..., 0, 0].argmax(axis=1), outcome.drift)
        return True
