"""An augmented Lagrangian with Newton steps, for sums of group norms (Li, Sun and Toh, 2018).

Overlapping groups leave chains of ever smaller coefficients, along which splitting crawls. Here
each term is replaced by its Moreau envelope, which is smooth, so that Newton's method applies. The
envelope's gradient gives the term's next multipliers, and its stiffness grows until they settle.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from jaxreg.penalties import Penalty, lanes
from jaxreg.penalties.sum import coordinatewise_part
from jaxreg.solvers.quadratic.base import Method, Outcome, QuadraticTerm
from jaxreg.solvers.quadratic.hessians import Hessian
from jaxreg.solvers.quadratic.tolerance import Tolerance

_STIFFNESSES = 10.0 ** np.minimum(np.arange(1, 20), 13)  # relative to the Hessian's diagonal
_STIFFEST_BOX = 1e4  # a bound away from zero would amplify its own rounding
_MAX_STEPS = 40
_MAX_TRIALS = 40
_DAMPING = 1e-11


class _Balls(NamedTuple):
    """A sum of norms of disjoint groups. Its multipliers lie in one ball for each."""

    labels: np.ndarray
    radii: np.ndarray

    def multipliers(self, x: np.ndarray, previous: np.ndarray, stiffness: float) -> np.ndarray:
        push = stiffness * x + previous
        return push * self._shares(push)[0]

    def nearest(self, x: np.ndarray, previous: np.ndarray, stiffness: float) -> np.ndarray:
        """The point at which the `multipliers` are a subgradient."""
        push = stiffness * x + previous
        return push * (1 - self._shares(push)[0]) / stiffness

    def hessian(self, x: np.ndarray, previous: np.ndarray, stiffness: float) -> np.ndarray:
        push = stiffness * x + previous
        shares, norms = self._shares(push)
        radial = push / norms * np.sqrt(stiffness * shares) * (shares < 1)
        together = self.labels[:, None] == self.labels
        return np.diag(stiffness * shares) - radial[:, None] * radial * together

    def _shares(self, push: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        norms = np.sqrt(np.bincount(self.labels, push * push, len(self.radii))) + 1e-150
        return np.minimum(self.radii / norms, 1)[self.labels], norms[self.labels]


class _Bounds(NamedTuple):
    lower: np.ndarray
    upper: np.ndarray
    stiffest: float

    def multipliers(self, x: np.ndarray, previous: np.ndarray, stiffness: float) -> np.ndarray:
        stiffness = min(stiffness, self.stiffest)
        return stiffness * (x + previous / stiffness - self.nearest(x, previous, stiffness))

    def nearest(self, x: np.ndarray, previous: np.ndarray, stiffness: float) -> np.ndarray:
        return np.clip(x + previous / min(stiffness, self.stiffest), self.lower, self.upper)

    def hessian(self, x: np.ndarray, previous: np.ndarray, stiffness: float) -> np.ndarray:
        outside = self.multipliers(x, previous, stiffness) != 0
        return np.diag(min(stiffness, self.stiffest) * outside)


class AugmentedLagrangian(Method):
    @staticmethod
    def supports(hessian: Hessian, penalty: Penalty) -> bool:
        grouped = [term for term in penalty.terms if term.group_norms()]
        plain = [term for term in penalty.terms if term.coordinatewise()]
        return bool(grouped) and len(grouped + plain) == len(penalty.terms)

    def improve(
        self, quadratic: QuadraticTerm, coef: np.ndarray, last: Outcome | None, tolerance: Tolerance
    ) -> Outcome:
        (n_folds, n_lams, *shape), size = coef.shape, coef[0, 0].size
        basis = np.broadcast_to(np.eye(size).reshape(size, *shape), (n_folds, size, *shape))
        hessians = self.hessian.product(basis).reshape(n_folds, size, size)
        linear, diagonal = (each + 0 * coef for each in (quadratic.linear, self.diagonal))
        results = []
        for lane in np.ndindex(n_folds, n_lams):
            fold, lam = lane
            own = tolerance.select(slice(fold, fold + 1))._replace(aim=tolerance.aim[lane])

            def error_of(coef: np.ndarray, residual: np.ndarray, own: Tolerance = own) -> float:
                return own.error(coef.reshape(shape), residual.reshape(shape)).item()

            penalty = lanes.select(self.penalty, [fold], [lam])
            arrays = linear[lane].ravel(), diagonal[lane].ravel(), coef[lane]
            results.append(_in_one_lane(hessians[fold], penalty, *arrays, error_of))
        *fields, n_iter = zip(*results, strict=True)
        coef, subgradient, disagreement = (np.reshape(each, coef.shape) for each in fields)
        residual = abs(quadratic.neg_grad(coef) - subgradient) + disagreement
        error = tolerance.error(coef, residual)
        return Outcome(coef, subgradient, residual, error, max(n_iter), disagreement)


def _in_one_lane(
    hessian: np.ndarray,
    penalty: Penalty,
    linear: np.ndarray,
    diagonal: np.ndarray,
    start: np.ndarray,
    error_of: Callable[[np.ndarray, np.ndarray], float],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """The coefficients, the subgradient, the terms' disagreement and the number of steps.

    `start` has shape (outputs, features); the other arrays are over its flattened entries.
    """
    unit = float(np.exp(np.log(diagonal).mean()))
    terms, rates = _envelopes(penalty, start.shape, unit)
    hessian = hessian + np.diag(rates)
    x, duals, n_iter = start.ravel(), [np.zeros(start.size)] * len(terms), 0
    for stiffness in unit * _STIFFNESSES:
        stage = _Stage(hessian, linear, list(zip(terms, duals, strict=True)), stiffness)
        x, steps = stage.minimize(x, diagonal, error_of)
        points, duals = stage.each("nearest", x), stage.each("multipliers", x)
        coef = x * np.all(np.array(points) != 0, axis=0)
        for term in terms:
            coef = np.clip(coef, term.lower, term.upper) if isinstance(term, _Bounds) else coef
        disagreement = diagonal * abs(np.array(points) - coef).max(axis=0)
        n_iter += steps
        if error_of(coef, abs(linear - hessian @ coef - sum(duals)) + disagreement) <= 0.3:
            break
    return coef, sum(duals) + rates * coef, disagreement, n_iter


def _envelopes(
    penalty: Penalty, shape: tuple[int, ...], unit: float
) -> tuple[list[_Balls | _Bounds], np.ndarray]:
    """The terms that are not smooth, and the ridge rates."""

    def flat(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, (1, 1, *shape)).ravel()

    norms = filter(None, (term.group_norms() for term in penalty.terms))
    terms: list[_Balls | _Bounds] = [_Balls(flat(labels), radii.ravel()) for labels, radii in norms]
    plain = coordinatewise_part(penalty)
    l1, l2 = map(flat, plain.rates())
    if l1.any():  # a lasso is a group for each coefficient
        terms.append(_Balls(np.arange(len(l1)), l1))
    if plain.is_bounded:
        terms.append(_Bounds(flat(plain.lower), flat(plain.upper), _STIFFEST_BOX * unit))
    return terms, l2


class _Stage(NamedTuple):
    """The smooth problem for one stiffness. `terms` pairs each with its last multipliers."""

    quadratic: np.ndarray
    linear: np.ndarray
    terms: list[tuple[_Balls | _Bounds, np.ndarray]]
    stiffness: float

    def each(self, method: str, x: np.ndarray) -> list[np.ndarray]:
        return [getattr(term, method)(x, dual, self.stiffness) for term, dual in self.terms]

    def gradient(self, x: np.ndarray) -> np.ndarray:
        return self.quadratic @ x - self.linear + sum(self.each("multipliers", x))

    def minimize(
        self, x: np.ndarray, diagonal: np.ndarray, error_of: Callable[..., float]
    ) -> tuple[np.ndarray, int]:
        gradient, steps = self.gradient(x), 0
        aim = max(0.1, 1e-3 * error_of(x, abs(gradient)))
        while steps < _MAX_STEPS and error_of(x, abs(gradient)) > aim:
            system = self.quadratic + sum(self.each("hessian", x))
            system[np.diag_indices_from(system)] += _DAMPING * (diagonal + system.diagonal())
            factor, failed = scipy.linalg.lapack.dpotrf(system.T, overwrite_a=True, clean=False)
            if failed:
                break
            move = -scipy.linalg.lapack.dpotrs(factor, gradient)[0]
            x, gradient = self._search(x, move, gradient @ move)
            steps += 1
        return x, steps

    def _search(self, x: np.ndarray, move: np.ndarray, slope: float) -> tuple[np.ndarray, ...]:
        """Stop where the slope is nearly flat. Values would be lost in rounding."""
        low, high, length = 0.0, 1.0, 1.0
        for _ in range(_MAX_TRIALS):
            gradient = self.gradient(point := x + length * move)
            share = gradient @ move / slope
            if share > -0.1 and (share < 0.3 or length == 1):
                break
            low, high = (length, high) if share > 0 else (low, length)
            length = (low + high) / 2
        return point, gradient
