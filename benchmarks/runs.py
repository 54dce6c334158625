"""Trains one seed of an experiment under a commit, and adds its result to the ledger.

The commit is exported first, so the working tree may change while the run trains.
"""

import json
import os
import shlex
import shutil
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks import ledger, staleness
from benchmarks.ledger import RETURN, Curve, Entry
from benchmarks.measuring import SCRATCH, in_a_process, log_rows
from benchmarks.released import checkout_of, commit_of, python_of

Command = Callable[..., str]  # Runs `drqv2` with these words under the run's commit.
Figures = Callable[[Path, Command], dict[str, Any]]  # More of them, and any "curves".
_TRAINING_POINTS = 40


def result_of(
    experiment: str,
    seed: int,
    flags: Sequence[str],
    more: Figures = lambda *_: {},
    columns: Sequence[str] = (),
    version: str = "HEAD",
    timed: bool = True,
) -> Entry:
    """The ledger's, unless that is stale. A run that was stopped goes on, under its first commit.

    `columns` are those of eval.csv to keep beside the return, if the run has them. A run is
    `timed` only if it is the one child of this process, and goes through in one piece.
    """
    if known := fresh_result(experiment, seed, flags):
        return known
    folder, command = SCRATCH / f"{experiment}_seed{seed}", _command(flags, seed)
    commit, is_new = _begin(folder, command, version)
    with checkout_of(commit) as checkout:

        def drqv2(*words: str) -> str:
            return python_of(checkout, "-m", "drqv2.scripts.cli", *words)

        began, before = time.monotonic(), sum(os.times()[2:4])
        drqv2("train", *flags, f"--seed={seed}", f"--run_dir={folder}")
        seconds = time.monotonic() - began, sum(os.times()[2:4]) - before
        times = dict(zip(("wall_seconds", "cpu_seconds"), map(round, seconds), strict=True))
        provenance = json.loads((folder / "config.json").read_text())["provenance"]
        machine = in_a_process("measuring:machine") | {"cores": len(os.sched_getaffinity(0))}
        machine |= {name: provenance[name] for name in ("kernels", "renderer")}
        machine["versions"]["drqv2"] = provenance["versions"]["drqv2"]
        figures: dict[str, Any] = (times if timed and is_new else {}) | more(folder, drqv2)
        curves = _curves(folder, columns) | figures.pop("curves", {})
        entry = Entry(experiment, seed, command, commit, machine, curves, figures)
        staleness.remember(checkout, commit, entry.recipe)
    ledger.add(entry)
    _note_of(folder).unlink()
    print(f"{experiment}, seed {seed}: {entry.final():g}", flush=True)
    return entry


def fresh_result(experiment: str, seed: int, flags: Sequence[str]) -> Entry | None:
    same = (x for x in ledger.entries(experiment) if x.command == _command(flags, seed))
    return next((entry for entry in same if not staleness.why_stale(entry)), None)


def rounded(value: str | float) -> float:
    return float(f"{float(value):.4g}")


def _command(flags: Sequence[str], seed: int) -> str:
    return shlex.join(["drqv2", "train", *flags, f"--seed={seed}"])


def _note_of(folder: Path) -> Path:
    """It says what an unrecorded run was begun with."""
    return folder.with_name(f"{folder.name}.json")


def _begin(folder: Path, command: str, version: str) -> tuple[str, bool]:
    """The run's commit, and whether it starts from nothing."""
    note = _note_of(folder)
    begun = json.loads(note.read_text()) if note.exists() else {}
    if begun.get("command") == command and (folder / "config.json").exists():
        return begun["commit"], False
    commit = commit_of(version)
    shutil.rmtree(folder, ignore_errors=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    note.write_text(json.dumps({"command": command, "commit": commit}))
    return commit, True


def _curves(folder: Path, columns: Sequence[str]) -> dict[str, Curve]:
    rows = log_rows(path) if (path := folder / "eval.csv").exists() else []
    kept = [
        name for row in rows[-1:] for name in row if name.partition("/")[0] in (RETURN, *columns)
    ]
    curves = {name: {r["frame"]: rounded(r[name]) for r in rows if r.get(name)} for name in kept}
    episodes = log_rows(folder / "train.csv")
    size = -(-len(episodes) // _TRAINING_POINTS)
    for first in range(0, len(episodes), size or 1):
        some = episodes[first : first + size]
        mean = statistics.fmean(float(row[RETURN]) for row in some)
        curves.setdefault(f"train/{RETURN}", {})[some[-1]["frame"]] = rounded(mean)
    return curves
