"""The online loop: act, dispatch the updates that are due, step the environments."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drqv2.agents.registry import make_agent
from drqv2.config.schema import Config
from drqv2.envs.batch_pool import make_pool
from drqv2.errors import DivergedError
from drqv2.replay.online import Position
from drqv2.runs.checkpoints import Saved
from drqv2.training.policy import training_actions
from drqv2.training.sources.collector import Collector, Episode
from drqv2.training.sources.online import OnlineLoop

_log = logging.getLogger(__name__)


class Loop(OnlineLoop):
    def __init__(self, config: Config) -> None:
        super().__init__(config, workers=config.num_envs > 1)
        self.envs = make_pool(config, config.num_envs, lambda: self.timer.stage("rendering"))
        self._closing.callback(self.envs.close)
        try:
            self.spec, self.renderer_description = self.envs.spec, self.envs.renderer_description
            self.evaluation_envs = self.envs if config.eval_in_training_env else None
            self.agent = make_agent(config, self.spec)
            self._check_settings()
            if config.video_size and config.eval_episodes and not self.spec.images:
                self.envs.render(config.video_size)  # Only the videos will need the renderer.
        except BaseException:
            self.close()
            raise

    @property
    def episodes_ended(self) -> int:
        return sum(episode.number for episode in self.collector.episodes)

    @property
    def physics_errors(self) -> int:
        return self.collector.physics_errors

    def compile(self) -> None:
        super().compile()
        self.policy = self.make_policy(explore=True)

    def start(self, replay_directory: Path) -> None:
        self._open_replay(replay_directory, None)
        self.collector.next_episodes(range(self.config.num_envs))

    def tick(self) -> list[Episode]:
        """Takes one step in each environment."""
        with self.timer.stage("acting"):
            actions = self._choose_actions()
        self.collector.begin_step(actions)
        self._dispatch_updates()
        ended = self.collector.end_step()  # While the device updates.
        self._end_tick()  # The next actions need the new weights, so its wait is free.
        return ended

    def after_evaluation(self) -> None:
        if self.evaluation_envs:
            self.collector.cut_episodes(range(len(self.envs)))

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Any]]:
        episodes, size = self.collector.episodes, self.spec.action_size
        header, trees = super().snapshot()
        header["episodes"] = [
            {"number": e.number, "reward": e.reward, "steps": e.steps} for e in episodes
        ]
        trees |= {
            "carry": self.policy.carry,
            "observations": self.policy.observations,
            "actions": [np.array(e.actions, np.float32).reshape(-1, size) for e in episodes],
        }
        return header, trees

    def restore(self, replay_directory: Path, saved: Saved) -> list[Episode]:
        self.policy.carry = saved.tree("carry", self.policy.carry)
        super().restore(replay_directory, saved)
        self.collector.physics_errors = saved.header["physics_errors"]
        episodes = []
        for env, progress in enumerate(saved.header["episodes"]):
            actions = list(saved.arrays[f"actions/{env}"])
            episodes.append(Episode(env, actions=actions, **{"steps": len(actions), **progress}))
        observations = saved.tree("observations", self.policy.observations)
        cut = self.collector.cut_episodes(self.collector.restore(episodes, observations))
        if cut and not self.collector.replays:
            _log.info("The episodes under way are truncated. See --env.replay_on_resume.")
            return []
        if cut:
            _log.warning("An episode under way did not play the same again, so it is truncated.")
        return cut

    def _open_replay(self, directory: Path, position: Position | None) -> None:
        super()._open_replay(directory, position)
        self.collector = Collector(self.envs, self.replay, self.policy, self.config, self.timer)

    def _choose_actions(self) -> NDArray[np.float32]:
        params = self.learner.policy_params
        try:
            return training_actions(self.policy, params, self.step, self.config, self.spec)
        except DivergedError:
            self.check_metrics()  # A loss that failed first is the better clue.
            raise
