"""cheetah_run with its real physics, and a renderer that sleeps. It imports no JAX."""

import contextlib
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from drqv2.config.schema import EnvConfig
from drqv2.envs.base import Wrapper
from drqv2.envs.control import DmControl
from drqv2.envs.factory import make_environment

RENDER_SECONDS = 0.001  # A guess at one GL frame on a GPU.


def record_pictures(path: Path, count: int) -> None:
    """Real ones, since the time that compressing takes depends on them."""
    config, random = EnvConfig(action_repeat=2), np.random.default_rng(0)
    with contextlib.closing(make_environment("cheetah_run", config, "warp")) as env:
        env.reset_with_seed(0)
        steps = [env.step(random.uniform(-1, 1, 6)) for _ in range(count)]
    np.save(path, [step.observation["pixels"] for step in steps])


class Cheetah(Wrapper):
    def __init__(self, pictures: str) -> None:
        simulator = DmControl("cheetah_run", "gl")
        simulator.stop_observing()
        super().__init__(simulator)
        self._pictures, self._shown = np.load(pictures, mmap_mode="r"), 0

    def seed(self, seed: int) -> None:
        super().seed(seed)
        self._shown = seed

    def render(self, size: int = 84) -> NDArray[np.uint8]:
        time.sleep(RENDER_SECONDS)
        self._shown += 1
        return np.array(self._pictures[self._shown % len(self._pictures)])

    def control_timestep(self) -> float:
        return self.seconds_per_step()
