"""The contract of a penalty: a required core, a declared structure, and optional capabilities."""

import abc
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self, TypeAlias

import jax
import numpy as np

from jaxreg.backend import Array, Extensible, lane_max, namespace
from jaxreg.penalties.envelope import Envelope, of_any_prox, of_coordinatewise
from jaxreg.penalties.parameters import check_length, in_column_order, number
from jaxreg.penalties.printing import written
from jaxreg.penalties.structure import Coordinatewise, Structure
from jaxreg.penalties.trees import arrays_of, prox_of_array, value_of_array
from jaxreg.storage import Restorable
from jaxreg.tracing.modes import lenient
from jaxreg.typing import PyTree, Scalar

ProximalMap: TypeAlias = Callable[[Array], Array]
Family: TypeAlias = Callable[..., "Penalty"]


def per_feature(default: float) -> Any:
    """Mark a field as holding one value per feature; `default` fills columns left unnamed."""
    return dataclasses.field(default=None, metadata={"per_feature": default})


class Penalty(Extensible, Restorable):
    """A function of the coefficients, with its proximal map.

    ``penalty(coef)`` is the value and ``penalty.prox(v, step)`` the proximal map. ``a + b`` and
    ``c * a`` are penalties. Penalties are immutable pytrees whose numbers are leaves.

    A subclass lists its numbers as fields, among them `strength`, which ``c * penalty`` multiplies.
    It defines `value` and `proximal_map`, and may declare a `structure`. Those see coefficients of
    shape (..., outputs, features), and numbers that broadcast against them. The leading axes are
    *lanes*, each a separate fit.

    Examples:
        >>> penalty = 2 * jaxreg.lasso(0.25) + jaxreg.nonnegative()
        >>> penalty
        lasso(0.5) + nonnegative()
        >>> print(penalty([3.0, 1.0]))
        2.0
    """

    kind: ClassVar[str] = "other"  # its row in the table of exact sums (composition.py)

    # The core.

    @abc.abstractmethod
    def value(self, coef: Array) -> Array:
        """The value in each lane, of shape (..., 1, 1)."""

    @abc.abstractmethod
    def proximal_map(self, step: Array) -> ProximalMap:
        """The prox as a function of the point. `step` is constant over coupled coefficients."""

    @property
    def structure(self) -> Structure:
        """What methods may assume. A subclass can set it as a class attribute."""
        return Structure()

    # Optional: closed forms, for the methods that can use them.

    def coordinatewise(self) -> Coordinatewise | None:
        """Its rates and bounds, if it is made of lasso, ridge and bounds alone."""
        return None

    def envelope(self, v: Array, step: Array) -> Envelope:
        """Its Moreau envelope at `v`. By default JAX differentiates the prox for the Hessian."""
        proximal, form = self.proximal_map(step), self.coordinatewise()
        if form is None:
            return of_any_prox(proximal, v, step)
        return of_coordinatewise(form, v, proximal(v), step)

    # Optional: screening.

    def kkt_ratio(self, neg_grad: Array, step: Array) -> Array:
        """The size of `neg_grad` over the threshold that holds each coefficient at zero.

        Above 1, zero violates the KKT conditions. For a norm, the largest ratio is the dual norm.
        `step` matters only where the prox jumps.
        """
        return unrestrained(neg_grad)

    def take(self, index: np.ndarray) -> Self:
        """Restrict to the features `index`, of shape (folds, 1, 1, m), holding the rest at 0."""

        def gather(name: str, values: Array, default: float) -> Array:
            return values if values.shape[-1] == 1 else np.take_along_axis(values, index, -1)

        return self._map_per_feature(gather)

    # Optional: the duality gap.

    def dual_points(self, neg_grad: Array) -> list[tuple[Array, Array]]:
        """Pairs of a scale in [0, 1] and the convex conjugate at ``scale * neg_grad``, per lane.

        Each pair gives a duality gap. The list is empty where none is known.
        """
        return []

    def unpenalized(self) -> Array:
        """Where the value does not depend on the coefficient; broadcasts over features."""
        return np.False_

    # Optional: hints, which change the speed or the default grid and never a fit.

    def curvature(self, coef: Array) -> Array:
        """A guess at the size of the Hessian's diagonal near `coef`."""
        return 0.0

    def majorizer(self, coef: Array) -> "Penalty":
        """A convex penalty that lies above this one and touches it at `coef`, up to a constant."""
        return self

    def grid_depth(self) -> Array:
        """The power of the usual `min_ratio` that the default grid should reach."""
        return 1.0

    # Optional: the blocks of a prox that couples groups.

    def blocks(self, n_features: int) -> np.ndarray:
        """One label per feature, equal for features that the prox mixes."""
        return np.arange(n_features) * (self.structure.coupling == "entry")

    def block_mean(self, values: Array) -> Array:
        """Replace each value by the mean over the coefficients that it is coupled with."""
        if self.structure.coupling == "entry":
            return values
        mean = values.mean(axis=(-2, -1), keepdims=True)
        return namespace(values).broadcast_to(mean, values.shape)

    # Optional: fitting its numbers to the data.

    def bind(self, n_features: int, names: Sequence[str] | None) -> Self:
        """Check per-feature values against the data, and put named ones in column order."""

        def check(name: str, values: Any, default: float) -> Array:
            if isinstance(values, dict):
                ordered = in_column_order(values, names, name, default)
                values = namespace(*ordered).asarray(ordered)
            if np.ndim(values):
                check_length(values.shape[-1], n_features, name)
            return values

        return self._map_per_feature(check)

    def rescale(self, scale: Array) -> Self:
        """Adapt what is stated in original units (bounds) to coefficients times `scale`."""
        return self

    def is_valid(self) -> Array:
        """Whether numbers that were traced at construction would have passed its checks."""
        numbers = self if self.structure.portable else getattr(self, "strength", None)
        return all_of((leaf >= 0).all() for leaf in jax.tree.leaves(numbers))

    # Sums and multiples.

    @property
    def terms(self) -> tuple["Penalty", ...]:
        return (self,)

    @property
    def pieces(self) -> tuple["Penalty", ...]:
        """The fewest penalties with an exact prox each that add up to this one."""
        return (self,)

    def scaled(self, factor: Array) -> Self:
        if not hasattr(self, "strength"):
            raise TypeError(f"{self} needs a field called strength, which multiplies its value")
        return self.replace(strength=factor * self.strength)

    def at_level(self, factor: Array) -> Self:
        """The same penalty with `lam` multiplied by `factor`."""
        return self.scaled(factor)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def _map_per_feature(self, change: Callable[[str, Any, float], Array]) -> Self:
        changes = {
            field.name: change(field.name, values, field.metadata["per_feature"])
            for field in dataclasses.fields(self)  # type: ignore[arg-type]
            if "per_feature" in field.metadata and (values := getattr(self, field.name)) is not None
        }
        return self.replace(**changes) if changes else self

    # The public face, for arrays with features on their first axis.

    @lenient()
    def __call__(self, coef: Any) -> Array:
        """The value at an array with features on its first axis, or at a pytree of arrays."""
        return sum(value_of_array(self, array) for array in arrays_of(self, coef)[0])

    @lenient()
    def prox(self, v: PyTree, step: Scalar = 1.0) -> PyTree:
        """The proximal map: the minimizer of ``step * penalty(b) + ||b - v||**2 / 2``.

        Args:
            v: an array with features on its first axis, or a pytree of arrays.
            step: a number, at least 0.

        Returns:
            The minimizer, shaped like `v`.

        Examples:
            >>> jaxreg.lasso(1.0).prox([3.0, 0.25], step=0.5).tolist()
            [2.5, 0.0]
        """
        step, (arrays, rebuild) = number(step, "step"), arrays_of(self, v)
        return rebuild([prox_of_array(self, array, step) for array in arrays])

    def __eq__(self, other: object) -> bool:
        """A lasso also equals "l1", by which scikit-learn's `SelectFromModel` knows one."""
        if isinstance(other, str) and other == "l1":
            return {term.kind for term in self.terms} - {"box"} == {"l1"}
        return self is other

    __hash__ = object.__hash__

    def __add__(self, other: "Penalty") -> "Penalty":
        from jaxreg.penalties.sum import Sum  # a sum is itself a penalty

        if not isinstance(other, Penalty):
            return NotImplemented
        return Sum.of(self, other)

    def __radd__(self, other: Any) -> "Penalty":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # for sum()

    @lenient()
    def __mul__(self, factor: Any) -> Self:
        return self.scaled(number(factor, "a penalty's multiplier"))

    __rmul__ = __mul__
    __array_ufunc__ = None  # makes `np.float64(2) * penalty` call __rmul__

    def __repr__(self) -> str:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return written(
            type(self).__name__, **{each.name: getattr(self, each.name) for each in fields}
        )


class Norm(Penalty):
    """A norm or seminorm: its conjugate is zero on the dual ball and infinite outside."""

    def dual_points(self, neg_grad: Array) -> list[tuple[Array, Array]]:
        scale = scale_into_dual_ball(self.kkt_ratio(neg_grad, 1.0))
        return [(scale, 0 * scale)]


def all_of(conditions: Iterable[Array]) -> Array:
    """Like `all`, but entry by entry, and for traced conditions too."""
    return functools.reduce(operator.and_, conditions, np.True_)


def unrestrained(neg_grad: Array) -> Array:
    """The KKT ratios where nothing holds a coefficient at zero."""
    return namespace(neg_grad).full_like(neg_grad, np.inf)


def scale_into_dual_ball(kkt_ratio: Array) -> Array:
    return 1 / namespace(kkt_ratio).maximum(lane_max(kkt_ratio), 1)


def over_threshold(size: Array, threshold: Array) -> Array:
    """Return ``size / threshold``; a zero threshold gives way to any size but zero."""
    xp = namespace(size, threshold)
    return size / xp.maximum(threshold, xp.finfo(size.dtype).tiny ** 0.5)
