"""Steps the training environments, and hands what comes of it to the replay and the policy."""

import logging
import math
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from drqv2.config.schema import Config
from drqv2.envs.pool import EnvironmentPool
from drqv2.envs.tasks import is_custom_task
from drqv2.errors import PhysicsError
from drqv2.evaluation.policy import Policy
from drqv2.replay.base import Extras
from drqv2.reporting.timer import StageTimer
from drqv2.seeds import Purpose, derive_seed
from drqv2.specs import Observation
from drqv2.training.source import CUT_TOO_LATE, Episode

_log = logging.getLogger(__name__)


class Sink(Protocol):
    """A replay, or an actor that sends the steps on to one."""

    def add(
        self, stream: int, action: NDArray[np.float32] | None, timestep: Any, extras: Extras
    ) -> None: ...


class Collector:
    def __init__(
        self,
        envs: EnvironmentPool,
        replay: Sink,
        policy: Policy,
        config: Config,
        timer: StageTimer,
    ) -> None:
        self._envs, self._replay, self._policy = envs, replay, policy
        self._seed, self._timer, self._custom = config.seed, timer, is_custom_task(config.task)
        self.replays = config.env.replay_on_resume or not self._custom  # It may be a robot.
        self._stage = "physics" if len(envs) == 1 else "waiting_for_envs"
        self.episodes = [Episode(env, -1) for env in range(len(envs))]
        spacing = config.stagger_frames / config.env.action_repeat / len(envs)
        self._first_cuts = [math.ceil(env * spacing) for env in range(len(envs))]  # 0 for none.
        self._warned_of_cuts = False

    def next_episodes(self, envs: Iterable[int]) -> list[Episode]:
        """Returns the ones before."""
        ended = [self.episodes[env] for env in envs]
        for episode in ended:
            self.episodes[episode.env] = Episode(episode.env, episode.number + 1)
        with self._timer.stage(self._stage):
            firsts = self._reset(episode.env for episode in ended)
        with self._timer.stage("storing"):
            for env, timestep in firsts.items():
                self._keep(env, None, timestep)
        return ended

    def cut_episodes(self, envs: Iterable[int]) -> list[Episode]:
        """Truncates them, but starts one that has had no step again. Returns the others."""
        envs = list(envs)
        for env in envs:
            self.episodes[env].number -= self.episodes[env].steps == 0
        return [episode for episode in self.next_episodes(envs) if episode.steps]

    def begin_step(self, actions: NDArray[np.float32]) -> None:
        self._actions = actions
        with self._timer.stage(self._stage):
            self._envs.begin_step(dict(enumerate(actions)))

    def end_step(self) -> tuple[list[Episode], int]:
        """The episodes that ended, and how many did so by a physics error. New ones have begun."""
        ended, staggered, errors = [], [], 0
        with self._timer.stage(self._stage):
            results = list(self._envs.end_step())
        with self._timer.stage("storing"):  # All together, while the codec is in the cache.
            for env, result in results:
                episode = self.episodes[env]
                if isinstance(result, PhysicsError):  # Nothing is stored: the episode is truncated.
                    errors += 1
                    _log.warning(f"A physics error ended episode {episode.number}: {result}")
                else:
                    self._keep(env, self._actions[env], result)
                    if self.replays:
                        episode.actions.append(self._actions[env])
                    episode.steps += 1
                    episode.reward += result.reward
                if isinstance(result, PhysicsError) or result.last():
                    ended.append(env)
                elif episode.number == 0 and episode.steps == self._first_cuts[env]:
                    staggered.append(env)
        if not self._warned_of_cuts and any(map(self._ends_before_its_cut, ended)):
            self._warned_of_cuts = True
            _log.warning(CUT_TOO_LATE)
        for env in ended if self._custom else ():
            with self._timer.stage(self._stage):
                self.episodes[env].values = self._envs.episode_values(env)
        if staggered:  # Their returns are of part of an episode, and stay out of the logs.
            self.next_episodes(staggered)
        return self.next_episodes(ended) if ended else [], errors

    def restore(self, episodes: list[Episode], observations: Observation) -> list[int]:
        """Plays the episodes' actions again. Returns the environments where they led elsewhere."""
        self.episodes, rewards = episodes, [0.0] * len(episodes)
        if not self.replays:
            return list(range(len(episodes)))
        strayed = set[int]()
        for env, timestep in self._reset(range(len(episodes))).items():
            self._policy.observe(env, timestep)
        for index in range(max(len(episode.actions) for episode in episodes)):
            going = [e for e in episodes if index < len(e.actions) and e.env not in strayed]
            self._envs.begin_step({episode.env: episode.actions[index] for episode in going})
            for env, result in self._envs.end_step():
                if isinstance(result, PhysicsError) or result.last():
                    strayed.add(env)
                else:
                    self._policy.observe(env, result)
                    rewards[env] += result.reward
        seen = self._policy.observations
        return [
            env
            for env, episode in enumerate(episodes)
            if env in strayed
            or len(episode.actions) != episode.steps
            or rewards[env] != episode.reward
            or not all(np.array_equal(seen[name][env], observations[name][env]) for name in seen)
        ]

    def _ends_before_its_cut(self, env: int) -> bool:
        return self.episodes[env].number == 0 and self.episodes[env].steps < self._first_cuts[env]

    def _reset(self, envs: Iterable[int]) -> Mapping[int, Any]:
        def seed(env: int) -> int:
            number = self.episodes[env].number
            return derive_seed(self._seed, Purpose.TRAINING_EPISODES, env, number)

        return self._envs.reset({env: seed(env) for env in envs})

    def _keep(self, env: int, action: NDArray[np.float32] | None, timestep: Any) -> None:
        extras = {name: array[env] for name, array in self._policy.recorded.items()}
        self._replay.add(env, action, timestep, extras)
        self._policy.observe(env, timestep)
