"""What both peers share: our own environment as Gymnasium's, our settings, and the timing."""

import collections
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from benchmarks.peers.turns import measure
from drqv2.config.schema import EnvConfig
from drqv2.envs.factory import make_environment

Settings = dict[str, Any]  # Ours, dotted.


class Environment(gymnasium.Env[Any, Any]):
    """Images are stacked, with their channels first."""

    def __init__(self, settings: Settings) -> None:
        sizes = (settings[f"env.{name}"] for name in ("action_repeat", "frame_stack", "image_size"))
        seen = self._name = settings["observation"]
        self._env = make_environment(
            settings["task"], EnvConfig(*sizes), settings["renderer"], seen
        )
        self._frames = collections.deque[Any](maxlen=self._env.spec.depth(seen))
        first, _ = self.reset()
        bounds: tuple[float, float] = (0, 255) if seen == "pixels" else (-np.inf, np.inf)
        self.observation_space = gymnasium.spaces.Box(*bounds, first.shape, first.dtype)
        self.action_space = gymnasium.spaces.Box(-1, 1, (self._env.spec.action_size,))

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        self._frames.extend(
            [self._env.reset().observation[self._name]] * (self._frames.maxlen or 1)
        )
        return self._stacked(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        timestep = self._env.step(action)
        self._frames.append(timestep.observation[self._name])
        return self._stacked(), timestep.reward, False, timestep.last(), {}

    def _stacked(self) -> Any:
        return np.moveaxis(np.concatenate(self._frames, -1), -1, 0)


def shared_arguments(settings: Settings) -> dict[str, Any]:
    assert settings["updates_per_step"] == 1
    return {
        "env": Environment(settings),
        "buffer_size": 25_000,
        "learning_starts": settings["seed_frames"] // settings["env.action_repeat"],
        "learning_rate": settings["agent.learning_rate"],
        "batch_size": settings["agent.batch_size"],
        "tau": settings["agent.target_rate"],
        "gamma": settings["agent.discount"],
        "n_steps": settings["agent.n_step"],
        "train_freq": 1,
        "gradient_steps": 1,
        "policy_delay": 1,
        "seed": settings["seed"],
        "device": "cpu",
    }


def measure_model(
    model: Any, steps: int, turns: int, wait: Callable[[], object] = lambda: None
) -> dict[str, Any]:
    def train() -> None:
        model.learn(steps, reset_num_timesteps=False)
        wait()

    model.learn(model.learning_starts)
    return measure(train, lambda: model._n_updates, turns)
