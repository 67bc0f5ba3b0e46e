"""What an interface built on the functions, such as the estimators, wants reported differently."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple


class Conventions(NamedTuple):
    numpy_results: bool = False  # spares a process that never uses JAX from starting its devices
    warnings: tuple[type[Warning], ...] = ()  # subclasses to raise in place of jaxreg's own
    grid_keywords: tuple[str, str] = ("lams", "min_ratio")  # as the caller knows them


_OWN = Conventions()
CONVENTIONS = ContextVar("conventions", default=_OWN)


@contextlib.contextmanager
def following(conventions: Conventions = _OWN) -> Iterator[None]:
    token = CONVENTIONS.set(conventions)
    try:
        yield
    finally:
        CONVENTIONS.reset(token)
