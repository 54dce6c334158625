"""Environments whose workers only simulate, while this process draws them all in one call."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import nullcontext

import dm_env
import numpy as np
from numpy.typing import NDArray

from drqv2.config.schema import Config
from drqv2.envs import tasks
from drqv2.envs.control import DmControl, warp_renderer
from drqv2.envs.pool import EnvironmentPool
from drqv2.envs.wrappers import SCENE, Stopwatch
from drqv2.errors import PhysicsError
from drqv2.specs import ArraySpec


def make_pool(
    config: Config,
    count: int,
    rendering_stopwatch: Stopwatch = nullcontext,
    beside_training: bool = False,
) -> EnvironmentPool:
    pixels = config.observation == "pixels" and tasks.is_dm_control(config.task)
    if pixels and config.renderer == "warp_batch":
        return BatchPool(config, count, rendering_stopwatch)
    return EnvironmentPool(config, count, rendering_stopwatch, beside_training)


class BatchPool(EnvironmentPool):
    def __init__(self, config: Config, count: int, rendering_stopwatch: Stopwatch) -> None:
        self._size, self._stopwatch = config.env.image_size, rendering_stopwatch
        with contextlib.closing(DmControl(config.task, "warp", config.env.camera)) as env:
            stage, camera = env.stage, env.camera
            self._scenes = np.tile(env.scene(), (count, 1))
        on_gpu = config.device != "cpu"
        self._painter = warp_renderer().WarpPainter(stage, camera, count, on_gpu)
        self._video_painter = warp_renderer().WarpPainter(stage, camera, 1, on_gpu)
        super().__init__(dataclasses.replace(config, observation=SCENE), count)
        pixels = ArraySpec((self._size, self._size, 3), "uint8")
        self.spec = dataclasses.replace(self.spec, observation={"pixels": pixels})
        self.renderer_description = self._painter.description

    def reset(self, seeds: Mapping[int, int]) -> dict[int, dm_env.TimeStep]:
        return self._drawn(super().reset(seeds))

    def end_step(self) -> Iterator[tuple[int, dm_env.TimeStep | PhysicsError]]:
        results = dict(super().end_step())
        sound = {env: r for env, r in results.items() if not isinstance(r, PhysicsError)}
        return iter((results | self._drawn(sound)).items())

    def render(self, size: int) -> NDArray[np.uint8]:
        image: NDArray[np.uint8] = self._video_painter.draw(self._scenes[:1], size)[0]
        return image

    def _drawn(self, timesteps: dict[int, dm_env.TimeStep]) -> dict[int, dm_env.TimeStep]:
        for env, timestep in timesteps.items():
            self._scenes[env] = timestep.observation[SCENE]
        with self._stopwatch():
            images = self._painter.draw(self._scenes, self._size)
        return {
            env: t._replace(observation={"pixels": images[env]}) for env, t in timesteps.items()
        }
