"""How much memory there is: on a device, and on the host under a container's limit."""

import contextlib
from pathlib import Path
from typing import Any, NamedTuple

_MEMBERSHIP = Path("/proc/self/cgroup")
_CONTROL_GROUPS = Path("/sys/fs/cgroup")
# For versions 2 and 1 of Linux's control groups: the limit, the usage, and its reclaimable part.
_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


class Memory(NamedTuple):
    total: int
    free: int


def device_memory(device: Any, n_sharers: int) -> Memory:
    """A device that does not report its memory is taken to share the host's, as a CPU does."""
    stats = device.memory_stats() or {}
    if limit := stats.get("bytes_limit"):
        return Memory(limit, limit - stats.get("bytes_in_use", 0))
    total, free = host_memory()
    return Memory(total // n_sharers, free // n_sharers)


def host_memory() -> Memory:
    import psutil  # here, since work on a GPU never needs it

    machine = psutil.virtual_memory()
    limits = [Memory(machine.total, machine.available), *_container_limits()]
    return Memory(*map(min, zip(*limits, strict=True)))


def _container_limits() -> list[Memory]:
    """Of this process's control group and of those that enclose it, which psutil ignores."""
    limits = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controller, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for each in (group, *group.parents) if controller in _FILES else ():
            folder, (limit, usage, cache) = _CONTROL_GROUPS / controller / each, _FILES[controller]
            with contextlib.suppress(OSError, ValueError):  # not mounted, or the limit is "max"
                total, used = (int((folder / file).read_text()) for file in (limit, usage))
                limits.append(Memory(total, max(total - used + _statistic(folder, cache), 0)))
    return limits


def _statistic(folder: Path, name: str) -> int:
    file = folder / "memory.stat"
    words = file.read_text().split() if file.exists() else []
    return int(words[words.index(name) + 1]) if name in words else 0
