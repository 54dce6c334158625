"""Usage: python -m benchmarks.suite [TASK...] [--report]

Trains MR.Q's `quick` from pixels on 18 tasks, and scores each last policy on 30 episodes. It takes
hours on one core. Stop it whenever you like: the same command goes on from there. Seed 2's
policies become the package's pretrained:TASK.
"""

import json
import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import runs
from benchmarks.by_time import published_by_time
from benchmarks.command_line import parts_to_train
from benchmarks.ledger import RETURN, Entry
from benchmarks.measuring import log_rows
from benchmarks.released import ROOT
from drqv2.analysis.bootstrap import mean_and_iqm
from drqv2.analysis.tables import with_interval
from drqv2.runs.array_types import to_bytes
from drqv2.runs.checkpoints import Checkpoints
from drqv2.storage.archive import write_archive

TUNING = ["cartpole_swingup", "cartpole_swingup_sparse", "cheetah_run"]
TUNING += ["cup_catch", "reacher_easy", "walker_walk"]
HELD_OUT = ["acrobot_swingup", "cartpole_balance", "cartpole_balance_sparse", "finger_spin"]
HELD_OUT += ["finger_turn_easy", "finger_turn_hard", "hopper_hop", "hopper_stand"]
HELD_OUT += ["pendulum_swingup", "reacher_hard", "walker_run", "walker_stand"]
TASKS = sorted(TUNING + HELD_OUT)
SEEDS, EPISODES = (2, 3), 30
PRETRAINED = ROOT / "drqv2/pretrained"
FLAGS = ("--preset=quick", "--agent=mrq")


def _run_of(task: str, seed: int) -> tuple[str, int, list[str]]:
    return f"suite_{task}", seed, [*FLAGS, f"--task={task}"]


def _figures(folder: Path, command: runs.Command) -> dict[str, Any]:
    """The times, in seconds, place the ledger's curve on a clock."""

    def score(policy: Path) -> float:
        report = command("evaluate", f"--run_dir={policy}", f"--episodes={EPISODES}", "--json")
        return runs.rounded(json.loads(report)["mean_return"])

    times = [round(float(row["total_time"])) for row in log_rows(folder / "eval.csv")]
    figures: dict[str, Any] = {"score": score(folder), "evaluated_at": times}
    if (config := json.loads((folder / "config.json").read_text()))["seed"] == SEEDS[0]:
        figures["shipped_score"] = score(ship(folder, PRETRAINED / config["task"]))
    return figures


def ship(run: Path, destination: Path) -> Path:
    """Its last policy, with a byte for each weight."""
    saved = Checkpoints(run / "checkpoints").load_policy("latest")
    shutil.rmtree(destination, ignore_errors=True)
    (destination / "checkpoints").mkdir(parents=True)
    config = json.loads((run / "config.json").read_text()) | {"run_dir": ""}
    config["provenance"]["sources"] = {}  # Or each later change to the agents would be reported.
    (destination / "config.json").write_text(json.dumps(config, indent=1) + "\n")
    arrays, types = to_bytes(saved.arrays)
    header = {**saved.header, "types": types}
    write_archive(destination / "checkpoints" / saved.path.name, header, arrays)
    return destination


def train(tasks: Sequence[str]) -> None:
    """One seed of every task comes before the next seed of any."""
    for seed in SEEDS:
        for task in tasks:
            runs.result_of(*_run_of(task, seed), _figures)


def results(task: str) -> list[Entry]:
    """Without any that is stale."""
    return [entry for seed in SEEDS if (entry := runs.fresh_result(*_run_of(task, seed)))]


def means() -> list[list[str]]:
    """A header and two rows. A seed counts once it has all of a row's tasks."""
    scores = {(task, x.seed): x.figures["score"] for task in TASKS for x in results(task)}
    theirs = ["DrQ-v2 after an hour", "DrQ-v2 at 1M frames", "Minutes for DrQ-v2 to match"]
    rows = [["Tasks", "Our runs", "Our mean", "Our IQM", *theirs]]
    for name, tasks in {"All": TASKS, "The held-out": HELD_OUT}.items():
        if not (seeds := [x for x in SEEDS if all((task, x) in scores for task in tasks)]):
            continue
        mean, iqm = mean_and_iqm([[scores[task, seed] for seed in seeds] for task in tasks])
        curve = published_by_time(tasks)
        as_good = curve.minutes[curve.returns >= mean[0]]
        rows.append(
            [
                f"{name} {len(tasks)}",
                f"{len(seeds)} of each task",
                *(with_interval(each, 0) for each in (mean, iqm)),
                *(f"{curve.before(minutes):.0f}" for minutes in (60, math.inf)),
                f"{as_good[0]:.0f}" if len(as_good) else "Not within 1M frames",
            ]
        )
    return rows


def report() -> str:
    lines = []
    for task in TASKS:
        for entry in results(task):
            score, seconds = entry.figures["score"], entry.figures.get("cpu_seconds")
            frames = max(map(int, entry.curves[RETURN]))
            time = f"{seconds / 60:.1f} CPU minutes" if seconds else "not timed"
            lines.append(f"{task}, seed {entry.seed}: {score:.0f} at {frames:,} frames, {time}.")
    lines.append(f"{len(lines)} of the {len(SEEDS) * len(TASKS)} runs are done.")
    if len(rows := means()) > 1:
        lines += [" | ".join(row) for row in rows]
        lines.append("One seed gives no 95% bootstrap interval, and two give too narrow a one.")
    return "\n".join(lines)


if __name__ == "__main__":
    train(parts_to_train(__doc__, "task", TASKS))
    print(report())
