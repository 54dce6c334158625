"""Processes that serve a run, and end with it however it ends."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

_PR_SET_PDEATHSIG = 1


def start_child(
    module: str, descriptors: Sequence[int], variables: Mapping[str, str], **streams: Any
) -> subprocess.Popen[bytes]:
    """Runs `module`, which must begin with `follow_parent`."""
    # Not multiprocessing's spawn, which would run the user's script again in each child.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *map(str, (os.getpid(), *descriptors))],
        env={**variables, "PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.DEVNULL,
        pass_fds=descriptors,
        start_new_session=True,  # Ctrl-C is for the run, which then ends its children.
        **streams,
    )


def follow_parent() -> list[int]:
    """In the child. Returns the descriptors that it was given."""
    parent, *descriptors = map(int, sys.argv[1:])
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)  # Slurm signals us too, but the run must checkpoint.
    if sys.platform == "linux":  # Ends even one that is stuck. Elsewhere, its closed pipe does.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        sys.exit()
    return descriptors


def describe_death(status: int) -> str:
    """The end of a sentence about a child that is gone."""
    cause = f"of signal {-status}" if status < 0 else f"with status {status}"
    hint = " Memory may be short: check the job's limit." * (status == -signal.SIGKILL)
    return f"died {cause}.{hint}"
