"""Fitted models, as pytrees that predict, pickle and print."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np

from jaxreg.backend import Array, as_floats, namespace, pytree, ratio, static
from jaxreg.devices import Placement, to_host
from jaxreg.fitting.alignment import check_row_order
from jaxreg.fitting.inputs import check_new_data
from jaxreg.fitting.precision import computation
from jaxreg.fitting.squared_errors import check_resolution, squared_errors
from jaxreg.fitting.summaries import MAX_ROWS, Summarized, Summary
from jaxreg.losses import Loss
from jaxreg.solvers.solution import to_names
from jaxreg.storage import Stored
from jaxreg.tracing import is_concrete, is_traced
from jaxreg.tracing.modes import lenient
from jaxreg.typing import ArrayLike, NDArray


@pytree
class _Model(Summarized, Stored):
    coef: NDArray
    intercept: NDArray
    converged: NDArray
    gap: NDArray
    n_iter: NDArray
    loss: Loss
    feature_names: tuple[str, ...] | None = static()
    classes: tuple[Any, ...] | None = static()
    single_output: bool = static()
    # For a loss without an intercept: the mean training row's predictor, shaped like `intercept`.
    reference: NDArray | None = dataclasses.field(default=None, kw_only=True)
    response_names: tuple[str, ...] | None = static(default=None, kw_only=True)
    has_offset: bool = static(default=False, kw_only=True)
    methods: NDArray | None = dataclasses.field(default=None, kw_only=True)  # see `solver`
    own_solver: str | None = static(default=None, kw_only=True)

    @property
    def solver(self) -> tuple[str, ...]:
        """The names of the methods that ran, which are known once a `jit` has returned."""
        return () if self.methods is None else to_names(self.methods, self.own_solver)

    def linear_predictor(self, X: ArrayLike, offset: ArrayLike | None = None) -> NDArray:
        """``offset + intercept + X @ coef``.

        Args:
            X: rows with the columns that were fitted. A frame's are matched by name.
            offset: one per row, or one for all. It is required if the model was fitted with one.

        Returns:
            Shape (rows,) or (rows, k), after any leading axes of `coef`.
        """
        return self._predict(X, offset, lambda eta: eta, None)

    def predict(self, X: ArrayLike, offset: ArrayLike | None = None) -> NDArray:
        """The mean response: probabilities for a classifier, and relative risks for Cox.

        Args:
            X: rows with the columns that were fitted. A frame's are matched by name.
            offset: one per row, or one for all. It is required if the model was fitted with one.

        Returns:
            Shape (rows,) or (rows, k), after any leading axes of `coef`. Cox's risks are
            relative to the mean training row.
        """
        return self._predict(X, offset, self.loss.prediction, self.reference)

    @lenient()
    def predict_class(self, X: ArrayLike, offset: ArrayLike | None = None) -> NDArray:
        """The most probable label.

        Args:
            X: rows with the columns that were fitted. A frame's are matched by name.
            offset: one per row, or one for all. It is required if the model was fitted with one.

        Returns:
            One of `classes` for each row.
        """
        if self.classes is None:
            raise ValueError(f"predict_class needs a classifier, but the loss is {self.loss}")
        eta = self.linear_predictor(X, offset)
        index = (eta > 0) * 1 if self.single_output else eta.argmax(axis=-1)
        return (jnp if is_traced(index) else np).asarray(self.classes)[index]

    def mse(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> NDArray:
        """The mean squared error of `predict` on these rows.

        Args:
            X, offset: as in `predict`.
            y: their responses. A frame's columns are matched by name.
            sample_weight: one nonnegative weight per row.

        Returns:
            The mean over rows and responses; for a path, at each lambda.
        """
        return self._errors(X, y, sample_weight, offset)[0].mean(axis=-1)

    @lenient()
    def r2(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> NDArray:
        """The share of the variance of `y` that `predict` explains.

        Args:
            X, offset: as in `predict`.
            y: their responses. A frame's columns are matched by name.
            sample_weight: one nonnegative weight per row.

        Returns:
            The mean over responses, or NaN for a constant `y`; for a path, at each lambda.
        """
        error, variance = self._errors(X, y, sample_weight, offset)
        return (1 - ratio(error, variance, np.nan)).mean(axis=-1)

    @property
    def names(self) -> tuple[str, ...]:
        """`feature_names`, or x0, x1, ... if X had none."""
        n_features = self.coef.shape[-1 if self.single_output else -2]
        return self.feature_names or tuple(f"x{j}" for j in range(n_features))

    def _modelled(self) -> str:
        if self.classes is None or not self.single_output:
            return f"{self.loss} loss"
        return f"{self.loss} loss for {self.classes[1]!r} against {self.classes[0]!r}"

    def _errors(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> tuple[Array, Array]:
        if self.classes is not None or not self.loss.structure.has_intercept:
            raise ValueError(f"mse and r2 need a numeric response, but the loss is {self.loss}")
        check_row_order(X=X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X, offset)
        if is_traced(predicted) and predicted.dtype == np.float32:
            check_resolution(X=X, y=y)
        predicted = predicted[..., None] if self.single_output else predicted
        return squared_errors(predicted, y, sample_weight, self.response_names)

    def _predict(self, X: Any, offset: Any, link: Any, reference: Array | None) -> Array:
        if self.has_offset and offset is None:
            raise ValueError(
                "offset is required, since the model was fitted with one. Pass these rows' offset, "
                "or offset=0 to leave it out, which gives a Poisson model's rate."
            )
        with computation() as mode:
            # X may be on other devices.
            coef, intercept, reference = to_host((self.coef, self.intercept, reference))
            intercept = intercept if reference is None else intercept - reference
            coef = coef[..., None, :] if self.single_output else coef.mT
            intercept = intercept[..., None, None] if self.single_output else intercept[..., None]
            shape = coef.shape[-2], coef.shape[-1]
            matrix, offset = check_new_data(
                X, offset, self.feature_names, shape, self.response_names
            )
            dtype = mode.working_dtype(coef.dtype)
            arrays = (matrix, coef, intercept, 0.0 if offset is None else offset)
            host = is_concrete(arrays) and matrix.in_numpy
            matrix, coef, intercept, offset = as_floats(
                arrays, *((np, float) if host else (jnp, dtype))
            )
            mean = link(matrix.dot(coef) + intercept + offset)
            home = Placement.of(X if isinstance(X, jax.Array) else self.coef) if host else None
            return mode.deliver(mean[..., 0, :] if self.single_output else mean.mT, dtype, home)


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
        classes: a classifier's labels, in the order of its probabilities: sorted, or in the order
            of a categorical's levels.
        lam: its lambda, if it comes from a path or a cross-validation; otherwise None.

    Examples:
        >>> X, y = [[1.0, 1.0], [-1.0, 1.0], [1.0, -1.0], [-1.0, -1.0]], [9.0, 1.0, 7.0, 3.0]
        >>> fit = jaxreg.fit(X, y, jaxreg.lasso(1.0))
        >>> fit.coef.round(6).tolist(), fit.selected
        ([2.0, 0.0], ('x0',))
    """

    lam: NDArray | None = dataclasses.field(default=None, kw_only=True)

    @property
    def selected(self) -> tuple[str, ...]:
        """The names of the features with a nonzero coefficient."""
        names = self.names
        return tuple(names[j] for j in self._support())

    @property
    def named_coef(self) -> dict[str, Any]:
        """Each feature's coefficient, or its list of k coefficients, by name."""
        return dict(zip(self.names, np.asarray(self.coef).tolist(), strict=True))

    def to_frame(self, library: str = "pandas") -> Any:
        """A "pandas" or "polars" table with one row for the intercept and one for each feature."""
        values = np.vstack([np.reshape(self.intercept, (1, -1)), self._coef_matrix()])
        columns = dict(zip(self._output_names(), values.T, strict=True))
        return _frame({"feature": ["(intercept)", *self.names], **columns}, library)

    def _coef_matrix(self) -> np.ndarray:
        return np.asarray(self.coef).reshape(len(self.coef), -1)

    def _support(self) -> np.ndarray:
        return np.flatnonzero(self._coef_matrix().any(axis=1))

    def _output_names(self) -> list[str]:
        if self.single_output:
            return ["coef"]
        return [f"coef_{label}" for label in self.classes or range(self.coef.shape[1])]

    def _summary(self) -> Summary:
        if is_traced(self.coef) or np.ndim(self.converged):
            return Summary(f"Fit({self.loss} loss, coef of shape {np.shape(self.coef)})")
        coef, support, names = self._coef_matrix(), self._support(), self.names
        state = "converged" if self.converged else "NOT converged"
        gap = "" if math.isnan(self.gap) else f", gap {self.gap:.1e}"
        rows = [
            ["(intercept)", *np.ravel(self.intercept).tolist()]
        ] * self.loss.structure.has_intercept
        return Summary(
            f"Fit({self._modelled()}, {len(support)} of {len(coef)} features, {state}{gap})",
            self._output_names(),
            rows + [[names[j], *coef[j].tolist()] for j in support[:MAX_ROWS]],
            f"and {len(support) - MAX_ROWS} more" * (len(support) > MAX_ROWS),
        )


