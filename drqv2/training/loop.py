"""The online loop: act, dispatch the updates that are due, step the environment."""

import math
from fractions import Fraction
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from drqv2.agents import find_agent
from drqv2.config.schema import Config
from drqv2.envs.factory import make_environment
from drqv2.envs.tasks import usual_camera
from drqv2.errors import DivergedError, UserError
from drqv2.replay.online import Position, Replay, empty_position
from drqv2.reporting.timer import StageTimer
from drqv2.training.checkpoints import Saved
from drqv2.training.collector import STREAM, Collector, Episode
from drqv2.training.learner import Learner
from drqv2.training.policy import Policy
from drqv2.training.seeds import Purpose, derive_seed


class Loop:
    """Making one is quick, and finds the settings' last mistakes. `compile` is the long work."""

    def __init__(self, config: Config) -> None:
        self.config, self.step, self.timer = config, 0, StageTimer()
        self.env = make_environment(
            config.task, config.env, config.renderer, lambda: self.timer.stage("rendering")
        )
        self.spec = self.env.spec
        self.agent = find_agent(config.agent.name)(config.agent, self.spec)
        self.seed_steps = math.ceil(config.seed_frames / config.env.action_repeat)
        self._updates_per_step = Fraction(str(config.updates_per_step))
        self._replay: Replay | None = None
        window = self.agent.batch_spec.steps
        if min(self.seed_steps, config.replay.capacity) < window:
            raise UserError(
                f"The agent learns from windows of {window} steps. Set --seed_frames to at least "
                f"{window * config.env.action_repeat}, and --replay.capacity to at least {window}."
            )

    @property
    def frame(self) -> int:
        return self.step * self.config.env.action_repeat

    @property
    def updates_pending(self) -> int:
        """How many the next tick makes. The first comes with the first step after seeding."""
        steps = self.step - self.seed_steps
        due = math.floor(steps * self._updates_per_step) + 1 if steps >= 0 else 0
        return due - self.learner.updates

    @property
    def replay(self) -> Replay:
        assert self._replay is not None, "Call start or restore first."
        return self._replay

    def compile(self) -> None:
        seed, deterministic = self.config.seed, self.config.deterministic
        self.learner = Learner(self.agent, self.spec, seed, deterministic)
        self.policy = self.make_policy(explore=True)

    def make_policy(self, explore: bool) -> Policy:
        params, config = self.learner.policy_params, self.config
        return Policy(self.agent, self.spec, params, config.seed, explore, config.deterministic)

    def start(self, replay_directory: Path) -> None:
        config = self.config
        source = {
            "task": config.task,
            "action_repeat": config.env.action_repeat,
            "camera": config.env.camera or usual_camera(config.task),
            "renderer": config.renderer,
        }
        self._open(replay_directory, empty_position(self.spec, source))
        self.collector.start_episode(0)

    def tick(self) -> Episode | None:
        """Takes one step. Returns the episode that it ended, if it did."""
        stage = self.timer.stage
        with stage("acting"):
            action = self._choose_action()
        for _ in range(self.updates_pending):
            with stage("waiting_for_batch"):
                batch = self.replay.next_batch()
            with stage("updating"):
                self.learner.update(batch, self.step)
        ended = self.collector.step(action)  # While the device updates.
        self.step += 1
        episode = self.next_episode() if ended else None
        with stage("updating"):  # The next action needs the new weights, so this wait is free.
            self.learner.wait()
        return episode

    def next_episode(self) -> Episode:
        """Returns the one before."""
        episode = self.collector.episode
        self.collector.start_episode(episode.number + 1)
        self.policy.start_episode()
        return episode

    def check_metrics(self) -> None:
        means = self.learner.metric_means()
        if failed := [name for name, mean in means.items() if not math.isfinite(mean)]:
            losses = " and ".join(name for name in failed if "loss" in name)
            raise DivergedError(losses or failed[0], self.frame)

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Commits the replay. Returns the JSON and the arrays that `restore` needs."""
        episode, (sums, count) = self.collector.episode, self.learner.metric_sums()
        header = {
            "step": self.step,
            "updates": self.learner.updates,
            "physics_errors": self.collector.physics_errors,
            "metrics": {"sums": sums, "count": count},
            "episodes": [{"number": episode.number, "reward": episode.reward}],
            "replay": self.replay.commit(),
        }
        actions = np.array(episode.actions, np.float32).reshape(-1, self.spec.action_size)
        trees = {
            "agent": self.learner.state,
            "carry": self.policy.carry,
            "observations": {name: value[None] for name, value in episode.observation.items()},
            "actions": [actions],  # Like "episodes", one for each environment.
        }
        return header, trees

    def restore(self, replay_directory: Path, saved: Saved) -> bool:
        """Returns whether the environment came back to where its episode stood."""
        header, learner = saved.header, self.learner
        self.step, learner.updates = header["step"], header["updates"]
        # Copied, since the update overwrites its state in place.
        learner.state = jax.tree.map(jax.numpy.array, saved.tree("agent", learner.state))
        learner.reset_metrics(**header["metrics"])
        self.policy.carry = saved.tree("carry", self.policy.carry)
        self._open(replay_directory, header["replay"])
        self.collector.physics_errors = header["physics_errors"]
        observations = saved.tree("observations", self.spec.blank_observations(1))
        episode = Episode(
            observation={name: values[STREAM] for name, values in observations.items()},
            actions=list(saved.arrays[f"actions/{STREAM}"]),
            **header["episodes"][STREAM],
        )
        return self.collector.restore(episode)

    def close(self) -> None:
        if self._replay is not None:
            self._replay.close()
        self.env.close()

    def _open(self, directory: Path, position: Position) -> None:
        config, seed = self.config, derive_seed(self.config.seed, Purpose.BATCHES)
        self._replay = Replay(
            directory, position, self.spec, self.agent.batch_spec, config.replay, seed
        )
        self.collector = Collector(self.env, self._replay, config.seed, self.timer)

    def _choose_action(self) -> NDArray[np.float32]:
        if self.step < self.seed_steps:
            seed = derive_seed(self.config.seed, Purpose.RANDOM_ACTIONS, self.step)
            uniform = np.random.default_rng(seed).uniform(-1, 1, self.spec.action_size)
            return uniform.astype(np.float32)
        observation = self.collector.episode.observation
        action = self.policy.act(self.learner.policy_params, observation, self.step)
        if not np.isfinite(action).all():
            self.check_metrics()  # A loss that failed first is the better clue.
            raise DivergedError("the action", self.frame)
        return action
