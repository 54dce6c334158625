"""Usage: python -m benchmarks.ablation [CHANGE...] [--report]

Undoes each change in MR.Q's `quick` from pixels, one at a time, on seed 1 of the six tuning tasks.
A run has a third of the preset's steps. Stop it whenever you like: the same command goes on.
"""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import drqv2
from benchmarks import runs, suite
from benchmarks.command_line import parts_to_train
from benchmarks.ledger import RETURN, Entry

SEED, STEPS = 1, 60_000
_IN_STEPS = ("seed_frames", "eval_every", "checkpoint_every")


class Change(NamedTuple):
    """What the preset was without it."""

    title: str
    flags: tuple[str, ...] = ()
    repeat: int | None = None
    share_of_steps: float = 1


CHANGES = {
    "preset": Change("The preset"),
    "contrastive": Change("No contrastive loss", ("--agent.contrastive_weight=0",)),
    "fading": Change("No fading priorities", ("--agent.priority_floor=1",)),
    "decay": Change("A weight decay of 0.0001", ("--agent.weight_decay=1e-4",)),
    "noise": Change(
        "A steady noise of 0.3, not held",
        ("--agent.noise_scale=0.3", "--agent.early_noise=0", "--agent.noise_hold=1"),
    ),
    "average": Change("No averaged policy", ("--policy_average=0",)),
    "images": Change("32x32 images", ("--env.image_size=32",)),
    "repeat": Change("An action repeat of 4", repeat=4),
    "updates": Change(
        "As many updates in a third of the steps",
        ("--updates_per_step=0.75", "--agent.early_steps=16667"),
        share_of_steps=1 / 3,
    ),
}


def run_of(name: str, task: str) -> tuple[str, int, list[str]]:
    change, preset = CHANGES[name], _preset(task)
    repeat = change.repeat or preset.env.action_repeat
    steps = {"frames": round(STEPS * change.share_of_steps)}
    flags = [*suite.FLAGS, f"--task={task}", *change.flags]
    if repeat != preset.env.action_repeat:
        steps |= {x: getattr(preset, x) // preset.env.action_repeat for x in _IN_STEPS}
        flags.append(f"--env.action_repeat={repeat}")
    flags += [f"--{setting}={count * repeat}" for setting, count in steps.items()]
    return f"ablation_{name}_{task}", SEED, flags


def train(names: Sequence[str]) -> None:
    for name in names:
        for task in suite.TUNING:
            runs.result_of(*run_of(name, task))


def rows() -> list[list[str]]:
    """A header, and each row that has all six tasks. The suite's seeds show what chance does."""
    found = [["Run", *suite.TUNING, "Mean", "CPU minutes"]]
    for name, change in CHANGES.items():
        entries = [x for task in suite.TUNING if (x := runs.fresh_result(*run_of(name, task)))]
        seconds = [x.figures["cpu_seconds"] for x in entries if "cpu_seconds" in x.figures]
        minutes = f"{statistics.fmean(seconds) / 60:.1f}" if seconds else ""
        found.append([change.title, *_with_mean([x.final() for x in entries]), minutes])
    for seed in suite.SEEDS:
        scores = [_early(x, t) for t in suite.TUNING for x in suite.results(t) if x.seed == seed]
        found.append([f"The preset, seed {seed}", *_with_mean(scores), ""])
    return [row for row in found if len(row) == len(found[0])]


def _preset(task: str) -> drqv2.Config:
    return drqv2.make_config({"preset": "quick", "agent": "mrq", "task": task})


def _early(entry: Entry, task: str) -> float:
    """Nothing in the preset depends on a run's length, so this is what a shorter one ends with."""
    return entry.curves[RETURN][str(STEPS * _preset(task).env.action_repeat)]


def _with_mean(scores: Sequence[float]) -> list[str]:
    return [f"{score:.0f}" for score in (*scores, statistics.fmean(scores or [0]))]


if __name__ == "__main__":
    train(parts_to_train(__doc__, "change", CHANGES))
    print("\n".join(" | ".join(row) for row in rows()))
