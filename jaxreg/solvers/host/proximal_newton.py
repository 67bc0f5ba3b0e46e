"""Losses other than the squared one: proximal Newton over the same quadratic subproblem.

One Hessian, taken at one lambda, serves a whole block of lambdas for as long as the steps that it
gives keep shrinking the error.
"""

import dataclasses

import numpy as np

from jaxreg.backend import lane_max, lane_sum
from jaxreg.designs import Matrix
from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Problem
from jaxreg.solvers.host.effort import Effort
from jaxreg.solvers.host.mixing import Gradient, History
from jaxreg.solvers.host.models import Improvement, Model
from jaxreg.solvers.host.quadratic_model import QuadraticModel
from jaxreg.solvers.host.working_set import WorkingSet

_MAX_STEPS = 60
_MAX_HALVINGS = 30
_FORCING = 0.03  # the share of the current error that a model's solution may keep


class GeneralLoss(Model):
    def begin_round(self, index: np.ndarray) -> int:
        if self.problem.n_outputs > 1:
            return 1
        by_rows = max(2**18 // (index.shape[1] * self.problem.design.n_rows), 1)
        return min(super().begin_round(index), by_rows)

    def improve(
        self, folds: np.ndarray, penalty: Penalty, start: WorkingSet, effort: Effort
    ) -> Improvement:
        problem, matrix = self.problem.select(folds), self.problem.design.matrix
        problem = dataclasses.replace(problem, design=problem.design.take_per_fold(start.features))
        # Where Huber's quadratic zone holds few rows, each lambda has a Hessian of its own.
        sharp = problem.loss.residual_only and problem.null_curvature.min() < 0.3
        if not (sharp or effort.stalls) or start.coef.shape[1] == 1:
            return _Descent(problem, penalty, start, effort, matrix).run()
        results = []
        for lane in range(start.coef.shape[1]):
            one = slice(lane, lane + 1)
            own = start._replace(
                coef=start.coef[:, one], pull=start.pull[:, one], intercept=start.intercept[:, one]
            )
            share = effort._replace(aim=effort.aim[:, one])
            results.append(
                _Descent(problem, lanes.select(penalty, lams=one), own, share, matrix).run()
            )
        joined = [
            np.concatenate(field, axis=1) for field in zip(*(r[:4] for r in results), strict=True)
        ]
        return Improvement._make([*joined, results[-1].drift, max(r.n_iter for r in results)])


class _Descent:
    """Proximal Newton steps on one working set. `matrix` is all of X, for its memory limits."""

    def __init__(
        self, problem: Problem, penalty: Penalty, start: WorkingSet, effort: Effort, matrix: Matrix
    ) -> None:
        self._problem, self._penalty, self._effort = problem, penalty, effort
        self._start, self._matrix = start, matrix
        coef = start.coef
        for piece in penalty.pieces:  # an extrapolated start may be out of bounds
            coef = piece.proximal_map(0.0)(coef)
        eta = problem.predict(coef, start.intercept)
        self._move_to(coef, start.intercept, eta, self._derivative(eta))
        self._expected = 0.9 * self._slopes

    def run(self) -> Improvement:
        problem, effort, loss = self._problem, self._effort, self._problem.loss
        folds, n_lams = self._start.coef.shape[:2]
        model = self._model_at(np.full(folds, n_lams // 2), self._start.drift)
        history, errors, aim = History(), [np.inf, np.inf], np.maximum(effort.aim, 1e-4)
        n_iter, n_models, n_stalls = 0, 1, 0
        for _ in range(_MAX_STEPS):
            base = history.mixed() or self._here
            budget = effort._replace(aim=aim, max_iter=effort.max_iter - n_iter)
            outcome, shift = model.minimize(base.coef, base.pull, base.slope, budget)
            whole = self._search(outcome.coef, shift + (base.intercept - self._here.intercept))
            n_iter += max(outcome.n_iter, 1)
            n_stalls += int((outcome.error > 1).any())

            imbalance, disagreement = model.imbalance(outcome, self._here.pull)
            size, slope = (
                np.sqrt(effort.curvature),
                self._here.slope / np.sqrt(problem.null_curvature),
            )
            residual = abs(imbalance) + disagreement + abs(slope) * size
            # After a shortened step, zeros are not exact and the subgradient is another point's.
            error = np.maximum(effort.error(self._here.coef, residual), 2 * ~whole)
            errors.append(error.max())
            if not errors[-1] > 1 or n_iter >= effort.max_iter or n_stalls > 2:
                break
            history.add(self._here, np.concatenate([imbalance / size, slope], axis=-1), whole)
            loosest = np.where(whole, 1e-3, aim / 30)  # a rough solution may not descend
            aim = np.minimum(effort.aim * np.maximum(_FORCING * error, 0.5), loosest)

            stale = errors[-1] > model.patience**2 * errors[-3]
            if n_lams == 1:  # a new Hessian then gives a true Newton step
                stale |= loss.residual_only or errors[-1] > 0.3 * errors[-2] or not whole.all()
            if stale and n_lams > 1 and n_models > 3:
                break  # these lambdas are too far apart to share a Hessian
            if stale:
                model = self._model_at(error[..., 0, 0].argmax(axis=1), outcome.drift)
                history, errors, n_models = History(), [np.inf, np.inf], n_models + 1
        return Improvement(*self._here[:2], error, residual, outcome.drift, n_iter)

    def _model_at(self, reference: np.ndarray, drift: np.ndarray) -> QuadraticModel:
        """The quadratic model with the Hessian of lambda ``reference[f]`` in each fold f."""
        problem, lane = self._problem, (np.arange(len(reference)), reference, None)
        eta = self._eta[lane]
        self._curvature = problem.loss.model_curvature(
            eta, problem.y, problem.weights, self._expected[lane]
        )
        start = self._start._replace(coef=self._here.coef, pull=self._here.pull, drift=drift)
        return QuadraticModel(
            problem, self._penalty, start, self._effort, eta, self._curvature, self._matrix
        )

    def _derivative(self, eta: np.ndarray) -> np.ndarray:
        return self._problem.loss.derivative(eta, self._problem.y, self._problem.weights)

    def _value(self, eta: np.ndarray) -> np.ndarray:
        return self._problem.loss.value(eta, self._problem.y, self._problem.weights)

    def _move_to(
        self, coef: np.ndarray, intercept: np.ndarray, eta: np.ndarray, slopes: np.ndarray
    ) -> None:
        problem, rows = self._problem, self._problem.weights * slopes
        slope = rows.sum(axis=-1, keepdims=True) * problem.fit_intercept
        self._here = Gradient(coef, intercept, -problem.design.transpose_dot(rows), slope)
        self._eta, self._slopes = eta, slopes

    def _search(self, target: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """Move toward `target`, halving steps that gain too little; say which lanes reached it."""
        loss, w, coef = self._problem.loss, self._problem.weights, self._here.coef
        change = self._problem.design.dot(target - coef) + shift
        if loss.residual_only:
            predicted = self._slopes + self._curvature * change
            self._expected = loss.next_expectation(self._expected, predicted)
        reach, weighted = lane_max(abs(change) * (w > 0)), w * change
        cost, initial_rate = self._penalty.value(coef), lane_sum(self._slopes * weighted)
        promised = initial_rate + self._penalty.value(target) - cost
        promised = np.minimum(np.nan_to_num(promised, nan=0, neginf=0), 0)
        rounding = 1e-14 * (cost + self._effort.null)
        length, trial, eta, before = np.ones_like(reach), target, self._eta + change, None
        for halvings in range(_MAX_HALVINGS + 1):
            # Over a short step on a log scale, the mean of the two slopes gives the loss's change
            # without evaluating it, and without the rounding that can hide a small gain.
            slopes = self._derivative(eta)
            rise = length * (initial_rate + lane_sum(slopes * weighted)) / 2
            short = (length * reach < 0.5) & bool(loss.unbounded_fit)
            if not short.all():
                before = self._value(self._eta) if before is None else before
                rise = np.where(short, rise, self._value(eta) - before - 1e-14 * abs(before))
            rise += self._penalty.value(trial) - cost
            refused = ~(rise <= 0.1 * length * promised + rounding) & (length > 0)
            if not refused.any():
                break
            # No useful step moves a log-scale predictor by hundreds, whatever the model asks for.
            shorter = length / 2 if loss.residual_only else np.fmin(length / 2, 20 / reach)
            hopeful = (promised < 0) & (halvings < _MAX_HALVINGS - 1)
            length = np.where(refused, shorter * hopeful, length)
            trial = np.where(length == 1, target, coef + length * (target - coef))
            eta = self._eta + length * change
        self._move_to(trial, self._here.intercept + length * shift, eta, slopes)
        return length == 1
