"""How much memory the job may still use, and what its allocator keeps. Linux only."""

import contextlib
import ctypes
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # The numbers of glibc's options.
_CGROUP_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # Versions 2 and 1.


def available_bytes(root: Path = Path("/")) -> int:
    """The machine's free memory, or the limit of a Slurm job or a container if that is less."""
    facts = dict(line.split()[:2] for line in (root / "proc/meminfo").read_text().splitlines())
    limits = [int(facts["MemAvailable:"]) * 1024]
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controller, group = line.split(":", 2)
        for folder in (Path(group), *Path(group).parents) if controller in _CGROUP_FILES else ():
            path = root / f"sys/fs/cgroup/{controller}/{folder}" / _CGROUP_FILES[controller]
            with contextlib.suppress(OSError, ValueError):  # It is absent, or says "max".
                limits.append(int(path.read_text()))
    return min(limits)


def keep_freed_memory() -> None:
    """XLA allocates its scratch memory for each update, and every page would fault anew."""
    if tune := getattr(ctypes.CDLL(None), "mallopt", None):
        for megabytes in (32, 60):  # An older glibc refuses the second.
            tune(_MMAP_THRESHOLD, megabytes << 20)  # Larger blocks would leave costly holes.
        tune(_TRIM_THRESHOLD, 128 << 20)


def return_freed_memory() -> None:
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
