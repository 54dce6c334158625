"""All that the loop and the run know of where steps come from."""

import abc
import dataclasses
from collections.abc import Collection, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drqv2.config.schema import Config
from drqv2.replay.base import Replay
from drqv2.reporting.timer import StageTimer
from drqv2.runs.checkpoints import Saved
from drqv2.training.clock import Clock
from drqv2.training.learner import Learner

CUT_TOO_LATE = (
    "An episode ended before --stagger_frames could cut it, so the environments may stay in step. "
    "If all episodes are that short, set it to their length in a new run."
)


@dataclasses.dataclass
class Episode:
    """All that it takes to come back to the same point of an episode."""

    env: int  # Also its stream in the replay.
    number: int
    actions: list[NDArray[np.float32]] = dataclasses.field(default_factory=list)
    reward: float = 0.0
    steps: int = 0
    values: dict[str, float] = dataclasses.field(default_factory=dict)  # Once it has ended.
    last_frame: int | None = None  # Of the run, if it has gone on since.

    @property
    def progress(self) -> dict[str, float]:
        """For a checkpoint's header."""
        return {"number": self.number, "reward": self.reward, "steps": self.steps}


class Lap(NamedTuple):
    """What a source has measured of its own processes."""

    figures: dict[str, float | None]  # None where nothing came to measure.
    stages: dict[str, float]  # As shares of their time.


class Source(abc.ABC):
    def __init__(self, config: Config, clock: Clock, timer: StageTimer) -> None:
        self.config, self.clock, self.timer = config, clock, timer
        self.step = self.physics_errors = 0
        self.room = 1  # On the clock, until the run's next log, evaluation or checkpoint.
        self._updates_per_step = Fraction(str(config.updates_per_step)).as_integer_ratio()

    @property
    def frame(self) -> int:
        return self.step * self.clock.per_step

    @property
    def schedule_step(self) -> int | None:
        """What the agent's updates are told. With None, each is told its own number."""
        return self.step

    @property
    def episodes_ended(self) -> int:
        return 0

    @property
    def has_started(self) -> bool:
        """Whether all of its processes are at work."""
        return True

    def attach(self, learner: Learner, saved: Saved | None) -> None:
        """Whatever can fail in the agent does so here, before a replay is touched."""
        self._learner = learner
        if saved:
            self.step = saved.frame // self.clock.per_step
            self.physics_errors = saved.header.get("physics_errors", 0)

    def start(self, replay: Replay, saved: Saved | None) -> list[Episode]:
        """Returns the episodes of `saved` that could not be continued."""
        return []

    def begin(self) -> bool:
        """Starts a step. Returns False if there is none to be had just now."""
        return True

    def updates_due(self, done: int) -> int:
        return max(self.updates_by(self.step) - done, 0)

    def updates_by(self, step: int) -> int:
        """The first come with the first step after seeding."""
        steps, (updates, per_steps) = step - self.config.seed_steps, self._updates_per_step
        return steps * updates // per_steps + self.config.first_updates if steps >= 0 else 0

    @abc.abstractmethod
    def finish(self) -> list[Episode]:
        """Stores and counts the step. Returns the episodes that ended."""

    def on_signal(self) -> None:
        """Hears from another thread that the run is to stop, while it may be in an update."""
        return

    def halt(self) -> list[Episode]:
        """Stops what steps by itself, and stores its last steps. Returns as `finish` does."""
        return []

    def retain(self, headers: Collection[Mapping[str, Any]]) -> None:
        """Frees the disk of what it needs for none of these checkpoints."""
        return

    def after_evaluation(self) -> None:
        """Takes back the environments that evaluation borrowed."""
        return

    def lap(self, wall: float, stages: dict[str, float]) -> Lap:
        """Call it with each of the timer's laps."""
        return Lap({}, {})

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The JSON and the arrays that it takes to go on from here."""
        return {"step": self.step, "physics_errors": self.physics_errors}, {}
