"""The steps from a simulator to what the agent sees and does."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import dm_env
import numpy as np
from dm_env import specs
from numpy.typing import NDArray

from drqv2.envs.base import Environment, Wrapper
from drqv2.envs.corrections import corrected, executed_in
from drqv2.envs.rewards import RewardVector
from drqv2.specs import PRIVILEGED, Observation, Spec

Stopwatch = Callable[[], AbstractContextManager[Any]]
SCENE = "scene"  # An observation that only a BatchPool asks for, and turns into pixels.


class ScaledActions(Wrapper):
    """Takes float32 actions in [-1, 1], and maps them to the inner bounds."""

    def __init__(self, inner: Environment, spec: Spec) -> None:
        super().__init__(inner)
        self._spec = spec

    def action_spec(self) -> specs.BoundedArray:
        return specs.BoundedArray((self._spec.action_size,), np.float32, -1, 1, "action")

    def step(self, action: NDArray[Any]) -> dm_env.TimeStep:
        return self._inner.step(self._spec.scale_action(action))


class ActionRepeat(Wrapper):
    """Holds an action for several frames, or to the episode's end, and sums the rewards.

    If any of the frames was corrected, the step's action is the mean of those that were executed.
    """

    def __init__(self, inner: Environment, repeat: int, spec: Spec | None = None) -> None:
        """One that can be corrected gives its `spec`."""
        super().__init__(inner)
        self._repeat, self._spec = repeat, spec

    def seconds_per_step(self) -> float:
        return self._inner.seconds_per_step() * self._repeat

    def step(self, action: NDArray[Any]) -> dm_env.TimeStep:
        reward, discount, corrections = 0.0, 1.0, []
        for _ in range(self._repeat):
            timestep = self._inner.step(action)
            if timestep.first():  # dm_env resets when stepped after an episode's end.
                return timestep
            reward += getattr(timestep.reward, "objectives", timestep.reward) * discount
            discount *= timestep.discount
            corrections.append(executed_in(timestep))
            if timestep.last():
                break
        total = (
            RewardVector(reward)
            if isinstance(reward, np.ndarray) and reward.size > 1
            else float(reward)
        )
        timestep = timestep._replace(reward=total, discount=float(discount))
        if self._spec and any(each is not None for each in corrections):
            own = self._spec.unscale_action(action)
            return corrected(timestep, np.mean([own if x is None else x for x in corrections], 0))
        return timestep


class Observed(Wrapper):
    """Replaces each observation with what `observe` makes of it."""

    def __init__(self, inner: Environment, observe: Callable[[Any], Observation]) -> None:
        super().__init__(inner)
        self._observe = observe

    def reset(self) -> dm_env.TimeStep:
        return self._observed(self._inner.reset())

    def step(self, action: NDArray[Any]) -> dm_env.TimeStep:
        return self._observed(self._inner.step(action))

    def _observed(self, timestep: dm_env.TimeStep) -> dm_env.TimeStep:
        return timestep._replace(observation=self._observe(timestep.observation))


class Pixels(Observed):
    """Replaces the observation with a picture."""

    def __init__(self, inner: Environment, size: int, stopwatch: Stopwatch = nullcontext) -> None:
        super().__init__(inner, self._picture)
        self._size, self._stopwatch = size, stopwatch

    def observation_spec(self) -> dict[str, specs.Array]:
        return {"pixels": specs.Array((self._size, self._size, 3), np.uint8, "pixels")}

    def _picture(self, _: Any) -> Observation:
        with self._stopwatch():
            return {"pixels": self.render(self._size)}


class PixelsAndState(Pixels):
    """Keeps the observation too, as the vector that only a critic sees."""

    def observation_spec(self) -> dict[str, specs.Array]:
        return super().observation_spec() | {PRIVILEGED: _joined_spec(self._inner, PRIVILEGED)}

    def _picture(self, arrays: Any) -> Observation:
        return super()._picture(arrays) | {PRIVILEGED: _joined(arrays)}


class Scenes(Observed):
    """Replaces the observation with what another process needs to draw it."""

    def __init__(self, inner: Environment, capture: Callable[[], NDArray[np.float32]]) -> None:
        super().__init__(inner, lambda _: {SCENE: capture()})
        self._shape = capture().shape

    def observation_spec(self) -> dict[str, specs.Array]:
        return {SCENE: specs.Array(self._shape, np.float32, SCENE)}

    def describe_renderer(self) -> str:
        return "none: another process draws"


class States(Observed):
    """Joins the observation's arrays, in the task's own order, into one vector."""

    def __init__(self, inner: Environment) -> None:
        super().__init__(inner, lambda arrays: {"state": _joined(arrays)})

    def observation_spec(self) -> dict[str, specs.Array]:
        return {"state": _joined_spec(self._inner, "state")}

    def describe_renderer(self) -> str:
        return "none: the agent sees states"


def _joined(arrays: Any) -> NDArray[np.float32]:
    return np.concatenate(list(arrays.values()), axis=None, dtype=np.float32)


def _joined_spec(env: Environment, name: str) -> specs.Array:
    size = sum(math.prod(array.shape) for array in env.observation_spec().values())
    return specs.Array((size,), np.float32, name)


class Task(Wrapper):
    """The outermost wrapper, which knows what an agent needs to know of all the others."""

    def __init__(self, inner: Environment, spec: Spec) -> None:
        super().__init__(inner)
        self.spec = spec

    def reset_with_seed(self, seed: int) -> dm_env.TimeStep:
        self.seed(seed)
        return self.reset()
