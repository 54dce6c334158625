"""A run on a dataset takes no steps, so it counts each update as one."""

import contextlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from drqv2.agents.parts.base import Preset
from drqv2.agents.parts.wrapper import standardizes
from drqv2.config.schema import Config
from drqv2.datasets.dataset import datasets_in
from drqv2.envs.factory import environment_of
from drqv2.errors import UserError
from drqv2.modes import placement
from drqv2.modes.base import Mode
from drqv2.replay.base import Replay
from drqv2.reporting.timer import StageTimer
from drqv2.runs.checkpoints import Saved
from drqv2.sampling.draws import Draws
from drqv2.sampling.queue import queues_of
from drqv2.specs import Spec
from drqv2.training.clock import Clock, clock_of_updates
from drqv2.training.learner import Learner
from drqv2.training.source import Episode, Source

_EVALUATIONS = 10  # In a run of the preset's length.
_ONLINE_ONLY = {"frames", "seed_frames", "updates_per_step", "first_updates", "stagger_frames"}
_ONLINE_ONLY |= {"eval_in_training_env", "replay.capacity", "replay.lag", "random_start"}
_ONLINE_ONLY |= {"offline_updates"}


class Offline(Source):
    @property
    def schedule_step(self) -> None:
        return None

    def updates_by(self, step: int) -> int:
        return step

    def updates_due(self, done: int) -> int:
        """One at a time where a whole group would pass a point at which something is due."""
        group = self._learner.group
        return self.step + (group if self.room >= group else 1) - done

    def finish(self) -> list[Episode]:
        self.step = self._learner.updates
        return []


class OnDataset(Mode):
    replay_name = "dataset"

    @classmethod
    def clock(cls, config: Config) -> Clock:
        return clock_of_updates(config)

    @classmethod
    def given(cls, config: Config, given: Mapping[str, Any]) -> dict[str, Any]:
        if config.eval_in_training_env:  # It chooses defaults, and so never counts as changed.
            raise UserError(cls.refusal_of("eval_in_training_env"))
        datasets = datasets_in("dataset", config.dataset)
        given = datasets[0].settings(given) | dict(given)
        for dataset in datasets:
            dataset.check_repeat_is_known(given["task"], given)
        return super().given(config, given)

    @classmethod
    def fast(cls, paper: Config, fast: Preset) -> Preset:
        """Its images are drawn already, and it has no episodes to stagger."""
        return {k: x for k, x in fast.items() if k not in ("env.shadow_size", "stagger_frames")}

    @classmethod
    def defaults(cls, config: Config, preset: Preset) -> Preset:
        usual = config.updated(preset)  # An online agent makes as many updates as it would online.
        online = math.ceil(usual.frames / usual.env.action_repeat * usual.updates_per_step)
        every = math.ceil(preset.get("updates", online) / _EVALUATIONS)
        return {"updates": online} | preset | {"eval_every": every, "checkpoint_every": every}

    @classmethod
    def check(cls, config: Config) -> None:
        if config.distributed.actors:
            raise UserError("A run on a --dataset plays no frames. Leave out --distributed.actors.")
        if config.replay.backend != "local":
            raise UserError("A --dataset is read where it lies. Leave out --replay.backend.")
        if config.exploration != "none":
            raise UserError("A run on a --dataset cannot explore. Leave out --exploration.")
        placement.check_processes(config)

    @classmethod
    def refusal_of(cls, name: str) -> str:
        if name in _ONLINE_ONLY:
            return (
                f"{name} has no effect with --dataset, which plays no frames and draws from all of "
                "the data. Leave it out: --updates is the run's length."
            )
        return "" if name == "updates" else super().refusal_of(name)

    def __init__(self, config: Config, stack: contextlib.ExitStack, like: Self | None) -> None:
        self._data = datasets_in("dataset", config.dataset)
        super().__init__(config, stack, like)
        self.datasets = {"dataset": self._data} | self.datasets
        self.may_reset = False  # The evaluation's environment may be the one robot.

    def open(self) -> Spec:
        if not self.config.task:
            return self._data[0].spec(self.config)
        if self.config.eval_episodes:
            return super().open()
        with contextlib.closing(environment_of(self.config)) as env:  # For the actions' range.
            spec: Spec = env.spec
            return spec

    def check_draws(self, draws: Draws) -> None:
        if queues_of(draws):
            name = self.config.agent.name
            raise UserError(f"{name} learns only from its own new steps. Leave out --dataset.")

    def source(self, agent: Any, spec: Spec, draws: Draws) -> Source:
        return Offline(self.config, self.clock(self.config), StageTimer())

    def updates_per_dispatch(self, draws: Draws) -> int:
        return self._largest_dispatch(draws)

    def replay(self, learner: Learner, part: Draws, folder: Path, saved: Saved | None) -> Replay:
        data = placement.open_dataset(self._data, learner, part, self.config)
        self.stack.callback(data.close)
        # Weights from another run come with the scale of the inputs that they learned on.
        agent: Any = learner.agent
        if standardizes(agent) and not (saved or self.config.inherits_policy):
            learner.state = agent.standardized(learner.state, data.moments())
        return data

    def bytes_on_device(self, spec: Spec) -> int:
        return 0

    def steps_on_disk(self) -> float:
        return 0

    def subject(self) -> str:
        return f"{self.config.dataset} for {self.config.task or 'no task'}"
