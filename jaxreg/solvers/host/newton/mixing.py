"""Anderson mixing of recent points and their gradients, to make up for a borrowed Hessian.

The mix is only where the next quadratic model is centred, so every iterate still comes from a prox.
"""

import numpy as np

from jaxreg.solvers.host.linalg import shortest_mix
from jaxreg.solvers.host.products.rows import Gradient

_MEMORY = 5


class History:
    def __init__(self) -> None:
        self._points: list[Gradient] = []
        self._residuals: list[np.ndarray] = []

    def add(self, point: Gradient, residual: np.ndarray, usable: np.ndarray) -> None:
        """Lanes that are not `usable` forget their past."""
        points, residuals = self._points[1 - _MEMORY :], self._residuals[1 - _MEMORY :]
        if not usable.all():
            points = [Gradient(*map(np.where, [usable] * 4, old, point)) for old in points]
            residuals = [np.where(usable, old, residual) for old in residuals]
        self._points, self._residuals = [*points, point], [*residuals, residual]

    def mixed(self) -> Gradient | None:
        if len(self._points) < 2:
            return None
        residuals = np.stack(self._residuals, axis=2)
        mix = shortest_mix(residuals.reshape(*residuals.shape[:3], -1))[..., None, None]
        fields = (np.stack(field, axis=2) for field in zip(*self._points, strict=True))
        return Gradient(*(f[:, :, -1] + (mix * (f - f[:, :, -1:])).sum(axis=2) for f in fields))
