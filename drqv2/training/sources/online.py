"""What the loops that collect steps share: the replay, and the updates that each step earns."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

from drqv2.config.schema import Config
from drqv2.data.datasets import source_of
from drqv2.errors import UserError
from drqv2.experiment.placement import check_backend, open_replay
from drqv2.replay.online import Position, Replay, empty_position
from drqv2.runs.checkpoints import Saved
from drqv2.training.base_loop import BaseLoop
from drqv2.training.sources.collector import Episode


class OnlineLoop(BaseLoop):
    replay: Replay

    def __init__(self, config: Config, workers: bool, stages: tuple[str, ...] = ()) -> None:
        super().__init__(config, workers, stages)
        self._step = 0
        self._updates_per_step = Fraction(str(config.updates_per_step)).as_integer_ratio()

    @property
    def frame(self) -> int:
        return self.step * self.config.env.action_repeat

    @property
    def step(self) -> int:
        return self._step

    @property
    def updates_pending(self) -> int:
        """The first come with the first step after seeding."""
        steps, (updates, per_steps) = self.step - self.config.seed_steps, self._updates_per_step
        due = steps * updates // per_steps + self.config.first_updates if steps >= 0 else 0
        return due - self.learner.updates

    def retain(self, positions: Iterable[Position]) -> None:
        self.replay.retain(positions)

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Also commits the replay."""
        header, trees = super().snapshot()
        header |= {
            "step": self.step,
            "physics_errors": self.physics_errors,
            "replay": self.replay.commit(),
        }
        return header, trees

    def restore(self, replay_directory: Path, saved: Saved) -> list[Episode]:
        super().restore(replay_directory, saved)
        self._step = saved.header["step"]
        self._open_replay(replay_directory, saved.header["replay"])
        return []

    def _dispatch_updates(self) -> None:
        while pending := self.updates_pending:
            with self.timer.stage("waiting_for_batch"):
                batches = self.take(self.group if pending >= self.group else 1)
            with self.timer.stage("updating"):
                self.learner.update(batches, self.step)
        with self.timer.stage("waiting_for_batch"):
            self.replay.prepare(self.group)

    def _end_tick(self) -> None:
        self._step += self.config.num_envs
        with self.timer.stage("updating"):
            self.learner.wait()

    def _check_settings(self) -> None:
        config, window = self.config, self.agent.batch_spec.steps
        steps = window * config.total_envs
        if min(config.seed_steps, config.replay.capacity) < steps:
            raise UserError(
                f"The agent learns from windows of {window} steps. Set --seed_frames to at least "
                f"{steps * config.env.action_repeat}, and --replay.capacity to at least {steps}."
            )
        self._check_datasets()
        check_backend(config, self.spec)

    def _open_replay(self, directory: Path, position: Position | None) -> None:
        """With no `position`, a new one."""
        config, spec, batch_spec = self.config, self.spec, self._open_demos()
        position = position or empty_position(spec, source_of(config, spec))
        self.replay = open_replay(directory, position, spec, batch_spec, config, self.group)
        self._closing.callback(self.replay.close)
