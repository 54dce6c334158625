"""A fake environment whose pictures say which episode and step they come from."""

from typing import Any

import dm_env
import numpy as np
from dm_env import specs
from numpy.typing import NDArray

from drqv2.envs.base import Environment


class Counting(Environment):
    """Red is the frame's number, and green and blue are the episode's tag. Reward is the number.

    The seed gives each episode its tag, a length from 1 to `longest`, and its kind of end: odd tags
    terminate, and even ones reach a time limit. Actions change nothing. The state is the
    number and the tag, each as a share of its range.
    """

    def __init__(self, longest: int = 40) -> None:
        self._longest = longest
        self._random = np.random.default_rng(0)
        self._tag = self._count = self._length = 0

    def seed(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)

    def reset(self) -> dm_env.TimeStep:
        self._tag = int(self._random.integers(2**16))
        self._length = int(self._random.integers(self._longest)) + 1
        self._count = 0
        return dm_env.restart(self._state())

    def step(self, action: NDArray[Any]) -> dm_env.TimeStep:
        if self._count == self._length:
            return self.reset()
        self._count += 1
        reward = float(self._count)
        if self._count < self._length:
            return dm_env.transition(reward, self._state())
        return (dm_env.termination if self._tag % 2 else dm_env.truncation)(reward, self._state())

    def render(self, size: int) -> NDArray[np.uint8]:
        pixel = bytes([self._count % 256, *divmod(self._tag, 256)])
        return np.frombuffer(bytearray(pixel * size**2), np.uint8).reshape(size, size, 3)

    def observation_spec(self) -> dict[str, specs.Array]:
        return {"progress": specs.Array((2,), np.float64)}

    def action_spec(self) -> specs.BoundedArray:
        return specs.BoundedArray((2,), np.float32, -1, 1)

    def seconds_per_step(self) -> float:
        return 0.05

    def describe_renderer(self) -> str:
        return "none: the task draws itself"

    def _state(self) -> dict[str, NDArray[np.float64]]:
        return {"progress": np.array([self._count / self._longest, self._tag / 2**16])}
