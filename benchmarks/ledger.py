"""The one record of learning results: results/ledger.jsonl, with a line for each seed."""

import contextlib
import dataclasses
import fcntl
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.measuring import RESULTS
from drqv2.storage.atomic import atomic_write

LEDGER = RESULTS / "ledger.jsonl"
RETURN = "episode_reward"
Curve = dict[str, float]  # By frame, or by update.


@dataclasses.dataclass(frozen=True)
class Entry:
    experiment: str
    seed: int
    command: str
    commit: str
    machine: dict[str, Any]
    curves: dict[str, Curve]  # By column of eval.csv, or as train/COLUMN.
    figures: dict[str, Any]

    @property
    def recipe(self) -> str:
        """The command, which the experiment's seeds have in common but for this flag."""
        return re.sub(r" --seed=\d+", "", self.command)

    def final(self, column: str = RETURN) -> float:
        return list(self.curves[column].values())[-1]


def entries(*experiments: str) -> list[Entry]:
    """Of those experiments, or of all, in the order of their seeds."""
    found = (Entry(**line) for line in read_lines(LEDGER))
    return [entry for entry in found if not experiments or entry.experiment in experiments]


def add(entry: Entry) -> None:
    """It takes the place of that seed's earlier result, which stays in git's history."""
    put_line(LEDGER, dataclasses.asdict(entry), lambda line: (line["experiment"], line["seed"]))


def read_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def put_line(path: Path, new: dict[str, Any], key: Callable[[Any], Any]) -> None:
    """In place of any with the same `key`, by which the lines are sorted."""
    with rewriting(path) as lines:
        lines[:] = sorted([*(line for line in lines if key(line) != key(new)), new], key=key)


@contextlib.contextmanager
def rewriting(path: Path) -> Iterator[list[dict[str, Any]]]:
    """The file's lines, to change in place. Several processes may do so at once."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield (lines := read_lines(path))
        with atomic_write(path) as file:
            file.writelines(f"{json.dumps(x, separators=(',', ':'))}\n".encode() for x in lines)
    finally:
        os.close(folder)
