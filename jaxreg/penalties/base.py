"""What every penalty offers: a small public face, and the protocol that solvers rely on."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Literal, Self, TypeAlias

import jax
import numpy as np

from jaxreg.backend import Array, as_floats, lane_max, namespace
from jaxreg.penalties.parameters import check_length, in_column_order, number
from jaxreg.penalties.printing import written
from jaxreg.penalties.trees import arrays_of
from jaxreg.storage import Restorable
from jaxreg.typing import PyTree, Scalar

ProximalMap: TypeAlias = Callable[[Array], Array]
Family: TypeAlias = Callable[..., "Penalty"]


def per_feature(default: float) -> Any:
    """Mark a field as holding one value per feature; `default` fills columns left unnamed."""
    return dataclasses.field(default=None, metadata={"per_feature": default})


class Penalty(Restorable):
    """A function of the coefficients, with its proximal map.

    ``penalty(coef)`` is the value and ``penalty.prox(v, step)`` the proximal map. ``a + b`` and
    ``c * a`` are penalties. Penalties are immutable pytrees whose numbers are leaves.

    Examples:
        >>> penalty = 2 * jaxreg.lasso(0.25) + jaxreg.nonnegative()
        >>> penalty
        lasso(0.5) + nonnegative()
        >>> print(penalty([3.0, 1.0]))
        2.0
    """

    # The protocol below sees coefficients of shape (..., responses, features), and leaves that
    # broadcast against them. A subclass with a `strength` field is scaled through it.

    kind: ClassVar[str] = "other"  # its row in the table of exact sums (composition.py)

    @property
    def coupling(self) -> Literal["entry", "group", "all"]:
        """Which coefficients the proximal map mixes."""
        return "all"

    @property
    def convex(self) -> bool:
        return True

    @property
    def jumps(self) -> bool:
        """Whether the prox leaves zero by a jump at any step, so that the step picks the fit."""
        return False

    @property
    def has_tight_gap(self) -> bool:
        """Whether a small residual is sure to give a small duality gap, if it gives one."""
        return True

    @property
    def screens(self) -> bool:
        """Whether features held at zero can be left out: `take` and `pressure` then both work."""
        return self.coupling != "all"

    @property
    def portable(self) -> bool:
        """Whether it runs on NumPy arrays as well as on JAX arrays."""
        return True

    @property
    def smooth(self) -> bool:
        """Whether a gradient solver should add it to the loss instead of applying its prox."""
        return False

    @property
    def of_magnitudes(self) -> bool:
        """Whether it sees only each coefficient's size, so that its prox keeps a complex phase."""
        return self.kind in ("l1", "ridge", "even", "group", "slope")

    @property
    def needs_shape(self) -> bool:
        """Whether it uses an array's rows or order, which joining leaves would lose."""
        return False

    @property
    def adds_over_leaves(self) -> bool:
        """Whether acting on several arrays one by one is the same as acting on all of them."""
        return True

    @property
    def terms(self) -> tuple["Penalty", ...]:
        return (self,)

    @property
    def pieces(self) -> tuple["Penalty", ...]:
        """The fewest penalties with an exact prox each that add up to this one."""
        return (self,)

    def value(self, coef: Array) -> Array:
        """The value in each lane."""
        raise NotImplementedError

    def proximal_map(self, step: Array) -> ProximalMap:
        """The prox as a function of the point. `step` is constant over coupled coefficients."""
        raise NotImplementedError

    def pressure(self, pull: Array, step: Array) -> Array:
        """How hard `pull`, the negative loss gradient, pushes each coefficient away from zero.

        Zero gives way above 1. For a norm, the largest value is the dual norm of `pull`.
        `step` matters only where the prox jumps.
        """
        xp = namespace(pull)
        return xp.full_like(pull, xp.inf)

    def dual_points(self, pull: Array) -> list[tuple[Array, Array]]:
        """Pairs of a scale in [0, 1] and the convex conjugate at ``scale * pull``, per lane.

        Each pair gives a duality gap. The list is empty where none is known.
        """
        return []

    def unpenalized(self) -> Array:
        """Where the value does not depend on the coefficient; broadcasts over features."""
        return np.False_

    def stiffness(self, coef: Array) -> Array:
        """The penalty's rough curvature near `coef`. It tunes steps and never changes answers."""
        return 0.0

    def tangent(self, coef: Array) -> "Penalty":
        """A convex penalty that lies above this one and touches it at `coef`, up to a constant."""
        return self

    def grid_depth(self) -> Array:
        """The power of the usual `min_ratio` that the default grid should reach."""
        return 1.0

    def smooth_curvature(self) -> Array:
        """A guess at the Hessian's diagonal for a `smooth` term. It only tunes steps."""
        return 0.0

    def ridge_rates(self) -> Array | None:
        """The array m if this is ``sum(m * coef**2) / 2``, else None. Needs concrete numbers."""
        return None

    def is_valid(self) -> Array:
        """Whether numbers that were traced at construction would have passed its checks."""
        return all_of((leaf >= 0).all() for leaf in jax.tree.leaves(self))

    def blocks(self, n_features: int) -> np.ndarray:
        """One label per feature, equal for features that the prox mixes."""
        return np.arange(n_features) if self.coupling == "entry" else np.zeros(n_features, int)

    def block_mean(self, values: Array) -> Array:
        """Replace each value by the mean over the coefficients that it is coupled with."""
        if self.coupling == "entry":
            return values
        mean = values.mean(axis=(-2, -1), keepdims=True)
        return namespace(values).broadcast_to(mean, values.shape)

    def take(self, index: np.ndarray) -> Self:
        """Restrict to the features `index`, of shape (folds, 1, 1, m), holding the rest at 0."""

        def gather(name: str, values: Array, default: float) -> Array:
            return values if values.shape[-1] == 1 else np.take_along_axis(values, index, -1)

        return self._map_per_feature(gather)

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

    def scaled(self, factor: Array) -> Self:
        return self.replace(strength=factor * self.strength)  # type: ignore[attr-defined]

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

    def __call__(self, coef: Any) -> Array:
        """The value at an array with features on its first axis, or at a pytree of arrays."""
        prepared = map(self._prepare, arrays_of(self, coef)[0])
        return sum(
            penalty.value(abs(matrix) if matrix.dtype.kind == "c" else matrix).reshape(())
            for penalty, matrix, _ in prepared
        )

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
        return rebuild([self.prox_of_array(array, step) for array in arrays])

    def prox_of_array(self, v: Any, step: Array) -> Array:
        """The prox, for one step or for steps that are `shared` and shaped like `v`."""
        penalty, matrix, restore = self._prepare(v, step)
        xp, real = namespace(matrix), _real(matrix)
        step = xp.asarray(step, dtype=real.dtype)
        if step.ndim:
            step = _as_matrix(step)[: None if self.coupling == "entry" else 1]
        shrunk = penalty.proximal_map(step)(real)
        return restore(shrunk if real is matrix else matrix * (shrunk / real))

    def shared(self, values: Array) -> Array:
        """`block_mean` for an array with features on its first axis."""
        penalty, matrix, restore = self._prepare(values)
        return restore(penalty.block_mean(matrix))

    def _prepare(self, coef: Any, *others: Array) -> tuple[Self, Array, Callable[[Array], Any]]:
        leaves = jax.tree.leaves((coef, others, self))
        xp = namespace(*leaves) if self.portable else jax.numpy
        array = xp.asarray(coef) * 1.0
        if array.dtype.kind == "c" and not self.of_magnitudes:
            raise TypeError(f"{self} is defined for real numbers only, not {array.dtype}")
        matrix = _as_matrix(array)
        penalty = as_floats(self.bind(matrix.shape[-1], None), xp, array.real.dtype)
        return penalty, matrix, lambda result: result.T.reshape(array.shape)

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

    def __mul__(self, factor: Any) -> Self:
        return self.scaled(number(factor, "a penalty's multiplier"))

    __rmul__ = __mul__
    __array_ufunc__ = None  # makes `np.float64(2) * penalty` call __rmul__

    def __repr__(self) -> str:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return written(
            type(self).__name__, **{each.name: getattr(self, each.name) for each in fields}
        )


