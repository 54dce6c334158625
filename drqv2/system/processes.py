"""Starts processes that end with the run, however it ends, and leave its signals to it."""

import ctypes
import functools
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from drqv2.system.streams import outlive_readers

ONE_THREAD = {"LP_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)
_PR_SET_PDEATHSIG = 1
_USERS_PATH = "DRQV2_USERS_PYTHONPATH"
for_children: dict[str, str] = {}  # Variables that ours get, and that the user's own do not.


def start_child(
    program: str | list[str],
    arguments: Sequence[object],
    variables: Mapping[str, str],
    **options: Any,
) -> subprocess.Popen[bytes]:
    """Runs one of our modules, or a command. Either must begin with `follow_parent`."""
    if isinstance(program, str):
        # Not multiprocessing's spawn, which would run the user's script again in each child.
        program = [sys.executable, "-P", "-m", program]
        ours, users = os.pathsep.join(sys.path), users_variables()["PYTHONPATH"]
        variables = {**variables, "PYTHONPATH": ours, _USERS_PATH: users}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # For it, during its imports.
    try:
        return subprocess.Popen(
            [*program, *map(str, (os.getpid(), *arguments))],
            env={**variables, **for_children},
            start_new_session=True,  # Ctrl-C is for the run, which then ends its children.
            stdin=options.pop("stdin", subprocess.DEVNULL),
            **options,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def users_variables() -> dict[str, str]:
    """Without the path to this interpreter's packages, which `start_child` adds."""
    return os.environ | {"PYTHONPATH": os.environ.get(_USERS_PATH, os.getenv("PYTHONPATH", ""))}


def follow_parent(killed_with_it: bool = True) -> list[str]:
    """In the child. Returns the arguments that it was given."""
    parent, *arguments = sys.argv[1:]
    ignore_signals()
    if killed_with_it and sys.platform == "linux":  # Even if stuck. Elsewhere, its pipe closes.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != int(parent):
        sys.exit()
    sys.stdout, sys.stderr = map(outlive_readers, (sys.stdout, sys.stderr))
    return arguments


def ignore_signals() -> None:
    """Slurm signals a child too, but the run must checkpoint first."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def shrug_off_signals() -> None:
    """For a process with a user's environment, whose own children would inherit SIG_IGN."""
    catch_signals(lambda *_: None)
    for number in STOP_SIGNALS:
        signal.siginterrupt(number, False)


class _Ours:
    def __init__(self, handler: Callable[..., None]) -> None:
        self._handler = handler

    def __call__(self, *arguments: Any) -> None:
        self._handler(*arguments)


def catch_signals(handler: Callable[..., None]) -> dict[int, Any]:
    """In this process, and not in those that it forks. Returns the handlers from before."""
    _reset_after_forks()
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    numbers = (each for each in STOP_SIGNALS if not (under_nohup and each == signal.SIGHUP))
    return {number: signal.signal(number, _Ours(handler)) for number in numbers}


@functools.cache
def _reset_after_forks() -> None:
    def reset() -> None:
        for number in STOP_SIGNALS:
            if isinstance(signal.getsignal(number), _Ours):
                signal.signal(number, signal.SIG_DFL)
                signal.set_wakeup_fd(-1)

    os.register_at_fork(after_in_child=reset)


def describe_death(status: int) -> str:
    """The end of a sentence about a child that is gone."""
    cause = f"of signal {-status}" if status < 0 else f"with status {status}"
    hint = " Memory may be short: check the job's limit." * (status == -signal.SIGKILL)
    return f"died {cause}.{hint}"
