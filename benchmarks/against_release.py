"""`python -m benchmarks.against_release` times the working tree and the last release, in turns.

It runs on one core, and needs git's history.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.measuring import in_a_process, in_turns, median_ratio, on_cores, save, spread
from benchmarks.released import RELEASED, ROOT, checkout_of
from drqv2.runs.recorded import defaults, migrated

_QUICK = {"preset": "quick", "device": "cpu"}
TRAINING = {
    "mrq_walker_walk": _QUICK | {"agent": "mrq", "task": "walker_walk"},
    "drqv2_cartpole_swingup": _QUICK | {"agent": "drqv2", "task": "cartpole_swingup"},
}
COMMANDS = {
    "ten_updates": "train --preset=quick --frames=4080 --eval_episodes=0 --video_size=0 "
    "--updates_per_step=1 --agent.encoder=drq",
    "one_episode": "evaluate --run_dir=pretrained:cartpole_pixels --episodes=1",
}
_STEPS_IN_A_TURN, _TURNS, _STARTS = 40, 50, 5
Sides = dict[str, dict[str, str]]  # The variables that make Python import each one's drqv2.


@contextlib.contextmanager
def both_sides() -> Iterator[Sides]:
    with checkout_of(RELEASED) as checkout, tempfile.TemporaryDirectory() as first_on_path:
        Path(first_on_path, "drqv2").symlink_to(checkout / "drqv2")
        paths = {"ours": str(ROOT), RELEASED: f"{first_on_path}:{ROOT}"}
        yield {side: {"PYTHONSAFEPATH": "1", "PYTHONPATH": path} for side, path in paths.items()}


def training(sides: Sides, given: dict[str, Any], steps: int, turns: int) -> dict[str, Any]:
    """Both sides have the release's settings, even where a preset has changed since."""
    call, short = "peers.ours:train", {"seed_frames": 400}
    old = in_a_process(call, given, 2, 0, variables=sides[RELEASED])["settings"]
    defining = {x.name for x in defaults(old).walk() if x.rule.defines_run}
    defining -= {name for name in defining if name.startswith("re3.")}  # Refused without RE3.
    same = {name: value for name, value in migrated(old).items() if name in defining}
    each = {"ours": given | same, RELEASED: given}
    # Both have then compiled once, or the compiler's memory would count.
    in_a_process(call, each["ours"] | short, 2, 0, variables=sides["ours"])
    results = in_turns({x: ((call, each[x], steps, turns), sides[x]) for x in sides})
    ours, theirs = results.values()
    assert ours["source"].startswith(str(ROOT)) != theirs["source"].startswith(str(ROOT))
    settings = theirs["settings"]
    assert ours["updates"] == theirs["updates"] and all(
        ours["settings"].get(name, value) == value for name, value in settings.items()
    ), "The two must do the same work."
    frames = steps * settings["env.action_repeat"]
    return {
        side: {"fps": spread([frames / x for x in each["seconds"]]), "peak_mb": each["peak_mb"]}
        for side, each in results.items()
    } | {"times_as_fast": median_ratio(theirs["seconds"], ours["seconds"])}


def start(sides: Sides, words: str, repeats: int) -> dict[str, Any]:
    """The whole command, with the caches that its first run has filled."""
    seconds: dict[str, list[float]] = {side: [] for side in sides}
    command = [sys.executable, "-m", "drqv2.scripts.cli", *words.split()]
    for _ in range(1 + repeats):
        for side, variables in sides.items():
            with tempfile.TemporaryDirectory() as folder:
                began, everything = time.perf_counter(), os.environ | variables
                subprocess.run(command, cwd=folder, env=everything, check=True, capture_output=True)
                seconds[side].append(time.perf_counter() - began)
    ours, theirs = (each[1:] for each in seconds.values())
    figures = {side: {"seconds": spread(each[1:])} for side, each in seconds.items()}
    return figures | {"times_as_fast": median_ratio(theirs, ours)}


if __name__ == "__main__":
    with on_cores(1), both_sides() as both:
        found = {name: training(both, x, _STEPS_IN_A_TURN, _TURNS) for name, x in TRAINING.items()}
        found |= {name: start(both, words, _STARTS) for name, words in COMMANDS.items()}
    save("against_release", found)
