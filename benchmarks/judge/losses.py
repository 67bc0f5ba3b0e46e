"""Mean losses of a linear predictor `eta`, with what a duality gap needs from them."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import expit, logsumexp, softmax, xlogy

_INTERCEPT_STEPS = 200


class Loss(ABC):
    def __init__(self, y: np.ndarray) -> None:
        self.y = y
        self.n = len(y)

    @abstractmethod
    def value(self, eta: np.ndarray) -> float: ...

    @abstractmethod
    def mean(self, eta: np.ndarray) -> np.ndarray:
        """The expected response."""

    @abstractmethod
    def conjugate_at_mean(self, mean: np.ndarray) -> float:
        """The convex conjugate, at the gradient that this expected response would give."""

    @abstractmethod
    def intercept_step(self, eta: np.ndarray) -> np.ndarray | float:
        """A step toward the best intercept."""

    def gradient(self, eta: np.ndarray) -> np.ndarray:
        return (self.mean(eta) - self.y) / self.n

    def conjugate(self, eta: np.ndarray, scale: float) -> float:
        """The convex conjugate at `scale * gradient(eta)`, for a scale in [0, 1]."""
        return self.conjugate_at_mean(self.y + scale * (self.mean(eta) - self.y))

    def refit_intercept(self, eta: np.ndarray) -> np.ndarray:
        """Shifts `eta` until its gradient sums to zero, as a dual point must."""
        for _ in range(_INTERCEPT_STEPS):
            step = self.intercept_step(eta)
            eta = eta + step
            if np.max(np.abs(step)) < 1e-12:
                break
        return eta

    def null_predictor(self) -> np.ndarray:
        return self.refit_intercept(np.zeros(self.y.shape))


class Squared(Loss):
    def value(self, eta: np.ndarray) -> float:
        return np.mean((self.y - eta) ** 2) / 2

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return eta

    def conjugate_at_mean(self, mean: np.ndarray) -> float:
        return np.mean(mean**2 - self.y**2) / 2

    def intercept_step(self, eta: np.ndarray) -> float:
        return np.mean(self.y - eta)


class Logistic(Loss):
    def value(self, eta: np.ndarray) -> float:
        return np.mean(np.logaddexp(0, eta) - self.y * eta)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return expit(eta)

    def conjugate_at_mean(self, mean: np.ndarray) -> float:
        return np.mean(xlogy(mean, mean) + xlogy(1 - mean, 1 - mean))

    def intercept_step(self, eta: np.ndarray) -> float:
        mean = self.mean(eta)
        return np.clip(np.sum(self.y - mean) / np.sum(mean * (1 - mean)), -1, 1)


class Poisson(Loss):
    """Half the deviance: the bare log-likelihood has no sign, so it cannot scale a gap."""

    def value(self, eta: np.ndarray) -> float:
        return np.mean(np.exp(eta) - self.y * eta) + self._saturated(self.y)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(eta)

    def conjugate_at_mean(self, mean: np.ndarray) -> float:
        return self._saturated(mean) - self._saturated(self.y)

    def intercept_step(self, eta: np.ndarray) -> float:
        return np.log(self.y.sum() / self.mean(eta).sum())

    @staticmethod
    def _saturated(counts: np.ndarray) -> float:
        return np.mean(xlogy(counts, counts) - counts)


class Multinomial(Loss):
    def __init__(self, y: np.ndarray) -> None:
        super().__init__((y[:, None] == np.unique(y)).astype(float))

    def value(self, eta: np.ndarray) -> float:
        return (logsumexp(eta, axis=1).sum() - np.sum(self.y * eta)) / self.n

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return softmax(eta, axis=1)

    def conjugate_at_mean(self, mean: np.ndarray) -> float:
        return xlogy(mean, mean).sum() / self.n

    def intercept_step(self, eta: np.ndarray) -> np.ndarray:
        mean = self.mean(eta)
        hessian = np.diag(mean.sum(axis=0)) - mean.T @ mean
        # Adding 1 removes the null direction, a shift common to all classes.
        return np.clip(np.linalg.solve(hessian + 1, np.sum(self.y - mean, axis=0)), -1, 1)


class Cox(Loss):
    """Efron's partial likelihood, as one weighted softmax over the risk set of each event.

    The sum of those terms' conjugates is at least the loss's, so the gap remains a valid bound.
    Memory is events x rows, which suits small data only.
    """

    def __init__(self, y: np.ndarray) -> None:
        time, is_event = y[:, 0], y[:, 1] == 1
        events = np.flatnonzero(is_event)[:, None]
        self.n = len(y)
        self.y = (events == np.arange(self.n)).astype(float)
        tied = is_event & (time == time[events])
        earlier_ties = tied & (np.arange(self.n) < events)
        removed_share = earlier_ties.sum(axis=1) / tied.sum(axis=1)
        self.at_risk = (time >= time[events]) - removed_share[:, None] * tied

    def value(self, eta: np.ndarray) -> float:
        return np.sum(np.log(self.at_risk @ np.exp(eta)) - self.y @ eta) / self.n

    def mean(self, eta: np.ndarray) -> np.ndarray:
        hazard = self.at_risk * np.exp(eta)
        return hazard / hazard.sum(axis=1, keepdims=True)

    def conjugate_at_mean(self, mean: np.ndarray) -> float:
        return np.sum(xlogy(mean, mean) - xlogy(mean, self.at_risk)) / self.n

    def intercept_step(self, eta: np.ndarray) -> float:
        return 0.0

    def gradient(self, eta: np.ndarray) -> np.ndarray:
        return super().gradient(eta).sum(axis=0)

    def null_predictor(self) -> np.ndarray:
        return np.zeros(self.n)


LOSSES: dict[str, type[Loss]] = {
    "squared": Squared,
    "logistic": Logistic,
    "poisson": Poisson,
    "multinomial": Multinomial,
    "cox": Cox,
}
