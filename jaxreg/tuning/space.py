"""A pytree of positive hyperparameters, as one vector of logarithms."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxreg.backend import bisect
from jaxreg.fitting.arrays import to_numbers

_MANY = 3
_PROBE = 20.0
_LOG_LIMIT = 80.0  # keeps every value within float32's range


class Space:
    """`pool` labels each entry. Entries with one label are weights that share a common value."""

    def __init__(self, init: Any, bounds: Any) -> None:
        leaves, self._structure = jax.tree.flatten(init)
        arrays = [np.asarray(to_numbers(leaf, "init"), float) for leaf in leaves]
        self._shapes = [array.shape for array in arrays]
        self._sizes = np.array([array.size for array in arrays], int)
        if not self._sizes.sum():
            raise ValueError("init must hold at least one number")
        values = self.flatten(arrays)
        if not (valid := np.isfinite(values) & (values > 0)).all():
            raise ValueError(f"init must be positive and finite, but holds {values[~valid][0]:g}")
        self._low, self._high = self._limits(init, bounds)
        if not (inside := (self._low <= values) & (values <= self._high)).all():
            raise ValueError(f"init must lie within bounds, but holds {values[~inside][0]:g}")
        self.start = np.log(values)
        self.lower = np.log(np.maximum(self._low, np.minimum(values, np.exp(-_LOG_LIMIT))))
        self.upper = np.log(np.minimum(self._high, np.maximum(values, np.exp(_LOG_LIMIT))))

        pool = np.repeat(np.arange(len(arrays)), self._sizes)
        lone = np.repeat(self._sizes < _MANY, self._sizes)
        pool[lone] = -1 if lone.sum() > _MANY else -1 - np.arange(lone.sum())
        self.pool = np.unique(pool, return_inverse=True)[1]

    def _limits(self, init: Any, bounds: Any) -> tuple[np.ndarray, np.ndarray]:
        bounds = (None, None) if bounds is None else bounds
        if not isinstance(bounds, tuple | list) or len(bounds) != 2:
            raise TypeError(f"bounds must be a pair (lower, upper), not {bounds!r}")

        def spread(side: Any, default: float) -> np.ndarray:
            def fill(limit: Any, subtree: Any) -> Any:
                limit = np.asarray(default if limit is None else limit, float)
                return jax.tree.map(lambda leaf: np.broadcast_to(limit, np.shape(leaf)), subtree)

            try:
                return self.flatten(jax.tree.map(fill, side, init, is_leaf=lambda x: x is None))
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"each of bounds must be a number, None, or shaped like init: {error}"
                ) from None

        return spread(bounds[0], 0.0), spread(bounds[1], np.inf)

    def confine(self, accepts: Callable[[Any], bool]) -> np.ndarray:
        """Tighten the bounds to what the penalty accepts; return where no limit was found.

        Hyperparameters with a limit, such as `l1_ratio` or `gamma`, set a shape, not a strength.
        """
        unlimited = np.ones(len(self.pool), bool)
        for label, sign in itertools.product(range(self.pool.max() + 1), (1, -1)):
            direction = sign * (self.pool == label)

            def refused(shift: Any, direction: np.ndarray = direction) -> bool:
                return not accepts(self.unflatten(np.exp(self.start + shift * direction)))

            if refused(_PROBE):
                room = max(bisect(refused, 0.0, _PROBE, 40) - 1e-10, 0)
                limit = self.start + room * direction
                self.upper = np.where(direction > 0, np.minimum(self.upper, limit), self.upper)
                self.lower = np.where(direction < 0, np.maximum(self.lower, limit), self.lower)
                unlimited &= direction == 0
        return unlimited

    @staticmethod
    def flatten(tree: Any) -> np.ndarray:
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])

    def unflatten(self, values: Any) -> Any:
        """Axes before the last stay in front of every leaf."""
        ends = np.cumsum(self._sizes)
        leaves = (
            values[..., end - size : end].reshape(values.shape[:-1] + shape)
            for end, size, shape in zip(ends, self._sizes, self._shapes, strict=True)
        )
        return jax.tree.unflatten(self._structure, leaves)

    def params(self, logs: np.ndarray) -> Any:
        return self.unflatten(np.clip(np.exp(logs), self._low, self._high))

    def clip(self, logs: np.ndarray) -> np.ndarray:
        return np.clip(logs, self.lower, self.upper)
