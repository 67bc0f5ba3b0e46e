"""Losses other than the squared one: proximal Newton over the same quadratic subproblem.

One Hessian, taken at one lambda, serves a whole block of lambdas for as long as the steps that it
gives keep shrinking the error.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxreg.backend import lane_max, lane_sum
from jaxreg.designs import Matrix
from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Problem
from jaxreg.solvers.host.linalg import shortest_mix
from jaxreg.solvers.host.models import Improvement, Model
from jaxreg.solvers.host.quadratic_model import QuadraticModel
from jaxreg.solvers.host.subproblem import Effort
from jaxreg.solvers.host.working_set import WorkingSet

_MAX_STEPS = 60
_MEMORY = 5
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


class _Gradient(NamedTuple):
    coef: np.ndarray
    intercept: np.ndarray
    pull: np.ndarray
    slope: np.ndarray  # in the intercept


class _History:
    """Anderson mixing of recent points and their gradients, to make up for a borrowed Hessian.

    The mix is only where the next model is centred, so every iterate still comes from a prox.
    """

    def __init__(self) -> None:
        self._points: list[_Gradient] = []
        self._residuals: list[np.ndarray] = []

    def add(self, point: _Gradient, residual: np.ndarray, usable: np.ndarray) -> None:
        """Lanes that are not `usable` forget their past."""
        points, residuals = self._points[1 - _MEMORY :], self._residuals[1 - _MEMORY :]
        if not usable.all():
            points = [_Gradient(*map(np.where, [usable] * 4, old, point)) for old in points]
            residuals = [np.where(usable, old, residual) for old in residuals]
        self._points, self._residuals = [*points, point], [*residuals, residual]

    def mixed(self) -> _Gradient | None:
        if len(self._points) < 2:
            return None
        residuals = np.stack(self._residuals, axis=2)
        mix = shortest_mix(residuals.reshape(*residuals.shape[:3], -1))[..., None, None]
        fields = (np.stack(field, axis=2) for field in zip(*self._points, strict=True))
        return _Gradient(*(f[:, :, -1] + (mix * (f - f[:, :, -1:])).sum(axis=2) for f in fields))


class _Descent:
    def __init__(
        self, problem: Problem, penalty: Penalty, start: WorkingSet, effort: Effort, matrix: Matrix
    ):
        self._matrix = matrix
        self._problem, self._penalty, self._effort, self._start = problem, penalty, effort, start
        self._coef, self._intercept = start.coef, start.intercept
        for piece in penalty.pieces:  # an extrapolated start may be out of bounds
            self._coef = piece.proximal_map(0.0)(self._coef)
        self._eta = problem.predict(self._coef, self._intercept)
        self._objective = self._value(self._eta, self._coef)

    def _value(self, eta: np.ndarray, coef: np.ndarray) -> np.ndarray:
        problem = self._problem
        return problem.loss.value(eta, problem.y, problem.weights) + self._penalty.value(coef)

    def run(self) -> Improvement:
        problem, effort = self._problem, self._effort
        folds, n_lams = self._coef.shape[:2]
        loss, y, w = problem.loss, problem.y, problem.weights
        rows, pull, slope = self._gradient()
        expected = 0.9 * loss.derivative(self._eta, y, w) if loss.residual_only else 0 * slope
        reference, drift = np.full(folds, n_lams // 2), self._start.drift
        model, n_iter, n_models, aim = None, 0, 0, np.maximum(effort.aim, 1e-4)
        n_stalls = 0
        for _ in range(_MAX_STEPS):
            here = _Gradient(self._coef, self._intercept, pull, slope)
            if model is None:
                start = self._start._replace(coef=self._coef, pull=pull, drift=drift)
                eta, slopes = (a[np.arange(folds), reference, None] for a in (self._eta, expected))
                curvature = loss.model_curvature(eta, y, w, slopes)
                model = QuadraticModel(
                    problem, self._penalty, start, effort, eta, curvature, self._matrix
                )
                n_models, history, errors = n_models + 1, _History(), [np.inf, np.inf]
            base = history.mixed() or here
            budget = effort._replace(aim=aim, max_iter=effort.max_iter - n_iter)
            outcome, shift = model.minimize(base.coef, base.pull, base.slope, budget)
            n_iter += max(outcome.n_iter, 1)
            shift = shift + (base.intercept - self._intercept)
            change = problem.design.dot(outcome.coef - self._coef) + shift
            if loss.residual_only:
                predicted = loss.derivative(self._eta, y, w) + curvature * change
                expected = loss.next_expectation(expected, predicted)
            length = self._search(outcome.coef, shift, change, rows)

            rows, pull, slope = self._gradient()
            imbalance, disagreement = model.imbalance(outcome, pull)
            scaled = np.concatenate(
                [imbalance / np.sqrt(effort.curvature), slope / np.sqrt(problem.null_curvature)],
                axis=-1,
            )
            residual = (
                abs(imbalance) + disagreement + abs(scaled[..., -1:]) * np.sqrt(effort.curvature)
            )
            # After a shortened step, zeros are not exact and the subgradient is another point's.
            error = np.maximum(effort.error(self._coef, residual), 2 * (length < 1))
            errors.append(error.max())
            if not errors[-1] > 1 or n_iter >= effort.max_iter:
                break
            history.add(_Gradient(self._coef, self._intercept, pull, slope), scaled, length == 1)
            loosest = np.where(length == 1, 1e-3, aim / 30)  # a rough solution may not descend
            aim = np.minimum(effort.aim * np.maximum(_FORCING * error, 0.5), loosest)
            n_stalls += int((outcome.error > 1).any())
            if n_stalls > 2:
                break  # the next round will try other step sizes
            slow = errors[-1] > model.patience**2 * errors[-3]
            if slow or (
                n_lams == 1
                and (loss.residual_only or errors[-1] > 0.3 * errors[-2] or length.min() < 1)
            ):
                if n_lams > 1 and n_models > 3:
                    break  # these lambdas are too far apart to share a Hessian
                model, reference, drift = None, error[..., 0, 0].argmax(axis=1), outcome.drift
        return Improvement(self._coef, self._intercept, error, residual, outcome.drift, n_iter)

    def _gradient(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The gradient in the predictor, its negative in the coefficients, and in the intercept."""
        problem = self._problem
        rows = problem.weights * problem.loss.derivative(self._eta, problem.y, problem.weights)
        slope = rows.sum(axis=-1, keepdims=True) * problem.fit_intercept
        return rows, -problem.design.transpose_dot(rows), slope

    def _search(
        self, target: np.ndarray, shift: np.ndarray, change: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """Move toward `target`, halving the step in each lane until the objective falls enough."""
        coef, start = self._coef, self._objective
        promised = lane_sum(rows * change) + self._penalty.value(target) - self._penalty.value(coef)
        promised = np.minimum(np.nan_to_num(promised, nan=0, neginf=0), 0)
        rounding = 1e-14 * (abs(start) + self._effort.null + lane_sum(abs(rows * self._eta)))
        reach = lane_max(abs(change) * (self._problem.weights > 0))
        if self._problem.loss.unbounded_fit:
            # On a log scale so short a step is safe, and its gain may be lost in rounding.
            rounding = np.where(reach < 1e-4, np.inf, rounding)
        length = np.ones_like(start)
        trial, eta = target, self._eta + change
        for halvings in range(_MAX_HALVINGS + 1):
            objective = self._value(eta, trial)
            refused = ~(objective <= start + 0.1 * length * promised + rounding) & (length > 0)
            if not refused.any():
                break
            # No useful step moves a predictor by hundreds, however much the model asks for.
            longest = np.inf if self._problem.loss.residual_only else 20 / reach
            shorter = np.fmin(length / 2, longest) * (
                (halvings < _MAX_HALVINGS - 1) & (promised < 0)
            )
            length = np.where(refused, shorter, length)
            trial = np.where(length == 1, target, coef + length * (target - coef))
            eta = self._eta + length * change
        self._coef, self._eta, self._objective = trial, eta, objective
        self._intercept = self._intercept + length * shift
        return length
