"""The online loop: act, dispatch the updates that are due, step the environments."""

import math
from fractions import Fraction
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from drqv2.agents.registry import make_agent
from drqv2.config.schema import Config
from drqv2.envs.pool import EnvironmentPool
from drqv2.envs.tasks import is_own_task, usual_camera
from drqv2.errors import DivergedError, UserError
from drqv2.replay.online import Position, Replay, empty_position
from drqv2.reporting.timer import StageTimer
from drqv2.training.checkpoints import Saved
from drqv2.training.collector import Collector, Episode
from drqv2.training.device import start_jax
from drqv2.training.learner import Learner
from drqv2.training.placement import check_backend, open_replay
from drqv2.training.policy import Policy
from drqv2.training.seeds import Purpose, derive_seed

OUT_OF_MEMORY = (
    "Use --replay.location=disk, a lower --updates_per_dispatch or --replay.prefetch_depth, or in "
    "a new run a lower --agent.batch_size."
)
_UPDATES_PER_GPU_DISPATCH = 8


class Loop:
    """Making one is quick, and finds the settings' last mistakes. `compile` is the long work."""

    def __init__(self, config: Config) -> None:
        start_jax(config.device)
        self.config, self.step, self.timer = config, 0, StageTimer(workers=config.num_envs > 1)
        self.seed_steps = math.ceil(config.seed_frames / config.env.action_repeat)
        self._updates_per_step = Fraction(str(config.updates_per_step)).as_integer_ratio()
        self._replay: Replay | None = None
        self.envs = EnvironmentPool(config, config.num_envs, lambda: self.timer.stage("rendering"))
        try:
            self.spec = self.envs.spec
            self.agent = make_agent(config, self.spec)
            self._check_window()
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
    def updates_pending(self) -> int:
        """How many the next tick makes. The first come with the first step after seeding."""
        steps, (updates, per_steps) = self.step - self.seed_steps, self._updates_per_step
        due = steps * updates // per_steps + self.config.first_updates if steps >= 0 else 0
        return due - self.learner.updates

    @property
    def replay(self) -> Replay:
        assert self._replay is not None, "Call start or restore first."
        return self._replay

    def compile(self) -> None:
        config, on_cpu = self.config, jax.default_backend() == "cpu"
        most = config.updates_per_dispatch or (1 if on_cpu else _UPDATES_PER_GPU_DISPATCH)
        self.group = max(1, min(most, math.floor(config.num_envs * config.updates_per_step)))
        self.learner = Learner(self.agent, self.spec, config.seed, config.deterministic, self.group)
        self.policy = self.make_policy(explore=True)

    def make_policy(self, explore: bool) -> Policy:
        return Policy(self.agent, self.spec, self.learner.policy_params, self.config, explore)

    def start(self, replay_directory: Path) -> None:
        config = self.config
        source = {"task": config.task, "action_repeat": config.env.action_repeat}
        if config.env.arguments:
            source["arguments"] = config.env.arguments
        if self.spec.images and not is_own_task(config.task):
            camera = config.env.camera or usual_camera(config.task)
            source |= {"camera": camera, "renderer": config.renderer}
        self._open(replay_directory, empty_position(self.spec, source))
        self.collector.next_episodes(range(config.num_envs))

    def tick(self) -> list[Episode]:
        """Takes one step in each environment. Returns the episodes that ended."""
        stage = self.timer.stage
        with stage("acting"):
            actions = self._choose_actions()
        self.collector.begin_step(actions)
        while pending := self.updates_pending:
            with stage("waiting_for_batch"):
                batches = self.replay.take(self.group if pending >= self.group else 1)
            with stage("updating"):
                self.learner.update(batches, self.step)
        ended = self.collector.end_step()  # While the device updates.
        self.step += self.config.num_envs
        with stage("updating"):  # The next actions need the new weights, so this wait is free.
            self.learner.wait()
        return ended

    def check_metrics(self) -> None:
        means = self.learner.metric_means()
        if failed := [name for name, mean in means.items() if not math.isfinite(mean)]:
            losses = " and ".join(name for name in failed if "loss" in name)
            raise DivergedError(losses or failed[0], self.frame)

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Commits the replay. Returns the JSON and the arrays that `restore` needs."""
        episodes, (sums, count) = self.collector.episodes, self.learner.metric_sums()
        header = {
            "step": self.step,
            "updates": self.learner.updates,
            "physics_errors": self.collector.physics_errors,
            "metrics": {"sums": sums, "count": count},
            "episodes": [
                {"number": e.number, "reward": e.reward, "steps": e.steps} for e in episodes
            ],
            "replay": self.replay.commit(),
        }
        size = self.spec.action_size
        trees = {
            "agent": self.learner.state,
            "carry": self.policy.carry,
            "observations": self.policy.observations,
            "actions": [np.array(e.actions, np.float32).reshape(-1, size) for e in episodes],
        }
        return header, trees

    def restore(self, replay_directory: Path, saved: Saved) -> list[int]:
        """Returns the environments that did not come back to where their episodes stood."""
        header, learner = saved.header, self.learner
        self.step, learner.updates = header["step"], header["updates"]
        # Copied, since the update overwrites its state in place.
        learner.state = jax.tree.map(jax.numpy.array, saved.tree("agent", learner.state))
        learner.reset_metrics(**header["metrics"])
        self.policy.carry = saved.tree("carry", self.policy.carry)
        self._open(replay_directory, header["replay"])
        self.collector.physics_errors = header["physics_errors"]
        episodes = []
        for env, progress in enumerate(header["episodes"]):
            actions = list(saved.arrays[f"actions/{env}"])
            episodes.append(Episode(env, actions=actions, **{"steps": len(actions), **progress}))
        observations = saved.tree("observations", self.policy.observations)
        return self.collector.restore(episodes, observations)

    def close(self) -> None:
        if self._replay is not None:
            self._replay.close()
        self.envs.close()

    def _check_window(self) -> None:
        config, window = self.config, self.agent.batch_spec.steps
        steps = window * config.num_envs
        if min(self.seed_steps, config.replay.capacity) < steps:
            raise UserError(
                f"The agent learns from windows of {window} steps. Set --seed_frames to at least "
                f"{steps * config.env.action_repeat}, and --replay.capacity to at least {steps}."
            )

    def _open(self, directory: Path, position: Position) -> None:
        config, batch_spec = self.config, self.agent.batch_spec
        self._replay = open_replay(directory, position, self.spec, batch_spec, config, self.group)
        self.collector = Collector(self.envs, self._replay, self.policy, config, self.timer)

    def _choose_actions(self) -> NDArray[np.float32]:
        if self.step < self.seed_steps:
            seed = derive_seed(self.config.seed, Purpose.RANDOM_ACTIONS, self.step)
            shape = (self.config.num_envs, self.spec.action_size)
            return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)
        actions = self.policy.act(self.learner.policy_params, self.step)
        if not np.isfinite(actions).all():
            self.check_metrics()  # A loss that failed first is the better clue.
            raise DivergedError("the action", self.frame)
        return actions
