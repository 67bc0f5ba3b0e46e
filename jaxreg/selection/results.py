"""The result of cross-validation."""

from typing import Any

import jax
import numpy as np

from jaxreg.backend import pytree, static
from jaxreg.fitting.results import Fit, Path
from jaxreg.fitting.summaries import Summarized, Summary
from jaxreg.storage import Stored
from jaxreg.tracing import is_traced
from jaxreg.typing import ArrayLike, NDArray


@pytree
class CrossValidation(Summarized, Stored):
    """Held-out scores over a grid, and the models that they choose.

    With `per_output`, the scores, `best_params`, both lambdas and `at_edge` have a last axis of
    responses. `best` and `best_1se` then fit each response at its own choice, and `path` is None.

    Attributes:
        lams, mean, se, gap: shape (*grid, lambdas). `gap` is the worst over folds.
        n_iter: the same shape; iterations summed over all fits of each lambda.
        scores: shape (folds, *grid, lambdas).
        grid: the values tried for each of the family's keywords, in the order of the axes.
        best_params: those keywords at the best mean score.
        lam_min: the lambda with the best mean score, among those whose fits all converged.
        lam_1se: at `best_params`, the largest lambda within one standard error of the best.
        best, best_1se: fits on all rows at those two lambdas.
        path: fits on all rows at `best_params`, for every lambda.
        converged: whether every fit converged.
        at_edge: whether a lambda beyond the grid might have scored better.
        score_name: which score was used.

    Examples:
        >>> X, y = np.c_[0:8], [0, 2, 1, 4, 3, 5, 7, 6]
        >>> cv = jaxreg.cross_validate(X, y, jaxreg.lasso, [9.0, 1.0, 0.0], cv=4)
        >>> cv.mean.shape, cv.scores.shape
        ((3,), (4, 3))
    """

    lams: NDArray
    mean: NDArray
    se: NDArray
    scores: NDArray
    gap: NDArray
    n_iter: NDArray
    best_params: dict[str, Any]
    lam_min: NDArray
    lam_1se: NDArray
    best: Fit
    best_1se: Fit
    path: Path | Any
    converged: NDArray
    at_edge: NDArray
    grid_values: tuple[Any, ...]
    grid_names: tuple[str, ...] = static()
    score_name: str = static()
    greater_is_better: bool = static()

    @property
    def grid(self) -> dict[str, Any]:
        return dict(zip(self.grid_names, self.grid_values, strict=True))

    @property
    def solver(self) -> tuple[str, ...]:
        """The names of the methods that fitted `path`, or else `best`."""
        return (self.best if self.path is None else self.path).solver

    def predict(self, X: ArrayLike, offset: ArrayLike | None = None) -> NDArray:
        """The predictions of `best`: see `Fit.predict`."""
        return self.best.predict(X, offset)

    def best_point(self) -> tuple[int, ...]:
        """The position of `best_params` on the grid."""
        if self.path is None:
            raise ValueError("each response has its own best point: see lam_min and best_params")

        def position(name: str, values: Any) -> int:
            chosen = jax.tree.leaves(self.best_params[name])
            same = (all(map(np.array_equal, jax.tree.leaves(each), chosen)) for each in values)
            return int(np.argmax(list(same)))

        return tuple(position(name, values) for name, values in self.grid.items())

    def _summary(self) -> Summary:
        if self.path is None and not is_traced(self.mean) and np.ndim(self.lam_min) == 1:
            low, middle, high = np.percentile(self.lam_min, [0, 50, 100])
            return Summary(
                f"CrossValidation({len(self.scores)} folds, {len(self.lam_min)} responses, lam_min "
                f"from {low:.4g} to {high:.4g}, median {middle:.4g}"
                f"{', NOT converged' * (not self.converged)})"
            )
        if is_traced(self.mean) or np.ndim(self.lam_min):
            shape = np.shape(self.scores)
            return Summary(f"CrossValidation({self.score_name}, scores of shape {shape})")
        best = np.asarray(self.mean)[self.best_point()][np.argmax(self.path.lams == self.lam_min)]
        chosen = "".join(f", {name}={value}" for name, value in self.best_params.items())
        doubts = ", NOT converged" * (not self.converged) + ", at the edge" * bool(self.at_edge)
        model = self.best._summary()
        return model._replace(
            title=f"CrossValidation({len(self.scores)} folds, best {self.score_name} {best:.5g} at "
            f"lam_min={self.lam_min:.4g}{chosen}{doubts}; lam_1se={self.lam_1se:.4g})\n"
            f"best: {model.title}"
        )