@pytree
class Path(_Model):
    """Fits along a grid of lambdas. Arrays have the lambdas first, and ``path[i]`` is a `Fit`.

    Examples:
        >>> X, y = [[1.0, 1.0], [-1.0, 1.0], [1.0, -1.0], [-1.0, -1.0]], [9.0, 1.0, 7.0, 3.0]
        >>> path = jaxreg.path(X, y, jaxreg.lasso, [2.0, 1.0])
        >>> path.coef.shape, path[1].coef.round(6).tolist()
        ((2, 2), [2.0, 0.0])
    """

    lams: NDArray
    # The loss at each lambda, if it varies as the default Huber delta does.
    losses: Loss | None = dataclasses.field(default=None, kw_only=True)

    def __len__(self) -> int:
        return self.lams.shape[0]

    def __getitem__(self, index: Any) -> Any:
        """A `Fit` for an integer; a shorter `Path` for a slice or an array of indices."""
        if isinstance(index, int | np.integer) and not -len(self) <= index < len(self):
            raise IndexError(f"the path has {len(self)} lambdas, so there is no fit {index}")
        xp = jnp if is_traced(index) else namespace(self.coef)
        along = ("coef", "intercept", "converged", "gap", "n_iter", "reference", "methods")
        arrays = {name: getattr(self, name) for name in (*along, "lams", "losses")}
        fields = vars(self) | jax.tree.map(lambda array: xp.asarray(array)[index], arrays)
        lams, losses = fields.pop("lams"), fields.pop("losses")
        if lams.ndim:
            return Path(**fields, lams=lams, losses=losses)
        return Fit(**fields | {"loss": losses or self.loss}, lam=lams)

    def __iter__(self) -> Iterator[Fit]:
        return (self[i] for i in range(len(self)))

    @property
    def n_selected(self) -> Array:
        """The number of features with a nonzero coefficient, at each lambda."""
        nonzero = self.coef != 0
        return (nonzero if self.single_output else nonzero.any(axis=-1)).sum(axis=-1)

    def to_frame(self, library: str = "pandas") -> Any:
        """A "pandas" or "polars" table of coefficients, with one row for each lambda.

        With k responses or classes each lambda has k rows, told apart by the column "(output)".
        """
        coef = np.asarray(self.coef).reshape(len(self), len(self.names), -1)
        k = coef.shape[-1]
        columns = {"(lam)": np.repeat(np.asarray(self.lams), k)}
        if not self.single_output:
            columns["(output)"] = np.tile(self.classes or range(k), len(self))
        columns["(intercept)"] = np.asarray(self.intercept).ravel()
        columns |= {name: coef[:, j].ravel() for j, name in enumerate(self.names)}
        return _frame(columns, library)

    def _summary(self) -> Summary:
        if is_traced(self.coef) or np.ndim(self.lams) != 1:
            return Summary(f"Path({self.loss} loss, coef of shape {np.shape(self.coef)})")
        lams, sizes, gaps = (np.asarray(a).tolist() for a in (self.lams, self.n_selected, self.gap))
        shown = np.linspace(0, len(self) - 1, min(len(self), 6)).round().astype(int)
        return Summary(
            f"Path({self._modelled()}, {len(self)} lambdas, {len(self.names)} features, "
            f"{np.sum(self.converged)} converged)",
            ("lam", "selected", "gap"),
            [(f"[{i}]", lams[i], sizes[i], f"{gaps[i]:.1e}") for i in shown],
        )


def _frame(columns: dict[str, Any], library: Any) -> Any:
    if library not in ("pandas", "polars"):
        raise ValueError(f"library must be 'pandas' or 'polars', not {library!r}")
    return nw.from_dict(columns, backend=library).to_native()
