"""Printing a penalty as the call that makes it."""

from typing import Any

import jax
import numpy as np

from jaxreg.tracing import is_traced

_MOST_SHOWN = 6


def written(function: str, *positional: Any, **keywords: Any) -> str:
    """The text of a call, without the keywords that are None."""
    named = [f"{name}={shown(value)}" for name, value in keywords.items() if value is not None]
    return f"{function}({', '.join([*map(shown, positional), *named])})"


def unless_default(value: Any, default: Any) -> Any:
    """None, for `written` to leave out, if `value` is known to equal `default`."""
    return None if is_known(value) and np.all(value == default) else value


def is_known(value: Any) -> bool:
    """Whether it holds numbers. A pytree's leaf may be anything, such as a tracer or a shape."""
    return isinstance(value, float | np.generic | np.ndarray | jax.Array) and not is_traced(value)


def shown(value: Any) -> str:
    """A parameter as one would type it, or only its size if it is long or traced."""
    if isinstance(value, dict):
        items = ", ".join(f"{key!r}: {shown(each)}" for key, each in value.items())
        return f"{{{items}}}" if len(value) <= _MOST_SHOWN else f"<{len(value)} by name>"
    if isinstance(value, list):
        items = ", ".join(map(shown, value))
        return f"[{items}]" if len(value) <= _MOST_SHOWN else f"<{len(value)} values>"
    if is_traced(value):
        return f"<traced {value.shape}>" if value.size > 1 else "<traced>"
    if is_known(value) and type(value) is not float:
        # A fit adds leading axes of length one, for its folds and lambdas.
        array = np.squeeze(np.asarray(value))
        return shown(array.tolist()) if array.size <= _MOST_SHOWN else f"<array {array.shape}>"
    return f"{value:.6g}" if isinstance(value, float) else repr(value)
