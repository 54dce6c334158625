"""Counts the places that an agent visits in four rooms with no reward, with RE3 and without.

`python -m benchmarks.exploration [VARIANT...]`. A variant that has a result is skipped.
"""

import sys
import tempfile
from typing import Any

import dm_env
import numpy as np
from dm_env import specs
from numpy.typing import NDArray

import drqv2
from benchmarks.measuring import RESULTS, in_a_process, save
from drqv2.envs import tasks
from drqv2.envs.base import Environment

VARIANTS: dict[str, dict[str, Any]] = {
    "sac": {"agent": "sac", "frames": 10_000},
    "drqv2": {"agent": "drqv2", "frames": 5000, "env.image_size": 24, "agent.batch_size": 32},
}
_SEEDS = range(2, 7)
_SIDE, _DOOR, _EPISODE = 40, 4, 100


class Rooms(Environment):
    """A point starts in a corner of a square, and moves up to a unit a step along each axis.

    Walls cross the square both ways, with a door in the middle of each half.
    """

    def __init__(self, visited: set[tuple[int, ...]]) -> None:
        self._visited = visited
        self._position, self._steps = np.ones(2), 0

    def seed(self, seed: int) -> None:
        pass

    def reset(self) -> dm_env.TimeStep:
        self._position, self._steps = np.ones(2), 0
        return dm_env.restart(self._observe())

    def step(self, action: NDArray[Any]) -> dm_env.TimeStep:
        moved, half = np.clip(self._position + action, 0, _SIDE - 1e-6), _SIDE / 2
        crosses = (moved < half) != (self._position < half)
        at_door = np.abs(moved % half - half / 2)[::-1] < _DOOR / 2
        self._position = np.where(crosses & ~at_door, self._position, moved)
        self._steps += 1
        kind = dm_env.truncation if self._steps == _EPISODE else dm_env.transition
        return kind(0.0, self._observe())

    def render(self, size: int) -> NDArray[np.uint8]:
        """A blurred spot, whose place shows to less than a pixel."""
        gaps = np.linspace(0, _SIDE, size) - self._position[:, None]
        spot = np.outer(*np.exp(-0.5 * (gaps / 4) ** 2))
        return np.repeat(255 * spot[..., None], 3, axis=-1).astype(np.uint8)

    def observation_spec(self) -> dict[str, specs.Array]:
        return {"position": specs.Array((2,), float)}

    def action_spec(self) -> specs.BoundedArray:
        return specs.BoundedArray((2,), float, -1, 1)

    def seconds_per_step(self) -> float:
        return 0.05

    def describe_renderer(self) -> str:
        return "none: the task draws itself"

    def _observe(self) -> dict[str, NDArray[Any]]:
        self._visited.add(tuple(map(int, self._position)))
        return {"position": 2 * self._position / _SIDE - 1}


def cells_visited(settings: dict[str, Any]) -> int:
    """Of the unit squares, in the whole of training."""
    visited: set[tuple[int, ...]] = set()
    tasks.FAKE_TASKS["rooms"] = lambda: Rooms(visited)
    with tempfile.TemporaryDirectory() as folder:
        run = {"preset": "quick", "task": "rooms", "seed_frames": 500, "eval_episodes": 0}
        drqv2.train(drqv2.make_config(run | settings | {"run_dir": folder}))
    return len(visited)


def measure(settings: dict[str, Any]) -> dict[str, Any]:
    def by_seed(changes: dict[str, Any]) -> dict[int, int]:
        call = "exploration:cells_visited"
        return {seed: in_a_process(call, settings | changes | {"seed": seed}) for seed in _SEEDS}

    return {
        "settings": settings,
        "cells": _SIDE**2,
        "random_actions": by_seed({"seed_frames": settings["frames"]}),
        "without_re3": by_seed({}),
        "with_re3": by_seed({"exploration": "re3"}),
    }


if __name__ == "__main__":
    for variant in sys.argv[1:] or VARIANTS:
        if not (RESULTS / f"exploration_{variant}.json").exists():
            save(f"exploration_{variant}", measure(VARIANTS[variant]))
