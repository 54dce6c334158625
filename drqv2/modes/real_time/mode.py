"""What --control_rate needs of the other settings, and the parts that it is made of."""

import contextlib
import dataclasses
import math
import operator
from pathlib import Path
from typing import Any

from drqv2.agents.parts.base import Preset
from drqv2.config.schema import Config, code_of_run
from drqv2.envs.tasks import is_custom_task
from drqv2.errors import UserError
from drqv2.evaluation.background import evaluates_in_background
from drqv2.modes.base import Mode
from drqv2.modes.real_time.link import ControllerLink
from drqv2.modes.real_time.source import STAGES, UPDATES_BEFORE, Robot
from drqv2.replay.base import Replay
from drqv2.reporting.timer import StageTimer
from drqv2.runs.checkpoints import Saved
from drqv2.runs.folder import RunFolder
from drqv2.sampling.draws import Draws
from drqv2.sampling.queue import queues_of
from drqv2.specs import ArraySpec, Spec
from drqv2.system.user_code import only_here
from drqv2.training.learner import Learner
from drqv2.training.source import Source

_SECONDS_BETWEEN = {"log_every": 30, "checkpoint_every": 120}
_MUST_STAY = {
    "num_envs": (1, "there is one robot"),
    "stagger_frames": (0, "there is one robot"),
    "simulator": ("host", "the device's loop keeps no time"),
    "dataset": ("", "a dataset has no robot"),
    "distributed.actors": (0, "actors wait for the learner"),
    "replay.backend": ("local", "Reverb's batches could not be replayed"),
    "env.replay_on_resume": (False, "a robot must not repeat old actions"),
    "eval_in_training_env": (False, "`drqv2 evaluate` scores a policy on the robot"),
}


class AtItsOwnPace(Mode):
    """What a run in real time shares with its replay, so that both make the same updates."""

    can_pack = False
    why_no_profile = "A run at a --control_rate keeps that rate. Leave it out."

    @classmethod
    def check(cls, config: Config) -> None:
        super().check(config)
        for name, (value, why) in _MUST_STAY.items():
            if operator.attrgetter(name)(config) != value:
                raise UserError(f"{name} does not go with a control_rate: {why}. Leave one out.")

    def updates_per_dispatch(self, draws: Draws) -> int:
        return 1

    def marks(self) -> dict[str, ArraySpec]:
        return super().marks() | {UPDATES_BEFORE: ArraySpec((), "int64")}

    def ignored(self) -> dict[str, str]:
        return {"updates_per_dispatch": "steps may come between any two updates"}


class InRealTime(AtItsOwnPace):
    @classmethod
    def fast(cls, paper: Config, fast: Preset) -> Preset:
        return {name: value for name, value in fast.items() if name not in _MUST_STAY}

    @classmethod
    def defaults(cls, config: Config, preset: Preset) -> Preset:
        """A robot exists once, so no second environment is opened for evaluations."""
        repeat = 1 if is_custom_task(config.task) else preset.get("env.action_repeat", 1)
        rate = config.control_rate * repeat
        every = {name: math.ceil(seconds * rate) for name, seconds in _SECONDS_BETWEEN.items()}
        own = {"eval_episodes": 0, "random_start": not config.demos}
        return super().defaults(config, preset) | every | own

    @classmethod
    def check(cls, config: Config) -> None:
        super().check(config)
        if config.eval_episodes and config.eval_mode == "inline":
            raise UserError("With a control_rate, evaluations run in the background. Leave that.")
        if config.env.action_repeat > 1 and is_custom_task(config.task):
            raise UserError(
                "env.action_repeat would step the robot several times at once. Leave it out, and "
                "lower --control_rate."
            )
        if why := only_here(code_of_run(config)):
            raise UserError(f"A controller cannot run this: {why}. Move that to a module.")

    @classmethod
    def refusal_of(cls, name: str) -> str:
        return "" if name == "stall_seconds" else super().refusal_of(name)

    @property
    def in_background(self) -> bool:
        return evaluates_in_background(dataclasses.replace(self.config, eval_mode="background"))

    def open(self) -> Spec:
        self._link = self.stack.enter_context(contextlib.closing(ControllerLink(self.config)))
        spec, self.renderer, self.traits = self._link.greeting()
        return spec

    def check_draws(self, draws: Draws) -> None:
        super().check_draws(draws)
        if queues_of(draws):
            raise UserError(
                f"{self.config.agent.name} must learn from each step before it takes more, and a "
                "robot does not wait. Use an agent with a replay, such as rlpd."
            )

    def source(self, agent: Any, spec: Spec, draws: Draws) -> Source:
        config = self.config
        self._robot = Robot(config, self.clock(config), StageTimer(more=STAGES), self._link)
        return self._robot

    def replay(self, learner: Learner, part: Draws, folder: Path, saved: Saved | None) -> Replay:
        replay = super().replay(learner, part, folder, saved)
        journal = self._robot.open_journal(RunFolder(folder.parent).journal, saved)
        self.stack.callback(journal.close)
        self.stack.callback(self._link.close)  # Before all that has been opened since.
        return replay

    def described(self) -> str:
        return f"Control: {self.config.control_rate:g} Hz, in a process of its own."
