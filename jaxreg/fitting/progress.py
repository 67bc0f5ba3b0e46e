"""A progress bar for long eager runs."""

from tqdm import tqdm

from jaxreg.fitting.precision import Mode


def progress_bar(mode: Mode, total: int, unit: str) -> tqdm:
    """Appears after two seconds, and never under a transformation or without a terminal."""
    return tqdm(total=total, unit=unit, delay=2, leave=False, disable=mode.transformed or None)
