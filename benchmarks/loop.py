"""What the loop itself costs, and what workers gain, with an agent that does nothing."""

import collections
import csv
import tempfile
from pathlib import Path
from typing import Any, ClassVar

import jax.numpy as jnp

import drqv2
from benchmarks import ours
from benchmarks.measuring import in_a_process, save, spread
from drqv2.agents.registry import AGENTS
from drqv2.config.schema import AgentConfig
from drqv2.specs import BatchSpec, Spec


class Idle:
    config_class: ClassVar[type[AgentConfig]] = AgentConfig
    observes: ClassVar[tuple[str, ...]] = ("pixels",)
    batch_spec = BatchSpec(8, 3)

    def __init__(self, config: AgentConfig, spec: Spec) -> None:
        self._action_size = spec.action_size

    @staticmethod
    def preset(preset: str, task: str) -> dict[str, Any]:
        return {"env.action_repeat": 2, "eval_episodes": 0}

    def init(self, key: Any) -> Any:
        return jnp.zeros(1)

    def policy_params(self, state: Any) -> Any:
        return state

    def initial_carry(self, count: int) -> tuple[()]:
        return ()

    def act(
        self, params: Any, carry: Any, key: Any, observations: Any, step: Any, explore: bool
    ) -> Any:
        # It reads a pixel, or JAX would leave the transfer out.
        nothing = 0.0 * observations["pixels"][:, :1, 0, 0]
        return jnp.full(self._action_size, 0.5) + nothing, carry

    def update(self, state: Any, batch: Any, key: Any, step: Any) -> Any:
        return state, {"pixel": batch.frames["pixels"][0, 0, 0, 0, 0].astype(jnp.float32)}


AGENTS["idle"] = Idle


def milliseconds_per_step(settings: dict[str, Any]) -> dict[str, float]:
    """The main thread's wall time by stage, in a real run on the fake task, after seeding."""
    with tempfile.TemporaryDirectory() as folder:
        fake = {"agent": "idle", "task": "counting", "seed_frames": 1000, "run_dir": folder}
        drqv2.train(drqv2.make_config(fake | settings))
        with Path(folder, "metrics.csv").open() as file:
            _, first, *rows = csv.DictReader(file)
    steps = int(rows[-1]["step"]) - int(first["step"])
    seconds = {n: sum(float(row[n]) for row in rows) for n in first if n.startswith("time_")}
    seconds["wall"] = float(rows[-1]["total_time"]) - float(first["total_time"])
    return {name.removeprefix("time_"): 1000 * spent / steps for name, spent in seconds.items()}


def collecting_fps(renderer: str, workers: int) -> float:
    settings = {"agent": "idle", "task": "cheetah_run", "renderer": renderer, "seed_frames": 40}
    return float(ours.whole_run(settings | {"num_envs": workers}, seconds=5)["fps"])


if __name__ == "__main__":
    costs, rates = collections.defaultdict(list), collections.defaultdict(list)
    for _ in range(3):
        for location in ("disk", "device"):
            run = {"frames": 30_000, "replay.location": location}
            cost = in_a_process("loop:milliseconds_per_step", run)
            cost["wall_less_environment"] = cost["wall"] - cost["physics"] - cost["rendering"]
            costs[location].append(cost)
        for renderer, count in (("gl", 1), ("gl", 2), ("warp", 1), ("warp", 2)):
            call = "loop:collecting_fps", renderer, count
            rates[f"{renderer}_{count}"].append(
                in_a_process(*call, variables={"LP_NUM_THREADS": "1"})
            )
    figures = {
        "milliseconds_per_step": {
            location: {stage: spread([run[stage] for run in runs]) for stage in runs[0]}
            for location, runs in costs.items()
        },
        "collecting_fps": {name: spread(values) for name, values in rates.items()},
    }
    save("loop", figures)
