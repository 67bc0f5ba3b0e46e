"""Pickling results, penalties, losses, estimators and users' functions.

Format 1 named classes by their modules. Format 2 names only `jaxreg.restore`, and gives it the
format and a kind from the table below, so classes can move. If a kind's fields change, raise FORMAT
and convert the older states. tests/stored holds the pickles that must go on opening.
"""

import dataclasses
import inspect
import pickle
import pkgutil
from collections.abc import Callable, Generator
from typing import Any, Self, SupportsIndex

import cloudpickle
import jax

from jaxreg.devices import to_host

FORMAT = 2

_CLASSES = {
    "Fit": "fitting.results:Fit",
    "Path": "fitting.results:Path",
    "CrossValidation": "selection.results:CrossValidation",
    "StabilitySelection": "selection.stability:StabilitySelection",
    "Tuned": "tuning.results:Tuned",
    "Tuned.history": "tuning.results:History",
    "Minimum": "optimize.minimization:Minimum",
    "InformationCriteria": "analysis.criteria:InformationCriteria",
    "RidgeDiagnostics": "analysis.ridge_theory:RidgeDiagnostics",
    "ErrorDecomposition": "analysis.decomposition:ErrorDecomposition",
    "lasso": "penalties.l1:L1",
    "ridge": "penalties.l2:L2",
    "elastic_net": "penalties.mixtures:ElasticNet",
    "adaptive_lasso": "penalties.adaptive:Adaptive",
    "group_lasso": "penalties.group:GroupNorm",
    "group_lasso.groups": "penalties.partition:Partition",
    "sparse_group_lasso": "penalties.mixtures:SparseGroupLasso",
    "slope": "penalties.sorted_l1:SortedL1",
    "total_variation": "penalties.variation:TotalVariation",
    "fused_lasso": "penalties.mixtures:FusedLasso",
    "quadratic": "penalties.tikhonov:Quadratic",
    "nuclear": "penalties.spectral:Nuclear",
    "lq": "penalties.power:Lq",
    "mcp": "penalties.folded_concave:MCP",
    "scad": "penalties.folded_concave:SCAD",
    "box": "penalties.bounds:Box",
    "constrained": "penalties.ball:Constrained",
    "sum": "penalties.sum:Sum",
    "custom_penalty": "penalties.custom:Custom",
    "custom_penalty.smooth": "penalties.custom:Smooth",
    "custom_penalty.definition": "penalties.custom:_Definition",
    "losses.squared": "losses.least_squares:Squared",
    "losses.huber": "losses.robust:Huber",
    "losses.logistic": "losses.logistic:Logistic",
    "losses.multinomial": "losses.multinomial:Multinomial",
    "losses.poisson": "losses.poisson:Poisson",
    "losses.cox": "losses.survival:Cox",
    "losses.custom": "losses.user:Custom",
    "solvers.ISTA": "solvers.first_order.solver:ISTA",
    "solvers.FISTA": "solvers.first_order.solver:FISTA",
    "solvers.Iterate": "solvers.first_order.stepping:Iterate",
    "solvers.Spectral": "solvers.spectral:Spectral",
    "solvers.BlockPivoting": "solvers.lasso_path.solver:BlockPivoting",
    "solvers.WorkingSet": "solvers.working_set.solver:WorkingSet",
    "solvers.ProxNewton": "solvers.prox_newton.solver:ProxNewton",
    "solvers.SemismoothNewton": "solvers.compact.solver:SemismoothNewton",
    "Lasso": "estimators.elastic_net:Lasso",
    "ElasticNet": "estimators.elastic_net:ElasticNet",
    "Ridge": "estimators.ridge:Ridge",
    "LassoCV": "estimators.elastic_net_cv:LassoCV",
    "ElasticNetCV": "estimators.elastic_net_cv:ElasticNetCV",
    "RidgeCV": "estimators.ridge_cv:RidgeCV",
    "PenalizedRegressor": "estimators.penalized:PenalizedRegressor",
    "PenalizedClassifier": "estimators.penalized:PenalizedClassifier",
    "PenalizedRegressorCV": "estimators.penalized_cv:PenalizedRegressorCV",
    "PenalizedClassifierCV": "estimators.penalized_cv:PenalizedClassifierCV",
}
_KINDS = {f"jaxreg.{place}": kind for kind, place in _CLASSES.items()}


def restore(format: int, kind: str) -> object:
    """What `pickle` calls to open one of jaxreg's objects. Programs need not call it.

    Args:
        format: the version of the stored format. One from a later jaxreg is refused.
        kind: what was stored.

    Returns:
        An empty object, for `pickle` to fill.

    Examples:
        >>> import pickle
        >>> pickle.loads(pickle.dumps(jaxreg.elastic_net(0.1)))
        elastic_net(0.1)
    """
    if format > FORMAT or kind not in _CLASSES:
        raise pickle.UnpicklingError(
            f"this {kind} was stored in format {format} by a later jaxreg; upgrade to open it"
        )
    return object.__new__(pkgutil.resolve_name(f"jaxreg.{_CLASSES[kind]}"))


class Restorable:
    """Pickles by its kind. A user's subclass has none, and pickles as any class does."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        kind = _KINDS.get(f"{type(self).__module__}:{type(self).__qualname__}")
        if kind is None:
            return super().__reduce_ex__(protocol)
        return restore, (FORMAT, kind), self._stored()

    def __copy__(self) -> Self:
        """`copy` would otherwise keep the stand-ins that are meant for pickle."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        return copy

    def _stored(self) -> Any:
        """A dataclass's fields, without what it has cached and with NumPy's arrays for JAX's.

        JAX unpickles its own arrays in the reader's precision, by default float32.
        """
        if not dataclasses.is_dataclass(self):
            return self.__getstate__()
        return {
            field.name: to_host(getattr(self, field.name)) for field in dataclasses.fields(self)
        }


def publish(namespace: dict[str, Any]) -> None:
    """Make a package's functions pickle by their public names, as an estimator's family does."""
    for value in map(namespace.get, namespace["__all__"]):
        if inspect.isfunction(value):
            value.__module__ = namespace["__name__"]


class Stored(Restorable):
    """A result, which in format 1 may hold JAX's float64 arrays."""

    def __new__(cls, *fields: Any, **named: Any) -> Self:
        self = super().__new__(cls)
        if not (fields or named or jax.config.read("jax_enable_x64")):
            # Unpickling has begun, and the arrays are read before `__setstate__`. If reading
            # fails, dropping this object ends the mode too.
            vars(self)["_reading"] = reading = _in_64_bit_mode()
            next(reading)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(to_host(state))
        if reading := vars(self).pop("_reading", None):
            reading.close()


def _in_64_bit_mode() -> Generator[None, None, None]:
    with jax.enable_x64(True):
        yield


class _Recipe:
    """Unpickles as ``function(*arguments)``."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = (function, arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def picklable(function: Callable[..., Any] | None) -> Any:
    """A stand-in for a function that pickle may refuse: a lambda, or one of JAX's."""
    if function is None:
        return None
    name = f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', '')}"
    try:
        importable = pkgutil.resolve_name(name) is function and not name.startswith("__main__")
    except (ValueError, ImportError, AttributeError):
        importable = False
    if importable:
        return _Recipe(pkgutil.resolve_name, name)
    return _Recipe(pickle.loads, cloudpickle.dumps(function))
