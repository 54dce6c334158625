"""Processes that serve a run, and end with it however it ends."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

ONE_THREAD = {"LP_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_PR_SET_PDEATHSIG = 1
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


def start_child(
    module: str, arguments: Sequence[object], variables: Mapping[str, str], **options: Any
) -> subprocess.Popen[bytes]:
    """Runs `module`, which must begin with `follow_parent`."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # For it, during its imports.
    try:
        # Not multiprocessing's spawn, which would run the user's script again in each child.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", module, *map(str, (os.getpid(), *arguments))],
            env={**variables, "PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the run, which then ends its children.
            **options,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def follow_parent() -> list[str]:
    """In the child. Returns the arguments that it was given."""
    parent, *arguments = sys.argv[1:]
    ignore_signals()
    if sys.platform == "linux":  # Ends even one that is stuck. Elsewhere, its closed pipe does.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != int(parent):
        sys.exit()
    return arguments


def ignore_signals() -> None:
    """Slurm signals a child too, but the run must checkpoint first."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def describe_death(status: int) -> str:
    """The end of a sentence about a child that is gone."""
    cause = f"of signal {-status}" if status < 0 else f"with status {status}"
    hint = " Memory may be short: check the job's limit." * (status == -signal.SIGKILL)
    return f"died {cause}.{hint}"
