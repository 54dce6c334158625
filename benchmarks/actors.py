"""What actors gain on a slow simulator, and what each step that they send costs the learner.

Run it as `python -m tests.support.isolated python -m benchmarks.actors`, which keeps Ray
off the network.
"""

import contextlib
import itertools
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import dm_env
import numpy as np
from dm_env import specs

import drqv2
from benchmarks.measuring import SCRATCH, in_a_process, save, spread
from drqv2.launch.assembly import bare_loop
from drqv2.training.loop import Loop

_RECORDING = SCRATCH / "actors_frames.npy"
_ROUNDS, _SECONDS = 3, 20
_IDLE = {"agent": "benchmarks.loop:Idle"}
_ROLLOUTS = {"distributed.send_every": 16, "distributed.publish_every": 32}
# A run's settings, the seconds that each step sleeps, and the numbers of actors.
_CASES: dict[str, tuple[dict[str, Any], float, tuple[int, ...]]] = {
    "learning": (_ROLLOUTS | {"preset": "quick", "updates_per_step": 0.25}, 0.1, (1, 8)),
    "receiving": (_IDLE | {"updates_per_step": 1e-6}, 0.002, (2,)),
    "receiving_single_steps": (
        _IDLE | {"updates_per_step": 1e-6, "distributed.send_every": 1},
        0.002,
        (2,),
    ),
}


class Sleeper(dm_env.Environment):  # type: ignore[misc]
    """Sleeps through each step, and shows recorded frames, so that they compress as real ones."""

    def __init__(self, seconds: float, recording: str, stride: int) -> None:
        self._seconds = seconds
        self._frames = np.load(recording, mmap_mode="r")[:, ::stride, ::stride]
        self._shown = itertools.cycle(self._frames)

    def reset(self) -> dm_env.TimeStep:
        self._steps = 0
        return dm_env.restart(next(self._shown))

    def step(self, action: Any) -> dm_env.TimeStep:
        time.sleep(self._seconds)
        self._steps += 1
        kind = dm_env.truncation if self._steps == 500 else dm_env.transition
        return kind(0.0, next(self._shown))

    def observation_spec(self) -> specs.Array:
        return specs.Array(self._frames.shape[1:], np.uint8)

    def action_spec(self) -> specs.BoundedArray:
        return specs.BoundedArray((6,), np.float32, -1, 1)


def record(path: str) -> None:
    """An episode of walker_walk at the paper's size, under random actions."""
    random = np.random.default_rng(0)
    with contextlib.closing(
        drqv2.environment_of(drqv2.make_config({"task": "walker_walk"}))
    ) as env:
        env.reset()
        frames = [env.step(random.uniform(-1, 1, 6)).observation["pixels"] for _ in range(500)]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.save(path, frames)


def measure(settings: dict[str, Any], rounds: int, seconds: float) -> dict[str, Any]:
    """After seeding, and once every actor is at work."""
    fixed = {"task": "benchmarks.actors:Sleeper", "seed_frames": 100, "eval_episodes": 0}
    config = drqv2.make_config(fixed | settings)
    with tempfile.TemporaryDirectory() as folder, bare_loop(config, Path(folder)) as loop:
        while loop.source.step < 2 * config.seed_steps or not loop.source.has_started:
            loop.tick()
        _lap(loop, seconds / 4)
        laps = [_lap(loop, seconds) for _ in range(rounds)]
    return {name: spread([lap[name] for lap in laps]) for name in laps[0]}


def _lap(loop: Loop, seconds: float) -> dict[str, float]:
    loop.source.lap(*loop.timer.lap())
    first, cpu, start = loop.source.step, _cpu_seconds(), time.monotonic()
    while time.monotonic() < start + seconds:
        loop.tick()
    wall, stages = loop.timer.lap()
    steps, lap = loop.source.step - first, loop.source.lap(wall, stages)
    costs = {name: stages[name] for name in ("receiving", "storing", "publishing")}
    costs |= {name: now - cpu[name] for name, now in _cpu_seconds().items()}
    return {
        "steps_per_second": steps / wall,
        **{name: value or 0.0 for name, value in lap.figures.items()},
        **{f"{name}_ms_per_step": 1000 * spent / steps for name, spent in costs.items()},
    }


def _cpu_seconds() -> dict[str, float]:
    """Of the learner's process with all its threads, and of its only child, Ray's driver."""
    relay = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()[-1]
    ticks = Path(f"/proc/{relay}/stat").read_text().rpartition(") ")[2].split()[11:13]
    seconds = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return {"learner_cpu": time.process_time(), "relay_cpu": seconds}


if __name__ == "__main__":
    in_a_process("actors:record", str(_RECORDING))
    figures = {}
    for case, (changes, sleep, counts) in _CASES.items():
        stride = 3 if changes.get("preset") == "quick" else 1
        arguments = {"seconds": sleep, "recording": str(_RECORDING.resolve()), "stride": stride}
        for count in counts:
            run = changes | {"env.arguments": arguments, "distributed.actors": count}
            figures[f"{case}_{count}"] = in_a_process("actors:measure", run, _ROUNDS, _SECONDS)
    save("actors", figures)
