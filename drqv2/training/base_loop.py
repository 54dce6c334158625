"""What every loop shares, and all that a run knows of one."""

import abc
import contextlib
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax

from drqv2.agents.base import Agent
from drqv2.batch import Batch, mix_batches
from drqv2.config.schema import Config
from drqv2.data.datasets import datasets_of
from drqv2.envs.batch_pool import make_pool
from drqv2.envs.pool import EnvironmentPool
from drqv2.errors import DivergedError, UserError
from drqv2.experiment.placement import open_dataset
from drqv2.kernels.library import xla_only
from drqv2.replay.fixed import FixedReplay
from drqv2.replay.online import Position, Replay
from drqv2.reporting.timer import StageTimer
from drqv2.runs.checkpoints import Saved
from drqv2.specs import BatchSpec, Spec
from drqv2.system.device import start_jax
from drqv2.training.evaluation import open_evaluation_envs
from drqv2.training.evaluation_mode import in_background
from drqv2.training.learner import Learner
from drqv2.training.policy import Policy
from drqv2.training.sources.collector import Episode

OUT_OF_MEMORY = (
    "Use --replay.location=disk, a lower --updates_per_dispatch or --replay.prefetch_depth, or in "
    "a new run a lower --agent.batch_size or --env.image_size."
)
_UPDATES_PER_GPU_DISPATCH = 8


class ActorsLap(NamedTuple):
    figures: dict[str, float | None]  # None where nothing came to measure.
    stages: dict[str, float]  # As shares of the actors' time.


class BaseLoop(abc.ABC):
    """Making one is quick, and finds the settings' last mistakes. `compile` is the long work."""

    spec: Spec
    agent: Agent
    replay: Replay | FixedReplay  # From `start` or `restore` on.
    renderer_description: str
    evaluation_envs: EnvironmentPool | None = None  # If evaluation is to make none of its own.

    def __init__(self, config: Config, workers: bool, stages: tuple[str, ...] = ()) -> None:
        self.config, self.datasets = config, datasets_of(config)
        start_jax(config.device)
        self.evaluates_in_background = in_background(config)
        self.timer = StageTimer(workers, stages)
        self._demos: FixedReplay | None = None
        self._closing = contextlib.ExitStack()

    @property
    @abc.abstractmethod
    def frame(self) -> int:
        """How far the run has come, in `config.unit`s."""

    @property
    @abc.abstractmethod
    def step(self) -> int:
        """The same, as the agent's schedules count."""

    @property
    @abc.abstractmethod
    def updates_pending(self) -> int:
        """How many the next tick makes."""

    @property
    def episodes_ended(self) -> int:
        return 0

    @property
    def physics_errors(self) -> int:
        return 0

    @property
    def has_started(self) -> bool:
        """Whether all that feeds it is at work."""
        return True

    @abc.abstractmethod
    def start(self, replay_directory: Path) -> None: ...

    @abc.abstractmethod
    def tick(self) -> list[Episode]:
        """The smallest piece of training. Returns the episodes that ended."""

    def after_evaluation(self) -> None:
        """Takes back the environments that evaluation borrowed."""
        return

    def actors_lap(self, wall: float, stages: dict[str, float]) -> ActorsLap:
        """Call it with each of the timer's laps. It is empty if the run has no actors."""
        return ActorsLap({}, {})

    def retain(self, positions: Iterable[Position]) -> None:
        """Frees the disk of the steps that no checkpoint needs."""
        return

    def compile(self) -> None:
        config, on_cpu = self.config, jax.default_backend() == "cpu"
        most = config.updates_per_dispatch or (1 if on_cpu else _UPDATES_PER_GPU_DISPATCH)
        due = most if config.dataset else math.floor(config.num_envs * config.updates_per_step)
        self.group = max(1, min(most, due))
        with xla_only(config.xla_only):
            self.learner = Learner(
                self.agent, self.spec, config.seed, config.deterministic, self.group
            )

    def make_policy(self, explore: bool) -> Policy:
        return Policy(self.agent, self.spec, self.learner.policy_params, self.config, explore)

    def take(self, count: int) -> Batch:
        """The next batches. Demonstrations come last in each."""
        batches = self.replay.take(count)
        return mix_batches(batches, self._demos.take(count)) if self._demos else batches

    def check_metrics(self) -> None:
        means = self.learner.metric_means()
        if failed := [name for name, mean in means.items() if not math.isfinite(mean)]:
            losses = " and ".join(name for name in failed if "loss" in name)
            raise DivergedError(losses or failed[0], self.config.at(self.frame))

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The JSON and the arrays that `restore` needs."""
        sums, count = self.learner.metric_sums()
        header = {
            "updates": self.learner.updates,
            "metrics": {"sums": sums, "count": count},
            **{flag: dataset.manifest.to_json() for flag, dataset in self.datasets.items()},
        }
        return header, {"agent": self.learner.state}

    def restore(self, replay_directory: Path, saved: Saved) -> list[Episode]:
        """Returns the episodes that could not be continued, and should be logged."""
        learner = self.learner
        learner.updates = saved.header["updates"]
        # Copied, since the update overwrites its state in place.
        learner.state = jax.tree.map(jax.numpy.array, saved.tree("agent", learner.state))
        learner.reset_metrics(**saved.header["metrics"])
        return []

    def close(self) -> None:
        self._closing.close()

    def _open_evaluation_envs(self) -> Spec:
        """For a loop that steps none of its own. If it evaluates in none, one is made and shut."""
        config = self.config
        inline = config.eval_episodes > 0 and not self.evaluates_in_background
        with contextlib.ExitStack() as passing:
            envs = open_evaluation_envs(config) if inline else make_pool(config, 1)
            (self._closing if inline else passing).callback(envs.close)
            self.evaluation_envs = envs if inline else None
            self.renderer_description = envs.renderer_description
            if config.eval_episodes and config.video_size and not envs.spec.images:
                envs.render(config.video_size)  # Only the videos will need the renderer.
            return envs.spec

    def _check_datasets(self) -> None:
        for dataset in self.datasets.values():
            dataset.check_fits(self.spec, self.config)
        if self.config.demos and not 0 < self._demos_per_batch < self.agent.batch_spec.size:
            raise UserError(
                f"A demo_share of {self.config.demo_share} gives the demonstrations "
                f"{self._demos_per_batch} of a batch's {self.agent.batch_spec.size} samples. Leave "
                "at least one to each side. To learn from them alone, use --dataset."
            )

    @property
    def _demos_per_batch(self) -> int:
        share = self.config.demo_share if self.config.demos else 0
        return round(share * self.agent.batch_spec.size)

    def _open_demos(self) -> BatchSpec:
        """Returns the part of a batch that they leave."""
        whole, count = self.agent.batch_spec, self._demos_per_batch
        if count:
            self._demos = self._open_dataset("demos", whole._replace(size=count))
        return whole._replace(size=whole.size - count)

    def _open_dataset(self, flag: str, batch_spec: BatchSpec) -> FixedReplay:
        dataset, first = self.datasets[flag], self.learner.updates
        replay = open_dataset(dataset, self.spec, batch_spec, self.config, self.group, first)
        self._closing.callback(replay.close)
        dataset.warn_of_raw_actions(self.spec, *replay.action_range())
        return replay
