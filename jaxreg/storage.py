"""Pickling results and users' functions, so that they open the same in any process."""

import pickle
import pkgutil
from collections.abc import Callable, Generator
from typing import Any, Self

import cloudpickle
import jax

from jaxreg.devices import to_host


class Stored:
    """A result whose arrays are pickled as NumPy's.

    JAX unpickles its own arrays in the reader's precision, which by default rounds them to float32.
    """

    def __new__(cls, *fields: Any, **named: Any) -> Self:
        self = super().__new__(cls)
        if not (fields or named or jax.config.read("jax_enable_x64")):
            # Unpickling has begun. Format 1 holds JAX arrays, and they are read before
            # `__setstate__`. If reading fails, dropping this object ends the mode too.
            vars(self)["_reading"] = reading = _in_64_bit_mode()
            next(reading)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return to_host(vars(self))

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