def _as_matrix(array: Array) -> Array:
    return array.reshape(array.shape[0] if array.ndim else 1, -1).T


def _real(matrix: Array) -> Array:
    """Complex entries' sizes, kept off zero so that a prox's share of each is defined."""
    if matrix.dtype.kind != "c":
        return matrix
    xp = namespace(matrix)
    return abs(xp.where(matrix == 0, xp.finfo(matrix.dtype).tiny ** 0.45, matrix))


class Norm(Penalty):
    """A norm or seminorm: its conjugate is zero on the dual ball and infinite outside."""

    def dual_points(self, pull: Array) -> list[tuple[Array, Array]]:
        scale = scale_into_dual_ball(self.pressure(pull, 1.0))
        return [(scale, 0 * scale)]


def all_of(conditions: Iterable[Array]) -> Array:
    """Like `all`, but entry by entry, and for traced conditions too."""
    return functools.reduce(operator.and_, conditions, np.True_)


def scale_into_dual_ball(pressure: Array) -> Array:
    return 1 / namespace(pressure).maximum(lane_max(pressure), 1)


def pressure_against(size: Array, threshold: Array) -> Array:
    """Return ``size / threshold``; a zero threshold gives way to any size but zero."""
    xp = namespace(size, threshold)
    return size / xp.maximum(threshold, xp.finfo(size.dtype).tiny ** 0.5)
