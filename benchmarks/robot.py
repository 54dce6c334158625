"""Usage: python -m benchmarks.robot [VARIANT...]

Teaches the simulated arm of examples/robot/, and scores its policies on 50 episodes with no
operator. A seed that the ledger has is skipped. With no VARIANT, it runs those of the figure.
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import runs
from benchmarks.ledger import RETURN
from benchmarks.measuring import SCRATCH, log_rows
from drqv2.runs.checkpoints import Checkpoints

FOLDER, SEEDS, EPISODES = SCRATCH / "robot", (2, 3, 4), 50
STEPS_A_MINUTE, SCORED_MINUTES = 600, (1, 2, 3, 5, 10, 20, 30)
PEG = "--task=examples.robot.peg:make"
PANDA = ("--task=examples.robot.panda:make", "--env.python=.venv-panda/bin/python")
_RLPD = ("--preset=quick", "--agent=rlpd", "--random_start=false", "--keep_every=600")
_HELPER = "--env.arguments.operator=helper"
_UNREWARDED, _CLASSIFIER = "--env.arguments.rewarded=false", FOLDER / "success.npz"
_CLOCKED = ("--control_rate=10", "--frames=6000")
_JUDGED = (_UNREWARDED, f"--env.success_classifier={_CLASSIFIER}")


class Variant(NamedTuple):
    title: str
    demos: str
    flags: tuple[str, ...]
    seeds: tuple[int, ...] = SEEDS


DEMOS = {  # The flags of each one's task.
    "peg": (PEG,),
    "blank": (PEG, "--env.arguments.blank=true"),
    "judged": (PEG, *_JUDGED),
    "panda": PANDA,
}
VARIANTS = {
    "corrections": Variant("RLPD, with corrections", "peg", (*_RLPD, _HELPER)),
    "alone": Variant("RLPD, with no corrections", "peg", _RLPD),
    "blank": Variant("With corrections, and blank images", "blank", (*_RLPD, _HELPER)),
    "cloning": Variant("Cloning alone", "peg", ("--preset=quick", "--agent=bc")),
    "real_clock": Variant("On the real clock", "peg", (*_RLPD, _HELPER, *_CLOCKED), (2,)),
    "learned_reward": Variant("With a learned reward", "judged", (*_RLPD, _HELPER), (2,)),
    "panda": Variant("gym-hil's Panda", "panda", (*_RLPD, _HELPER), (2,)),
}
IN_THE_FIGURE = ("corrections", "alone", "blank", "cloning")


def _drqv2(*words: str) -> str:
    command = [sys.executable, "-m", "drqv2.scripts.cli", *words]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _recorded(name: str, *flags: str, operator: str = "teacher", episodes: int = 20) -> Path:
    if not (folder := FOLDER / f"{name}_pixels").exists():
        how = f"--env.arguments.operator={operator}", f"--episodes={episodes}", "--seed=100"
        _drqv2("record", *flags, *how, f"--output={folder}")
    return folder


def _classifier_report() -> dict[str, int]:
    if not (report := _CLASSIFIER.with_suffix(".json")).exists():
        flags = PEG, _UNREWARDED, "--env.arguments.steps=30"
        good = _recorded("successes", *flags, episodes=25)
        bad = _recorded("failures", *flags, operator="clumsy", episodes=50)
        _CLASSIFIER.unlink(missing_ok=True)
        sets = f"--successes={good}", f"--failures={bad}"
        report.write_text(_drqv2("reward", *sets, f"--output={_CLASSIFIER}", "--json"))
    figures: dict[str, int] = json.loads(report.read_text())
    return figures


def _figures(folder: Path, command: runs.Command) -> dict[str, Any]:
    config = json.loads((folder / "config.json").read_text())
    unaided = ["--env.arguments.operator=none", "--control_rate=0", f"--episodes={EPISODES}"]
    if config["env"]["success_classifier"]:  # The score is of true success.
        unaided += ["--env.success_classifier=", "--env.arguments.rewarded=true"]
    policies = Checkpoints(folder / "checkpoints").headers("policy")
    due = {minutes * STEPS_A_MINUTE for minutes in SCORED_MINUTES}
    success = {}
    for frame in sorted(due & policies.keys() | {max(policies)}):
        which = f"--run_dir={folder}", f"--checkpoint={frame}"
        said = command("evaluate", *which, *unaided, "--json")
        success[str(frame)] = json.loads(said)["values"]["success"]
    figures: dict[str, Any] = {"curves": {RETURN: success}}  # A success is the one reward.
    if config["dataset"]:
        return figures
    episodes = log_rows(folder / "train.csv")
    steps = [float(row["episode_length"]) for row in episodes]
    shares = [float(row.get("corrected_share") or 0) for row in episodes]
    figures["corrected_share"] = runs.rounded(statistics.fmean(shares, steps))
    if config["env"]["success_classifier"]:
        rewarded = [float(row["success"]) for row in episodes if float(row["episode_reward"])]
        figures |= {"rewards": len(rewarded), "false_rewards": rewarded.count(0)}
        figures["classifier"] = _classifier_report()
    return figures | (_timing(folder) if config["control_rate"] else {})


def _timing(folder: Path) -> dict[str, float]:
    rows = [row for row in log_rows(folder / "metrics.csv") if row["late_steps"]]
    return {
        "late_steps": sum(int(row["late_steps"]) for row in rows),
        "updates_per_step": runs.rounded(int(rows[-1]["updates"]) / int(rows[-1]["step"])),
        "worst_act_seconds_p99": max(float(row["act_seconds_p99"]) for row in rows),
        "policy_age": runs.rounded(statistics.fmean(float(row["policy_age"]) for row in rows)),
    }


def run(name: str) -> None:
    variant = VARIANTS[name]
    data = "dataset" if name == "cloning" else "demos"
    task = DEMOS[variant.demos]
    flags = [
        *variant.flags,
        *task,
        f"--{data}={FOLDER}/{variant.demos}_pixels",
        "--eval_episodes=0",
    ]
    for seed in variant.seeds:
        if not runs.fresh_result(f"robot_{name}", seed, flags):
            if variant.demos == "judged":
                _classifier_report()
            _recorded(variant.demos, *task)
        entry = runs.result_of(f"robot_{name}", seed, flags, _figures)
        print(f"{name}, seed {seed}: {json.dumps(entry.figures)}")


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - VARIANTS.keys():
        sys.exit(f"There is no variant {min(unknown)!r}. Choose from {', '.join(VARIANTS)}.")
    for name in sys.argv[1:] or IN_THE_FIGURE:
        run(name)
