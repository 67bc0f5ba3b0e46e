"""The second-order finish for overlapping groups: the method of multipliers, with Newton steps.

Overlapping groups leave chains of ever smaller coefficients, along which splitting crawls. Here
each term is replaced by a smooth envelope, which grows stiffer until its multipliers settle.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy

from jaxreg.penalties import Penalty, lanes
from jaxreg.penalties.parameters import weighted
from jaxreg.solvers.host.effort import Effort

_MAX_SIZE = 2500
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


class Finish(NamedTuple):
    coef: np.ndarray
    subgradient: np.ndarray
    disagreement: np.ndarray  # between the terms, as a gradient
    n_iter: int


def pays(penalty: Penalty, size: int, stalls: int) -> bool:
    """Whether splitting has failed for long enough, on a sum of norms and bounds."""
    # With an exact prox, splitting fails only where a group's columns differ greatly in scale.
    exact = len(penalty.pieces) == 1
    if stalls < 1 + exact + (size > 150) + (size > 600) or size > _MAX_SIZE:
        return False
    terms = penalty.terms
    plain = all(t.kind in ("group", "l1", "box") or _finite_ridge(t) for t in terms)
    grouped = any(term.kind == "group" for term in terms)
    return grouped and plain


def _finite_ridge(term: Any) -> bool:
    return term.kind == "ridge" and np.isfinite(term.ridge_rates()).all()


def finish(
    product: Callable[[np.ndarray], np.ndarray],
    linear: np.ndarray,
    penalty: Penalty,
    start: np.ndarray,
    diagonal: np.ndarray,
    effort: Effort,
) -> Finish:
    """Minimize ``b . product(b) / 2 - linear . b + penalty(b)``, one lane at a time."""
    n_folds, n_lams, *shape = start.shape
    size = start[0, 0].size
    basis = np.broadcast_to(np.eye(size).reshape(size, *shape), (n_folds, size, *shape))
    hessians = product(basis).reshape(n_folds, size, size)
    linear, diagonal = (np.broadcast_to(each, start.shape) for each in (linear, diagonal))
    results = []
    for fold, lam in np.ndindex(n_folds, n_lams):
        own = effort.select(slice(fold, fold + 1))._replace(aim=effort.aim[fold, lam])

        def error_of(coef: np.ndarray, residual: np.ndarray, own: Effort = own) -> float:
            return own.error(coef.reshape(shape), residual.reshape(shape)).item()

        results.append(
            _in_one_lane(
                hessians[fold],
                linear[fold, lam].ravel(),
                lanes.select(penalty, [fold], [lam]),
                start[fold, lam],
                diagonal[fold, lam].ravel(),
                error_of,
            )
        )
    *arrays, n_iter = zip(*results, strict=True)
    return Finish._make([*(np.reshape(each, start.shape) for each in arrays), max(n_iter)])


def _in_one_lane(
    hessian: np.ndarray,
    linear: np.ndarray,
    penalty: Penalty,
    start: np.ndarray,
    diagonal: np.ndarray,
    error_of: Callable[[np.ndarray, np.ndarray], float],
) -> Finish:
    """`start` has shape (outputs, features); the other arrays are over its flattened entries."""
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
    return Finish(coef, sum(duals) + rates * coef, disagreement, n_iter)


def _envelopes(
    penalty: Penalty, shape: tuple[int, ...], unit: float
) -> tuple[list[_Balls | _Bounds], np.ndarray]:
    """The terms that are not smooth, and the ridge rates."""

    def flat(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, (1, 1, *shape)).ravel()

    terms: list[_Balls | _Bounds] = []
    rates = flat(np.zeros(1))
    term: Any
    for term in penalty.terms:
        if term.kind == "ridge":
            rates = rates + flat(term.ridge_rates())
        elif term.kind == "box":
            terms.append(_Bounds(flat(term.lower), flat(term.upper), _STIFFEST_BOX * unit))
        elif term.kind == "l1":
            terms.append(_Balls(np.arange(len(rates)), flat(weighted(term.strength, term.weights))))
        else:
            radii = weighted(term.strength, term.weights).ravel()
            labels = term.groups.labels if term.fold_labels is None else term.fold_labels
            terms.append(_Balls(flat(labels), radii))
    return terms, rates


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
