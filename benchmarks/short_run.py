"""Prints the settings of training commands, and what each has learned in its first 20 updates.

It runs as a file under any commit, so it uses only drqv2's public names.
"""

import csv
import json
import logging
import math
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any

import drqv2

UPDATES, _SEED_STEPS = 20, 200
_SILENT = {"seed": 1, "eval_episodes": 0, "video_size": 0, "log_every": 10**9}
_MATTER_TOO = ("frames", "updates", "renderer", "eval_episodes", "distributed.actors")
_NOT_REPEATABLE = ("distributed.", "replay.backend", "control_rate")  # The short run does without.
_STAND_IN_TASK = "Pendulum-v1"  # For one that needs a Python of its own.


def settings_in(command: str) -> dict[str, Any]:
    """Of `drqv2 train --NAME=VALUE...`."""
    flags = (word.removeprefix("--").partition("=") for word in shlex.split(command)[2:])
    return {name: _value(text) for name, _, text in flags}


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _with_stand_ins(given: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Its data become a short run's, of the same sizes."""
    if given.pop("env.python", None):
        given = {name: x for name, x in given.items() if not name.startswith("env.arguments")}
        given["task"] = _STAND_IN_TASK
        given.pop("agent.hindsight", None)  # It has no goals.
    given.pop("env.success_classifier", None)
    for flag in given.keys() & {"dataset", "demos"}:
        agent = "drqv2" if "pixels" in given[flag] else "sac"
        task = given.get("task", "cartpole_swingup")
        given[flag] = str(folder / f"{agent}_{task}")
        if not Path(given[flag]).exists():
            collector = {"agent": agent, "task": task, "preset": "quick", "run_dir": given[flag]}
            # From pixels all is random, so that tuning DrQ-v2 leaves the data alone.
            length = {"frames": 1000, "seed_frames": 1000 if agent == "drqv2" else 960}
            drqv2.train(drqv2.make_config(collector | _SILENT | length))
    return given


def defining_settings(given: dict[str, Any]) -> dict[str, Any]:
    settings = (each for each in drqv2.make_config(given).walk() if each.name != "task")
    return {s.name: s.value for s in settings if s.rule.defines_run or s.name in _MATTER_TOO}


def first_metrics(given: dict[str, Any], folder: Path) -> dict[str, float]:
    """The means of the agent's own metrics. Unlike weights, they compare across processors."""
    given = {name: x for name, x in given.items() if not name.startswith(_NOT_REPEATABLE)}
    config, short = drqv2.make_config(given), _SILENT | {"run_dir": str(folder)}
    if "dataset" in given:
        short["updates"] = UPDATES
    else:
        repeat, steps = config.env.action_repeat, max(_SEED_STEPS, 8 * config.num_envs)
        seed_frames = min(config.seed_frames, steps * repeat)
        frames = seed_frames + math.ceil(UPDATES / config.updates_per_step) * repeat
        short |= {"seed_frames": seed_frames, "frames": frames}
        short |= {"first_updates": 1} if getattr(config, "first_updates", 1) > 1 else {}
    short |= {"offline_updates": UPDATES} if "offline_updates" in given else {}
    short |= {"kernels": "xla"} if hasattr(config, "kernels") else {}  # Nothing to build.
    drqv2.train(drqv2.make_config({k: x for k, x in given.items() if k != "eval_tasks"} | short))
    *_, row = csv.DictReader((folder / "metrics.csv").read_text().splitlines())
    names = list(row)
    own = names[names.index("updates") + 1 : names.index("physics_errors")]
    return {name: float(f"{float(row[name]):.5g}") for name in own if row[name]}


def main(commands: list[str], train: bool) -> None:
    logging.disable(logging.WARNING)
    found = []
    with tempfile.TemporaryDirectory() as folder:
        for number, command in enumerate(commands):
            given = _with_stand_ins(settings_in(command), Path(folder))
            metrics = first_metrics(given, Path(folder, str(number))) if train else {}
            found.append({"settings": defining_settings(given), "metrics": metrics})
    print(json.dumps(found))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
