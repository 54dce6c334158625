"""Environments on this machine, which step while the device updates."""

import contextlib
import logging
from typing import Any

import numpy as np

from drqv2.config.schema import Config
from drqv2.envs.batch_pool import make_pool
from drqv2.envs.pool import EnvironmentPool
from drqv2.errors import DivergedError
from drqv2.evaluation.episodes import open_evaluation_envs
from drqv2.evaluation.policy import Policy, training_actions
from drqv2.modes.base import Mode
from drqv2.modes.collector import Collector
from drqv2.replay.base import Replay
from drqv2.reporting.timer import StageTimer
from drqv2.runs.checkpoints import Saved
from drqv2.sampling.draws import Draws
from drqv2.specs import Spec
from drqv2.training.clock import Clock
from drqv2.training.learner import Learner
from drqv2.training.source import Episode, Source

_log = logging.getLogger(__name__)


class HostEnvs(Source):
    """A tick takes one step in each environment."""

    def __init__(
        self, config: Config, clock: Clock, timer: StageTimer, envs: EnvironmentPool
    ) -> None:
        super().__init__(config, clock, timer)
        self._envs = envs

    def attach(self, learner: Learner, saved: Saved | None) -> None:
        super().attach(learner, saved)
        params = learner.policy_params
        self._policy = Policy(learner.agent, learner.spec, params, self.config, explore=True)
        if saved:
            self._policy.carry = saved.tree("carry", self._policy.carry)

    def start(self, replay: Replay, saved: Saved | None) -> list[Episode]:
        self._collector = Collector(self._envs, replay, self._policy, self.config, self.timer)
        if saved:
            return self._restore(saved)
        self._collector.next_episodes(range(len(self._envs)))
        return []

    def begin(self) -> bool:
        params, spec = self._learner.policy_params, self._envs.spec
        try:
            with self.timer.stage("acting"):
                actions = training_actions(self._policy, params, self.step, self.config, spec)
        except DivergedError:  # A loss that failed first is the better clue.
            self._learner.check_metrics(self.clock.at(self.frame))
            raise
        self._collector.begin_step(actions)
        return True

    def finish(self) -> list[Episode]:
        ended, errors = self._collector.end_step()
        self.step += len(self._envs)
        self.physics_errors += errors
        with self.timer.stage("updating"):
            self._learner.wait()  # The next actions need the new weights, so this wait is free.
        return ended

    @property
    def episodes_ended(self) -> int:
        return sum(episode.number for episode in self._collector.episodes)

    def after_evaluation(self) -> None:
        if self.config.eval_in_training_env:
            self._collector.cut_episodes(range(len(self._envs)))

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Any]]:
        episodes, size = self._collector.episodes, self._envs.spec.action_size
        progress = [episode.progress for episode in episodes]
        return super().snapshot()[0] | {"episodes": progress}, {
            "carry": self._policy.carry,
            "observations": self._policy.observations,
            "actions": [np.array(e.actions, np.float32).reshape(-1, size) for e in episodes],
        }

    def _restore(self, saved: Saved) -> list[Episode]:
        policy, collector, episodes = self._policy, self._collector, []
        for env, progress in enumerate(saved.header["episodes"]):
            actions = list(saved.arrays[f"actions/{env}"])
            episodes.append(Episode(env, actions=actions, **{"steps": len(actions), **progress}))
        observations = saved.tree("observations", policy.observations)
        cut = collector.cut_episodes(collector.restore(episodes, observations))
        if cut and not collector.replays:
            _log.info("The episodes under way are truncated. See --env.replay_on_resume.")
            return []
        if cut:
            _log.warning("An episode under way did not play the same again, so it is truncated.")
        return cut


class OnHost(Mode):
    def open(self) -> Spec:
        config, timer = self.config, StageTimer(workers=self.config.num_envs > 1)
        self._timer = timer
        return self.hold(make_pool(config, config.num_envs, lambda: timer.stage("rendering")))

    def source(self, agent: Any, spec: Spec, draws: Draws) -> Source:
        assert self.envs
        return HostEnvs(self.config, self.clock(self.config), self._timer, self.envs)

    def evaluation_envs(self) -> EnvironmentPool:
        if self.config.eval_in_training_env:
            return super().evaluation_envs()
        envs = open_evaluation_envs(self.config, self.may_reset, beside_training=True)
        return self.stack.enter_context(contextlib.closing(envs))
