"""Usage: python -m benchmarks.ablation [CHANGE...] [--report]

Undoes each change in MR.Q's `quick` from pixels, one at a time, on seed 1 of the tuning tasks. Most
runs have a third of the preset's time. Stop it whenever you like: the same command goes on.
"""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import drqv2
from benchmarks import runs, suite
from benchmarks.command_line import parts_to_train
from benchmarks.ledger import RETURN, Entry

SEED, STEPS = 1, 60_000
AS_LONG_AS_ALL_UNDONE = 120_000  # Steps of the preset.
# A short run may end before it finds this task's reward, so only whole runs are made of it.
RARE = "cartpole_swingup_sparse"
SHORT = tuple(task for task in suite.TUNING if task != RARE)
_IN_STEPS = ("seed_frames", "eval_every", "checkpoint_every")


class Change(NamedTuple):
    """What the preset was without it."""

    title: str
    flags: tuple[str, ...] = ()
    tasks: tuple[str, ...] = SHORT
    repeat: int | None = None
    steps: int = STEPS  # A cheaper setting gets more, so that it takes as long.


_NOT_HELD = ("--agent.noise_hold=1",)
CHANGES = {
    "preset": Change("The preset", tasks=(*SHORT, RARE)),
    "contrastive": Change("No contrastive loss", ("--agent.contrastive_weight=0",)),
    "fading": Change("No fading priorities", ("--agent.priority_floor=1",)),
    "decay": Change("A weight decay of 0.0001", ("--agent.weight_decay=1e-4",)),
    "hold": Change("Noise that is not held", _NOT_HELD, (RARE,)),
    "noise": Change(
        "Neither held nor larger at first",
        (*_NOT_HELD, "--agent.noise_scale=0.3", "--agent.early_noise=0"),
        (*SHORT, RARE),
    ),
    "average": Change("No averaged policy", ("--policy_average=0",)),
    "images": Change("32x32 images", ("--env.image_size=32",), steps=88_000),
    "repeat": Change("An action repeat of 4", repeat=4),
    "updates": Change(
        "Three times the updates per step",
        # The two schedules keep their share of the run.
        ("--updates_per_step=0.75", "--agent.early_steps=20833", "--agent.fading_steps=4167"),
        steps=25_000,
    ),
}
CHANGES["all"] = Change(
    "All undone: a whole run of 0.1.0's preset",
    tuple(dict.fromkeys(flag for change in CHANGES.values() for flag in change.flags)),
    repeat=4,
    steps=52_500,
)


def run_of(name: str, task: str) -> tuple[str, int, list[str]]:
    change, preset = CHANGES[name], _preset(task)
    repeat = change.repeat or preset.env.action_repeat
    steps = {} if task == RARE else {"frames": change.steps}
    flags = [*suite.FLAGS, f"--task={task}", *change.flags]
    if repeat != preset.env.action_repeat:
        steps |= {x: getattr(preset, x) // preset.env.action_repeat for x in _IN_STEPS}
        flags.append(f"--env.action_repeat={repeat}")
    flags += [f"--{setting}={count * repeat}" for setting, count in steps.items()]
    return f"ablation_{name}_{task}", SEED, flags


def train(names: Sequence[str]) -> None:
    for name in names:
        for task in CHANGES[name].tasks:
            runs.result_of(*run_of(name, task))


def rows() -> list[list[str]]:
    """A header, and each row that has a run. The suite's seeds show what chance does."""
    found = [["Run", "Steps", *(f"`{task}`" for task in SHORT), "Mean", f"`{RARE}`"]]
    for name, change in CHANGES.items():
        done = {t: x for t in change.tasks if (x := runs.fresh_result(*run_of(name, t)))}
        found.append(_row(change.title, change.steps, {t: x.final() for t, x in done.items()}))
    for steps, tasks in ((STEPS, suite.TUNING), (AS_LONG_AS_ALL_UNDONE, SHORT)):
        for seed in suite.SEEDS:
            done = {t: x for t in tasks for x in suite.results(t) if x.seed == seed}
            scores = {task: _cut(entry, task, steps) for task, entry in done.items()}
            found.append(_row(f"The preset, seed {seed}", steps, scores))
    return [row for row in found if any(row[1:])]


def _preset(task: str) -> drqv2.Config:
    return drqv2.make_config({"preset": "quick", "agent": "mrq", "task": task})


def _cut(entry: Entry, task: str, steps: int) -> float:
    """Nothing in the preset depends on a run's length, so this is what a shorter one ends with."""
    frame = str(steps * _preset(task).env.action_repeat)
    return entry.final() if task == RARE else entry.curves[RETURN][frame]


def _row(title: str, steps: int, scores: dict[str, float]) -> list[str]:
    """A mean over some of the tasks would say nothing."""
    cells = {task: f"{scores[task]:.0f}" if task in scores else "" for task in suite.TUNING}
    short = [cells[task] for task in SHORT]
    mean = f"{statistics.fmean(scores[task] for task in SHORT):.0f}" if all(short) else ""
    return [title, f"{steps:,}" if any(short) else "", *short, mean, cells[RARE]]


if __name__ == "__main__":
    train(parts_to_train(__doc__, "change", CHANGES))
    print("\n".join(" | ".join(row) for row in rows()))
