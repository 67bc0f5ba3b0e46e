"""Fitted models, as pytrees that predict, pickle and print."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, as_floats, is_traced, namespace, pytree, static
from jaxreg.fitting.inputs import check_new_data
from jaxreg.fitting.precision import computation
from jaxreg.losses import Loss


@pytree
class _Model:
    coef: Array
    intercept: Array
    converged: Array
    gap: Array
    n_iter: Array
    loss: Loss
    feature_names: tuple[str, ...] | None = static()
    classes: tuple[Any, ...] | None = static()
    single_output: bool = static()

    def linear_predictor(self, X: Any, offset: Any = None) -> Array:
        """``offset + intercept + X @ coef``, with any leading axes of `coef` first."""
        return self._predict(X, offset, lambda eta: eta)

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The mean response for each row of `X`: probabilities for a classifier."""
        return self._predict(X, offset, self.loss.mean)

    def predict_class(self, X: Any, offset: Any = None) -> Array:
        """The most probable label for each row of `X`."""
        if self.classes is None:
            raise ValueError(f"predict_class needs a classifier, but the loss is {self.loss}")
        eta = self.linear_predictor(X, offset)
        index = (eta > 0) * 1 if self.single_output else eta.argmax(axis=-1)
        return (jnp if is_traced(index) else np).asarray(self.classes)[index]

    def _predict(self, X: Any, offset: Any, link: Any) -> Array:
        with computation() as mode:
            coef = self.coef[..., None, :] if self.single_output else self.coef.mT
            intercept = (
                self.intercept[..., None, None] if self.single_output else self.intercept[..., None]
            )
            matrix, offset = check_new_data(X, offset, self.feature_names, coef.shape[-2:])
            dtype = mode.working_dtype(coef.dtype)
            arrays = (matrix, coef, intercept, 0.0 if offset is None else offset)
            host = not mode.transformed and namespace(matrix.values) is np
            matrix, coef, intercept, offset = as_floats(
                arrays, *((np, float) if host else (jnp, dtype))
            )
            mean = link(matrix.dot(coef) + intercept + offset)
            return mode.deliver(mean[..., 0, :] if self.single_output else mean.mT, dtype)


@pytree
class Fit(_Model):
    """One fitted model.

    Attributes:
        coef: shape (features,), or (features, k) for k responses or classes.
        intercept: a number, or shape (k,).
        converged: whether the fit reached its tolerance.
        gap: the duality gap over the intercept-only objective; NaN where no valid gap exists.
        n_iter: iterations taken; 0 for a direct solution.
        feature_names: the columns of X, if it was a data frame.
        classes: a classifier's labels, in the order of its probabilities.
    """

    def __repr__(self) -> str:
        if is_traced(self.coef) or np.ndim(self.converged):
            return f"Fit({self.loss} loss, coef of shape {np.shape(self.coef)})"
        coef = np.asarray(self.coef)
        selected = np.flatnonzero(coef.reshape(len(coef), -1).any(axis=1))
        state = "converged" if self.converged else "NOT converged"
        size = f"{len(selected)} of {len(coef)} features"
        lines = [f"Fit({self.loss} loss, {size}, {state}, gap {self.gap:.1e})"]
        rows = [("intercept", self.intercept)]
        rows += [
            (self.feature_names[j] if self.feature_names else f"x{j}", coef[j])
            for j in selected[:20]
        ]
        lines += [
            f"  {name:<16}" + "".join(f"{v:>12.5g}" for v in np.ravel(value))
            for name, value in rows
        ]
        return "\n".join(lines + [f"  and {len(selected) - 20} more"] * (len(selected) > 20))


@pytree
class Path(_Model):
    """Fits along a grid of lambdas. Arrays have the lambdas first, and ``path[i]`` is a `Fit`."""

    lams: Array

    def __len__(self) -> int:
        return self.lams.shape[0]

    def __getitem__(self, index: Any) -> Any:
        """A `Fit` for an integer; a shorter `Path` for a slice or an array of indices."""
        if isinstance(index, int | np.integer) and not -len(self) <= index < len(self):
            raise IndexError(f"the path has {len(self)} lambdas, so there is no fit {index}")
        xp = jnp if is_traced(index) else namespace(self.coef)
        arrays = (self.coef, self.intercept, self.converged, self.gap, self.n_iter, self.lams)
        *fields, lams = jax.tree.map(lambda array: xp.asarray(array)[index], arrays)
        shared = (self.loss, self.feature_names, self.classes, self.single_output)
        return Path(*fields, *shared, lams) if lams.ndim else Fit(*fields, *shared)  # type: ignore[call-arg]

    def __iter__(self) -> Iterator[Fit]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        if is_traced(self.coef) or np.ndim(self.lams) != 1:
            return f"Path({self.loss} loss, coef of shape {np.shape(self.coef)})"
        lams, converged = np.asarray(self.lams), np.asarray(self.converged)
        return (
            f"Path({self.loss} loss, {len(self)} lambdas from {lams[0]:.4g} to {lams[-1]:.4g}, "
            f"{np.shape(self.coef)[1]} features, {converged.sum()} converged)"
        )
