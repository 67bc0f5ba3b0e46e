"""A progress bar for long eager runs."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(
    total: int | None, unit: str, shown: bool | None = None
) -> Iterator[Callable[..., None]]:
    """Yield ``advance(count, **notes)``. By default a bar appears in a terminal, after 2 s."""
    in_terminal = getattr(sys.stderr, "isatty", lambda: False)
    if sys.stderr is None or not (in_terminal() if shown is None else shown):
        yield lambda count, **notes: None
        return
    from tqdm import tqdm  # here, since most calls show no bar

    class Bar(tqdm):
        """tqdm's own lock would fix multiprocessing's start method, and its monitor is a thread."""

        monitor_interval = 0
        _lock = threading.RLock()

    with Bar(total=total, unit=unit, delay=0 if shown else 2, leave=False) as bar:

        def advance(count: int, **notes: float) -> None:
            bar.set_postfix(notes, refresh=False)
            bar.update(count)

        yield advance
