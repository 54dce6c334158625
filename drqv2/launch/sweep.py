"""Trains many runs, a few at a time, each in a process of its own."""

import collections
import contextlib
import json
import logging
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from drqv2.analysis.columns import read_column
from drqv2.config.schema import Config
from drqv2.errors import PREEMPTED, Preempted, UserError
from drqv2.launch.preflight import has_finished
from drqv2.launch.resolve import recorded_config
from drqv2.reporting.progress import time_in_words
from drqv2.runs.folder import RunFolder
from drqv2.system.preemption import StopRequest
from drqv2.system.processes import describe_death, start_child

_log = logging.getLogger(__name__)
_TRAINER = "drqv2.scripts.sweep_member"
_LOG = "train.log"
_ERROR = re.compile(r"[\w.]*(Error|Exception): ")


class Member(NamedTuple):
    folder: Path
    arguments: list[str]  # Of `drqv2 train`.


Job = list[Member]  # One process trains them.


def packs_of(members: Iterable[tuple[Member, Config]], most: int) -> list[Job]:
    """Those that differ only in their seeds go together, `most` at a time."""
    alike = collections.defaultdict[str, Job](list)
    for member, config in members:
        kind = repr(config.updated({"seed": 0, "run_dir": ""}))
        alike[kind if most > 1 else str(member.folder)].append(member)
    return [job[i : i + most] for job in alike.values() for i in range(0, len(job), most)]


def train_all(jobs: Iterable[Job], parallel: int, gpus: Sequence[str]) -> dict[Path, str]:
    """Returns why each run that failed did so. A signal makes them all checkpoint and stop."""
    waiting, failures = collections.deque(jobs), {}
    running: dict[int, tuple[Job, subprocess.Popen[bytes]]] = {}  # By slot.
    tally = _Tally(sum(map(len, waiting)))
    with StopRequest() as stop, contextlib.ExitStack() as stack:
        while running or (waiting and not stop.signal_name):
            for slot in range(parallel):
                if slot not in running and waiting and not stop.signal_name:
                    job = waiting.popleft()
                    running[slot] = job, _start(job, gpus[slot % len(gpus)] if gpus else None)
                    stack.callback(running[slot][1].wait)
                    stack.callback(running[slot][1].kill)
            time.sleep(0.1)
            for slot, (job, child) in list(running.items()):
                if (status := child.poll()) is None:
                    if stop.signal_name:  # Again and again, since it is deaf while it starts.
                        child.send_signal(signal.SIGUSR1)
                    continue
                del running[slot]
                for member in job:
                    if (status == 0 or len(job) > 1) and _has_finished(member):
                        _log.info(f"Finished {member.folder.name}{_score(member)} {tally.count()}")
                    elif status == PREEMPTED and stop.signal_name:
                        waiting.append([member])
                    else:
                        failures[member.folder] = why = _why(member, status, job[0])
                        _log.warning(f"{member.folder.name} failed: {why} {tally.count(False)}")
        if waiting:
            count = sum(map(len, waiting)) + len(failures)
            raise Preempted(
                f"{stop.signal_name} stopped the sweep with {count} runs unfinished. The same "
                "command continues it."
            )
    return failures


class _Tally:
    def __init__(self, runs: int) -> None:
        self._runs, self._ended, self._trained, self._began = runs, 0, 0, time.monotonic()

    def count(self, trained: bool = True) -> str:
        """A run that failed says little about how long the others take."""
        self._ended, self._trained = self._ended + 1, self._trained + trained
        left, time_left = self._runs - self._ended, ""
        if left and self._trained:
            seconds = (time.monotonic() - self._began) * left / self._trained
            time_left = f", about {time_in_words(seconds)} left"
        return f"({self._ended} of {self._runs}{time_left})"


def _score(member: Member) -> str:
    try:
        returns = read_column(member.folder / "eval.csv", "episode_reward").values
    except UserError:  # A log that was edited is no reason to stop the other runs.
        return ""
    return f" with a return of {returns[-1]:.4g}" if len(returns) else ""


def _start(job: Job, gpu: str | None) -> subprocess.Popen[bytes]:
    """What it prints goes to the first member's log."""
    names = " and ".join(member.folder.name for member in job)
    _log.info(f"Started {names}" + (f" on GPU {gpu}" if gpu else ""))
    variables = os.environ | ({"CUDA_VISIBLE_DEVICES": gpu} if gpu else {})
    job[0].folder.mkdir(parents=True, exist_ok=True)
    arguments = [json.dumps(member.arguments) for member in job]
    with (job[0].folder / _LOG).open("ab") as log:
        return start_child(_TRAINER, arguments, variables, stdout=log, stderr=log)


def _has_finished(member: Member) -> bool:
    """A simulator may end its whole process with status 0."""
    return RunFolder(member.folder).holds_run() and has_finished(
        recorded_config(str(member.folder))
    )


def _why(member: Member, status: int, first_of_pack: Member | None = None) -> str:
    path = (first_of_pack or member).folder / _LOG
    if status <= 0:
        return f"it {describe_death(status)} See {path}"
    with path.open("rb") as log:
        log.seek(max(path.stat().st_size - 4096, 0))
        lines = log.read().decode(errors="replace").strip().splitlines()[-12:] or [""]
    if re.match(r"Error: \d+ of \d+ seeds failed", lines[-1]):
        seed = re.findall(r"\bseed=(\d+)", member.folder.name)[0]
        lines += re.findall(rf"Seed {int(seed)} failed\. (.*)", path.read_text(errors="replace"))
        return f"{lines[-1]:.300} See {path}"
    cause = next((line for line in reversed(lines) if _ERROR.match(line)), lines[-1])
    return f"{cause.removeprefix('Error: '):.300} See {path}"
