"""Peak memory of a worker and its forks, read from Linux's /proc."""

from contextlib import suppress
from pathlib import Path


class MemoryWatch:
    """Resident memory gained since this was made, so imports and the data are left out."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        with suppress(OSError):
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the high-water mark
        self._resident = _megabytes(pid, "VmRSS")
        self._inherited = _megabytes(pid, "RssAnon")
        self._peak_of_forks = 0.0

    def sample_forks(self) -> None:
        """Forks take their high-water marks with them, so they are sampled while they live."""
        with suppress(OSError):
            forks = Path(f"/proc/{self._pid}/task/{self._pid}/children").read_text().split()
            gained = sum(max(_megabytes(int(f), "RssAnon") - self._inherited, 0) for f in forks)
            self._peak_of_forks = max(self._peak_of_forks, gained)

    def peak_megabytes(self) -> float:
        return _megabytes(self._pid, "VmHWM") - self._resident + self._peak_of_forks


def _megabytes(pid: int, field: str) -> float:
    for line in Path(f"/proc/{pid}/status").read_text().splitlines():
        if line.startswith(f"{field}:"):
            return int(line.split()[1]) * 1024 / 1e6
    return 0.0  # the process has ended
