"""How much memory a table will take, and how much the job may still use. Linux only."""

import contextlib
import math
from pathlib import Path

from drqv2.specs import Spec

# A fifth more than benchmarks/replay_backends.py finds on walker_walk. Plainer scenes take less.
_COMPRESSED_SHARE = 0.5
_BYTES_PER_ITEM = 1500
_PROCESSES_BYTES = 2 * 10**9  # The run's own, and an empty server's.
_CGROUP_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # Versions 2 and 1.


def bytes_per_step(spec: Spec) -> int:
    arrays = spec.observation.values()
    sizes = (math.prod(a.shape) * (_COMPRESSED_SHARE if a.is_image else 4) for a in arrays)
    return _BYTES_PER_ITEM + int(sum(sizes))


def room_for_a_table() -> int:
    return max(available_bytes() - _PROCESSES_BYTES, 0)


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
