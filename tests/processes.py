"""Finds a run's children. Linux only."""

import contextlib
from pathlib import Path


def children_of(pid, module):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in lists for child in path.read_text().split()]
    return [c for c in children if module.encode() in Path(f"/proc/{c}/cmdline").read_bytes()]


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False
