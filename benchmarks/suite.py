"""Usage: python -m benchmarks.suite [TASK...] [--report]

Trains MR.Q's `quick` from pixels on 18 tasks, and scores each last policy on 30 episodes. It takes
many hours on one core. Stop it whenever you like: the same command goes on from there.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import runs
from benchmarks.ledger import RETURN, Entry
from benchmarks.measuring import log_rows
from drqv2.analysis.bootstrap import mean_and_iqm
from drqv2.analysis.tables import with_interval

TUNING = ["cartpole_swingup", "cartpole_swingup_sparse", "cheetah_run"]
TUNING += ["cup_catch", "reacher_easy", "walker_walk"]
HELD_OUT = ["acrobot_swingup", "cartpole_balance", "cartpole_balance_sparse", "finger_spin"]
HELD_OUT += ["finger_turn_easy", "finger_turn_hard", "hopper_hop", "hopper_stand"]
HELD_OUT += ["pendulum_swingup", "reacher_hard", "walker_run", "walker_stand"]
TASKS = sorted(TUNING + HELD_OUT)
SEEDS, EPISODES = (2, 3), 30
FLAGS = ("--preset=quick", "--agent=mrq")


def _run_of(task: str, seed: int) -> tuple[str, int, list[str]]:
    return f"suite_{task}", seed, [*FLAGS, f"--task={task}"]


def _figures(folder: Path, command: runs.Command) -> dict[str, Any]:
    """The times, in seconds, place the ledger's curve on a clock."""
    report = command("evaluate", f"--run_dir={folder}", f"--episodes={EPISODES}", "--json")
    return {
        "score": runs.rounded(json.loads(report)["mean_return"]),
        "evaluated_at": [round(float(row["total_time"])) for row in log_rows(folder / "eval.csv")],
    }


def train(tasks: Sequence[str]) -> None:
    """One seed of every task comes before the next seed of any."""
    for seed in SEEDS:
        for task in tasks:
            runs.result_of(*_run_of(task, seed), _figures)


def results(task: str) -> list[Entry]:
    """Without any that is stale."""
    return [entry for seed in SEEDS if (entry := runs.fresh_result(*_run_of(task, seed)))]


def report() -> str:
    lines, scores = [], dict[str, list[float]]()
    for task in TASKS:
        for entry in results(task):
            scores.setdefault(task, []).append(score := entry.figures["score"])
            frames, seconds = max(map(int, entry.curves[RETURN])), entry.figures.get("cpu_seconds")
            time = f"{seconds / 60:.1f} CPU minutes" if seconds else "not timed"
            lines.append(f"{task}, seed {entry.seed}: {score:.0f} at {frames:,} frames, {time}.")
    for name, tasks in {"All": TASKS, "The held-out": HELD_OUT}.items():
        # The tasks differ too much for a mean over some of them to say anything.
        if missing := sum(len(SEEDS) - len(scores.get(task, ())) for task in tasks):
            lines.append(f"{name} {len(tasks)} tasks: {missing} runs are missing.")
        else:
            mean, iqm = (with_interval(x, 0) for x in mean_and_iqm([scores[t] for t in tasks]))
            lines.append(f"{name} {len(tasks)} tasks: mean {mean}, IQM {iqm}.")
    return "\n".join([*lines, "With so few seeds, the 95% bootstrap intervals are too narrow."])


def main() -> None:
    parser = argparse.ArgumentParser(usage=(__doc__ or "").removeprefix("Usage: "))
    parser.add_argument("tasks", nargs="*", help="default: all 18")
    parser.add_argument("--report", action="store_true", help="print the scores, and train nothing")
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(TASKS):
        parser.error(f"{min(unknown)!r} is not in the suite. Choose from {', '.join(TASKS)}.")
    if not options.report:
        train(options.tasks or TASKS)
    print(report())


if __name__ == "__main__":
    main()
