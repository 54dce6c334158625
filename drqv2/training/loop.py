"""The online loop: act, dispatch the updates that are due, step the environments."""

import logging
import math
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drqv2.agents.registry import make_agent
from drqv2.config.schema import Config
from drqv2.envs.pool import EnvironmentPool
from drqv2.errors import DivergedError, UserError
from drqv2.replay.online import Position, Replay, empty_position
from drqv2.training.base_loop import BaseLoop
from drqv2.training.checkpoints import Saved
from drqv2.training.collector import Collector, Episode
from drqv2.training.datasets import source_of
from drqv2.training.placement import check_backend, open_replay
from drqv2.training.seeds import Purpose, derive_seed

_log = logging.getLogger(__name__)


class Loop(BaseLoop):
    replay: Replay

    def __init__(self, config: Config) -> None:
        super().__init__(config, workers=config.num_envs > 1)
        self._step, self.seed_steps = 0, math.ceil(config.seed_frames / config.env.action_repeat)
        self._updates_per_step = Fraction(str(config.updates_per_step)).as_integer_ratio()
        self.envs = EnvironmentPool(config, config.num_envs, lambda: self.timer.stage("rendering"))
        self._closing.callback(self.envs.close)
        try:
            self.spec, self.renderer_description = self.envs.spec, self.envs.renderer_description
            self.evaluation_envs = self.envs if config.eval_in_training_env else None
            self.agent = make_agent(config, self.spec)
            self._check_window()
            self._check_datasets()
            check_backend(config, self.spec)
            if config.video_size and config.eval_episodes and not self.spec.images:
                self.envs.render(config.video_size)  # Only the videos will need the renderer.
        except BaseException:
            self.close()
            raise

    @property
    def frame(self) -> int:
        return self.step * self.config.env.action_repeat

    @property
    def step(self) -> int:
        return self._step

    @property
    def updates_pending(self) -> int:
        """The first come with the first step after seeding."""
        steps, (updates, per_steps) = self.step - self.seed_steps, self._updates_per_step
        due = steps * updates // per_steps + self.config.first_updates if steps >= 0 else 0
        return due - self.learner.updates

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
        self._open(replay_directory, empty_position(self.spec, source_of(self.config, self.spec)))
        self.collector.next_episodes(range(self.config.num_envs))

    def tick(self) -> list[Episode]:
        """Takes one step in each environment."""
        stage = self.timer.stage
        with stage("acting"):
            actions = self._choose_actions()
        self.collector.begin_step(actions)
        while pending := self.updates_pending:
            with stage("waiting_for_batch"):
                batches = self.take(self.group if pending >= self.group else 1)
            with stage("updating"):
                self.learner.update(batches, self.step)
        ended = self.collector.end_step()  # While the device updates.
        self._step += self.config.num_envs
        with stage("updating"):  # The next actions need the new weights, so this wait is free.
            self.learner.wait()
        return ended

    def after_evaluation(self) -> None:
        if self.evaluation_envs:
            self.collector.cut_episodes(range(len(self.envs)))

    def retain(self, positions: Iterable[Position]) -> None:
        self.replay.retain(positions)

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Also commits the replay."""
        (header, trees), episodes = super().snapshot(), self.collector.episodes
        header |= {
            "step": self.step,
            "physics_errors": self.physics_errors,
            "episodes": [
                {"number": e.number, "reward": e.reward, "steps": e.steps} for e in episodes
            ],
            "replay": self.replay.commit(),
        }
        size = self.spec.action_size
        trees |= {
            "carry": self.policy.carry,
            "observations": self.policy.observations,
            "actions": [np.array(e.actions, np.float32).reshape(-1, size) for e in episodes],
        }
        return header, trees

    def restore(self, replay_directory: Path, saved: Saved) -> list[Episode]:
        super().restore(replay_directory, saved)
        header, self._step = saved.header, saved.header["step"]
        self.policy.carry = saved.tree("carry", self.policy.carry)
        self._open(replay_directory, header["replay"])
        self.collector.physics_errors = header["physics_errors"]
        episodes = []
        for env, progress in enumerate(header["episodes"]):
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

    def _check_window(self) -> None:
        config, window = self.config, self.agent.batch_spec.steps
        steps = window * config.num_envs
        if min(self.seed_steps, config.replay.capacity) < steps:
            raise UserError(
                f"The agent learns from windows of {window} steps. Set --seed_frames to at least "
                f"{steps * config.env.action_repeat}, and --replay.capacity to at least {steps}."
            )

    def _open(self, directory: Path, position: Position) -> None:
        config, batch_spec = self.config, self._open_demos()
        self.replay = open_replay(directory, position, self.spec, batch_spec, config, self.group)
        self._closing.callback(self.replay.close)
        self.collector = Collector(self.envs, self.replay, self.policy, config, self.timer)

    def _choose_actions(self) -> NDArray[np.float32]:
        if self.step < self.seed_steps and not self.config.inherits_policy:
            seed = derive_seed(self.config.seed, Purpose.RANDOM_ACTIONS, self.step)
            shape = (self.config.num_envs, self.spec.action_size)
            return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)
        actions = self.policy.act(self.learner.policy_params, self.step)
        if not np.isfinite(actions).all():
            self.check_metrics()  # A loss that failed first is the better clue.
            raise DivergedError("the action", self.config.at(self.frame))
        return actions
