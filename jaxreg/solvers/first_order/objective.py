"""A problem and a penalty in lanes, as the iteration and its certificate see them."""

import functools

import jax.numpy as jnp

from jaxreg.backend import Array, lane_max
from jaxreg.penalties import Penalty
from jaxreg.problem import Evaluation, Problem, Status, certify, composite, evaluate, evaluate_at
from jaxreg.problem.certificate import Certificate
from jaxreg.problem.recession import falls_forever, falls_further
from jaxreg.solvers.first_order.proximal_gradient import Composed, Composite, Iteration, State


class Objective:
    """With Grams, nothing reads X. Otherwise an iteration multiplies by X and X' once each."""

    def __init__(self, problem: Problem, penalty: Penalty, free: Array, accelerate: bool) -> None:
        self.problem, self.penalty, self._free = problem, penalty, free
        self._nonsmooth = composite.nonsmooth_part(penalty)
        self._has_smooth = any(term.structure.smooth for term in penalty.terms)
        self._split = len(self._nonsmooth.pieces) > 1
        self._composed = problem.grams is None and not (self._has_smooth or self._split)
        quadratic = problem.loss.structure.quadratic
        self.iteration = Iteration(
            Composite(
                self._gradient,
                tuple(
                    functools.partial(composite.proximal, piece) for piece in self._nonsmooth.pieces
                ),
                composite.metric(problem, penalty),
                longest_step=1.0 if quadratic or not penalty.structure.convex else 1e6,
                affine=quadratic and not self._has_smooth,
                composed=Composed(self._predictor, self._slope, self._pull_back)
                if self._composed
                else None,
            ),
            accelerate,
        )

    def _gradient(self, x: Array) -> Array:
        if self.problem.grams is None:
            return composite.gradient(self.problem, self.penalty, x)
        coef = composite.part(x)[0]
        smooth = composite.smooth_gradient(self.penalty, coef)
        return composite.join(smooth - self.problem.gram_neg_grad(coef), jnp.zeros((), x.dtype))

    def _predictor(self, x: Array) -> Array:
        return self.problem.predict(*composite.part(x))

    def _slope(self, eta: Array) -> Array:
        problem = self.problem
        return problem.weights * problem.loss.derivative(eta, problem.y, problem.weights)

    def _pull_back(self, rows: Array) -> Array:
        in_intercept = rows.sum(axis=-1, keepdims=True) * self.problem.intercept_moves
        return composite.join(self.problem.design.transpose_dot(rows), in_intercept)

    def judge(self, state: State, tol: Array) -> tuple[Array, Certificate]:
        """Each lane's answer so far, and how good it is."""
        x = self.iteration.answer(state)
        coef, curvature = composite.part(x)[0], composite.diagonal(self.problem, self.penalty)
        evaluation = self._evaluate(x, state)
        if self._has_smooth:
            neg_grad = evaluation.neg_grad - composite.smooth_gradient(self.penalty, coef)
            evaluation = evaluation._replace(
                neg_grad=neg_grad, loss_gap=lambda scale: jnp.nan * scale
            )
        own = None
        if self._split:
            own = lane_max(abs(composite.part(state.residual)[0]) / jnp.sqrt(curvature))
        null = self.problem.null_objective
        certificate = certify(self._nonsmooth, coef, evaluation, curvature, null, tol, own)
        if not self.problem.loss.structure.residual_only:
            lost = self._runs_away(x, state, certificate, tol)
            certificate = certificate._replace(
                status=jnp.where(lost, jnp.int32(Status.UNBOUNDED), certificate.status)
            )
        return x, certificate

    def _runs_away(self, x: Array, state: State, certificate: Certificate, tol: Array) -> Array:
        problem, penalty, coef = self.problem, self.penalty, composite.part(x)[0]
        eta = state.image if self._composed else self._predictor(x)
        lost = falls_forever(problem, penalty, coef, eta)
        if not problem.loss.structure.log_scale:
            return lost
        move, shift = composite.part(state.x - state.previous_x)
        change = problem.design.dot(move, shift)
        # A penalty that still costs something, and gives a gap, is sure to stop the fit somewhere.
        unchecked = jnp.isnan(certificate.gap) | (penalty.value(coef) == 0)
        slowed = unchecked & (certificate.residual <= jnp.minimum(tol, 1e-4))
        return lost | (slowed & falls_further(problem, penalty, coef, eta, move, change))

    def _evaluate(self, x: Array, state: State) -> Evaluation:
        if self._composed:
            return evaluate(self.problem, state.image, self._free)
        return evaluate_at(self.problem, *composite.part(x), self._free)
