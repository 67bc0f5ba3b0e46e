"""The keywords shared by every function that takes X, and their checks."""

import difflib
import functools
import inspect
import numbers
from collections.abc import Callable
from typing import Any, ParamSpec, TypedDict, TypeVar, cast

import numpy as np

from jaxreg.losses import LossLike
from jaxreg.penalties.parameters import number
from jaxreg.solvers.auto import resolve
from jaxreg.solvers.base import Solver
from jaxreg.tracing import is_traced

P = ParamSpec("P")
T = TypeVar("T")


class Options(TypedDict, total=False):
    """`jaxreg.fit` describes them."""

    loss: LossLike
    sample_weight: Any
    offset: Any
    fit_intercept: bool
    standardize: bool
    solver: str | Solver
    device: Any
    tol: float | None
    max_iter: int | None


_IN_THE_PENALTY = (
    "belongs to the penalty, as in jaxreg.elastic_net(lam, l1_ratio=0.3); for a path, pass "
    "lambda lam: jaxreg.elastic_net(lam, 0.3), or to cross_validate grid={'l1_ratio': [0.3]}"
)
_STRENGTH = "is the penalty's first argument, as in jaxreg.lasso(0.1); a path takes lams="
# What users of scikit-learn and glmnet try first.
_HINTS = {
    "l1_ratio": _IN_THE_PENALTY,
    "alpha": f"{_STRENGTH}. glmnet's alpha is the l1_ratio of jaxreg.elastic_net",
    "lam": _STRENGTH,
    "alphas": "is called lams",
    "weights": "is sample_weight for rows, or for features jaxreg.lasso(lam, weights=...)",
    "penalty_factor": "belongs to the penalty, as in jaxreg.lasso(lam, weights=...)",
    "family": "is called loss, as in loss='logistic'",
    "scoring": "is called score",
    "nfolds": "is called cv",
    "foldid": "is called cv",
    "random_state": "is called seed",
}


def options_among(arguments: dict[str, Any]) -> Options:
    """The shared keywords among a function's `locals()`."""
    return cast(
        Options, {name: arguments[name] for name in arguments.keys() & Options.__annotations__}
    )


def explains_keywords(function: Callable[P, T]) -> Callable[P, T]:
    """Say what an unknown keyword is called here, where Python would only refuse it."""
    known = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def explaining(*args: P.args, **kwargs: P.kwargs) -> T:
        if unknown := [name for name in kwargs if name not in known]:
            hints = "".join(_hint(name, known) for name in unknown)
            raise TypeError(f"{function.__name__} got the unexpected keywords {unknown}.{hints}")
        return function(*args, **kwargs)

    return explaining


def check_options(options: Options) -> None:
    check_solver_options(options.get("solver", "auto"), options.get("tol"), options.get("max_iter"))
    for flag in ("fit_intercept", "standardize"):
        if not isinstance(options.get(flag, False), bool | np.bool_):
            raise TypeError(f"{flag} must be True or False, not {options.get(flag)!r}")


def _hint(name: str, known: list[str]) -> str:
    if name in _HINTS:
        return f" {name} {_HINTS[name]}."
    return "".join(f" Is {name} {close}?" for close in difflib.get_close_matches(name, known, 1))


def check_solver_options(solver: Any, tol: Any, max_iter: Any) -> None:
    resolve(solver)
    if is_traced(tol):
        raise TypeError("tol must be a concrete number, not a traced one")
    if tol is not None:
        number(tol, "tol")
    if max_iter is not None:
        check_count(max_iter, "max_iter")


def check_count(value: Any, name: str) -> None:
    if not isinstance(value, numbers.Real) or not 1 <= float(value) < 2**31 or float(value) % 1:
        raise ValueError(f"{name} must be a positive whole number, not {value!r}")
