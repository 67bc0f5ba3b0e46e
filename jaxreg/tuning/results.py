"""The result of tuning."""

import jax
import numpy as np

from jaxreg.backend import Array, pytree, static
from jaxreg.fitting.results import Fit
from jaxreg.storage import Stored
from jaxreg.typing import ArrayLike, NDArray, PyTree


@pytree
class History(Stored):
    """Every point tried, in order, beginning with `init`.

    Attributes:
        params: the hyperparameters, each with a leading axis of steps.
        loss: the criterion, lower being better; infinite where a fit failed.
        by_gradient: false for the points of the search for the overall scale.
    """

    params: PyTree
    loss: NDArray
    by_gradient: NDArray

    def __repr__(self) -> str:
        return f"History({np.size(self.loss)} steps)"


@pytree
class Tuned(Stored):
    """Tuned hyperparameters, and the model that they give.

    Attributes:
        params: the chosen hyperparameters, with the structure of `init`.
        best: the fit on all rows at `params`.
        loss: the criterion there. It has been minimized, so it flatters the model.
        shrinkage: the share of the differences among many weights that was taken back.
        history: every point tried.
        outer_score, outer_se: with `outer_cv`, the held-out score of the whole procedure, and
            its standard error; otherwise None.

    Examples:
        >>> X, y = np.c_[0:8], [0, 2, 1, 4, 3, 5, 7, 6]
        >>> tuned = jaxreg.tune(X, y, jaxreg.ridge, 100.0, cv=4)
        >>> bool(tuned.loss < tuned.history.loss[0])
        True
    """

    params: PyTree
    best: Fit
    loss: NDArray
    shrinkage: NDArray
    history: History
    outer_score: NDArray | None
    outer_se: NDArray | None
    criterion: str = static()

    def predict(self, X: ArrayLike, offset: ArrayLike | None = None) -> NDArray:
        """The predictions of `best`: see `Fit.predict`."""
        return self.best.predict(X, offset)

    def __repr__(self) -> str:
        def show(leaf: Array) -> str:
            if np.size(leaf) > 8:
                return f"<{np.size(leaf)} values, {np.min(leaf):.3g} to {np.max(leaf):.3g}>"
            return np.array2string(np.asarray(leaf), formatter={"float": "{:.4g}".format})

        params = str(jax.tree.map(show, self.params)).replace("'", "")
        losses = np.asarray(self.history.loss)
        text = f"{self.criterion} {losses[0]:.5g} -> {self.loss:.5g} in {len(losses)} steps"
        if self.outer_score is not None:
            text += f", outer score {self.outer_score:.5g} +- {self.outer_se:.2g}"
        return f"Tuned({text}, params={params})\n{self.best}"
