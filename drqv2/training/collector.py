"""Steps the training environment, and stores what comes of it."""

import dataclasses
import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drqv2.envs.base import PhysicsError
from drqv2.envs.wrappers import FrameStack
from drqv2.replay.online import Replay
from drqv2.reporting.timer import StageTimer
from drqv2.specs import Observation
from drqv2.training.seeds import Purpose, derive_seed

_log = logging.getLogger(__name__)
STREAM = 0  # The environment's number, in the replay and in train.csv.


@dataclasses.dataclass
class Episode:
    """All that it takes to come back to the same point of an episode."""

    number: int
    observation: Observation
    actions: list[NDArray[np.float32]] = dataclasses.field(default_factory=list)
    reward: float = 0.0


class Collector:
    episode: Episode  # Set by `start_episode` or `restore`.

    def __init__(self, env: FrameStack, replay: Replay, seed: int, timer: StageTimer) -> None:
        self._env, self._replay, self._seed, self._timer = env, replay, seed, timer
        self.physics_errors = 0

    def start_episode(self, number: int) -> None:
        timestep = self._reset(number)
        with self._timer.stage("storing"):
            self._replay.add(STREAM, None, timestep)
        self.episode = Episode(number, timestep.observation)

    def step(self, action: NDArray[np.float32]) -> bool:
        """Returns whether the episode has ended."""
        try:
            with self._timer.stage("physics"):
                timestep = self._env.step(action)
        except PhysicsError as error:  # Nothing is stored, so the episode counts as truncated.
            self.physics_errors += 1
            _log.warning(f"A physics error ended episode {self.episode.number}: {error}")
            return True
        with self._timer.stage("storing"):
            self._replay.add(STREAM, action, timestep)
            self.episode.actions.append(action)
            self.episode.observation = timestep.observation
            self.episode.reward += timestep.reward
        return bool(timestep.last())

    def restore(self, episode: Episode) -> bool:
        """Plays the episode's actions again. Returns whether they led to the same place."""
        self.episode = episode
        timestep, reward = self._reset(episode.number), 0.0
        for action in episode.actions:
            try:
                timestep = self._env.step(action)
            except PhysicsError:
                return False
            if timestep.last():
                return False
            reward += timestep.reward
        return reward == episode.reward and all(
            np.array_equal(timestep.observation[name], value)
            for name, value in episode.observation.items()
        )

    def _reset(self, number: int) -> Any:
        with self._timer.stage("physics"):
            self._env.seed(derive_seed(self._seed, Purpose.TRAINING_EPISODES, STREAM, number))
            return self._env.reset()
