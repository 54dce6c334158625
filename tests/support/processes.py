"""Finds a run's children, and a port for it. Linux only."""

import contextlib
import socket
import time
from pathlib import Path


def _children(pid):
    found = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # The thread has ended.
            found += map(int, path.read_text().split())
    return found


def children_of(pid, module):
    return [c for c in _children(pid) if module.encode() in Path(f"/proc/{c}/cmdline").read_bytes()]


def descendants_of(pid):
    return [each for child in _children(pid) for each in (child, *descendants_of(child))]


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def wait_until_gone(pids):
    deadline = time.monotonic() + 30
    while left := [pid for pid in pids if is_running(pid)]:
        assert time.monotonic() < deadline, [Path(f"/proc/{p}/comm").read_text() for p in left]
        time.sleep(0.05)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
