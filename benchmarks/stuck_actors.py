"""Counts the actors that end stuck, with and without each cure.

`python -m benchmarks.stuck_actors [CURE...]`. A seed that has a result is skipped.
"""

import sys
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import runs
from benchmarks.learning import FEW_STEPS
from benchmarks.measuring import log_rows
from drqv2.reporting.vital_signs import is_stuck

SEEDS = range(1, 13)
FLAGS = [
    "--preset=quick",
    "--task=cartpole_swingup",
    *FEW_STEPS,
    "--frames=16000",
    "--eval_episodes=2",
    "--video_size=0",
]
_UNGUARDED = ["--agent.saturation_penalty=0", "--agent.head_layer_norm=false"]


class Cure(NamedTuple):
    title: str
    flags: list[str]


CURES = {
    "none": Cure("None", _UNGUARDED),
    "unit_features": Cure(
        "Unit features in the actor", [*_UNGUARDED, "--agent=benchmarks.unit_features:UnitFeatures"]
    ),
    "penalty": Cure(
        "A penalty of 0.00001, and LayerNorm",
        ["--agent.saturation_penalty=1e-5", "--agent.head_layer_norm=true"],
    ),
    "quick": Cure("A penalty of 0.01, and LayerNorm, as in `quick`", []),
}


def last_reading(folder: Path, _: runs.Command) -> dict[str, Any]:
    row = [row for row in log_rows(folder / "metrics.csv") if row["saturation"]][-1]
    reading = {name: runs.rounded(row[name]) for name in ("saturation", "action_spread")}
    return reading | {"stuck": is_stuck(**reading)}


if __name__ == "__main__":
    for cure in sys.argv[1:] or CURES:
        flags = [*FLAGS, *CURES[cure].flags]
        found = [runs.result_of(f"stuck_{cure}", seed, flags, last_reading) for seed in SEEDS]
        print(f"{cure}: {sum(x.figures['stuck'] for x in found)} of {len(found)} end stuck.")
