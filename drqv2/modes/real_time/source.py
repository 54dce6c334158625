"""A controller steps the robot, and the learner updates for as long as no step is waiting."""

import logging
import math
import statistics
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import dm_env
import jax
import numpy as np

from drqv2.config.schema import Config
from drqv2.envs.corrections import corrected
from drqv2.envs.rewards import RewardVector
from drqv2.errors import ControllerError
from drqv2.modes.real_time.journal import JournalReader, Layout, Row
from drqv2.modes.real_time.link import ControllerLink
from drqv2.modes.real_time.messages import News, Start
from drqv2.replay.base import Replay
from drqv2.reporting.timer import StageTimer
from drqv2.runs.checkpoints import Saved
from drqv2.specs import OBJECTIVES
from drqv2.training.clock import Clock
from drqv2.training.source import Episode, Lap, Source

_log = logging.getLogger(__name__)
STAGES = ("waiting_for_robot", "publishing")
UPDATES_BEFORE = "step.updates"  # Among a step's extras: those made before it was stored.
_POLL_SECONDS = 0.005
_PUBLISHING_SHARE = 0.05  # Of the learner's time, at most.
_SILENT_STALLS = 5  # In an episode. The controller's own watch must then be stuck too.
_MANY_LATE = 0.05


class Robot(Source):
    """A tick makes one update, if the steps so far allow it, and stores all that have come."""

    def __init__(
        self, config: Config, clock: Clock, timer: StageTimer, link: ControllerLink
    ) -> None:
        super().__init__(config, clock, timer)
        self._link, self._episode = link, Episode(0, -1)
        self._is_going = self._in_episode = self._has_warned = self._is_signalled = False
        self._published, self._newest_at, self._next_publication = -1, 0.0, 0.0
        self._timings: list[tuple[bool, float, float]] = []  # Since the last lap.
        self._journal: JournalReader | None = None

    def open_journal(self, folder: Path, saved: Saved | None) -> JournalReader:
        learner, self._folder = self._learner, folder
        recorded = {name: x for name, x in learner.draws.extras.items() if name != OBJECTIVES}
        row = saved.header["journal_row"] if saved else 0
        self._journal = JournalReader(folder, Layout(learner.spec, recorded), row)
        return self._journal

    def start(self, replay: Replay, saved: Saved | None) -> list[Episode]:
        """First stores the steps that were taken after the checkpoint."""
        assert self._journal
        self._replay, before = replay, self.step
        if saved:
            self._episode = Episode(0, **saved.header["episode"])
        ended = self._store_new_rows()
        self._journal.set_damage_aside()
        if self.step > before:
            _log.info(f"The journal has {self.step - before:,} steps from after the checkpoint.")
        self._timings, self._lap_start = [], (self.step, self._learner.updates)
        self._in_episode = False
        return ended

    def begin(self) -> bool:
        assert self._journal
        if not self._is_going:  # Only now is all compiled, and the run saved.
            self._is_going = True
            self._publish()
            self._link.send(
                Start(self._folder.absolute(), self._journal.row, self.step, self.episodes_begun)
            )
        self._updates_before = self._learner.updates
        return True

    def updates_due(self, done: int) -> int:
        return min(super().updates_due(done), self._updates_before + 1 - done)

    def finish(self) -> list[Episode]:
        with self.timer.stage("updating"):
            self._learner.wait()
        if self._learner.updates == self._updates_before:
            with self.timer.stage("waiting_for_robot"):
                time.sleep(_POLL_SECONDS)
        has_ended, before = self._link.has_ended, self.step  # So that no row comes after this read.
        ended = self._store_new_rows()
        if self.step > before:
            self._publish()
        elif not self._is_signalled and (has_ended or self._is_silent):
            # A silent one may be closing the robot, for which `close` leaves it time.
            raise ControllerError(self._link.close() or "The controller gave no more steps.")
        return ended

    def on_signal(self) -> None:
        self._is_signalled = True
        self._link.send(None)

    def halt(self) -> list[Episode]:
        if not self._link.is_closed and (failure := self._link.close()):
            _log.warning(failure)
        return self._store_new_rows()

    @property
    def episodes_begun(self) -> int:
        return self._episode.number + 1

    @property
    def episodes_ended(self) -> int:
        return self.episodes_begun - self._in_episode

    def lap(self, wall: float, stages: dict[str, float]) -> Lap:
        timings, self._timings = self._timings, []
        (step, updates), self._lap_start = self._lap_start, (self.step, self._learner.updates)
        figures: dict[str, float | None] = dict.fromkeys(
            ("late_steps", "act_seconds_p99", "updates_per_step", "policy_age")
        )
        if timings:
            late, seconds, ages = zip(*timings, strict=True)
            self._warn_if_often(sum(late), len(late))
            rate = (self._learner.updates - updates) / (self.step - step)
            values = sum(late), float(np.quantile(seconds, 0.99)), rate, statistics.fmean(ages)
            figures = {name: round(x, 5) for name, x in zip(figures, values, strict=True)}
        return Lap(figures, {})

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Any]]:
        assert self._journal
        own = {"journal_row": self._journal.row, "episode": self._episode.progress}
        return super().snapshot()[0] | own, {}

    def retain(self, headers: Collection[Mapping[str, Any]]) -> None:
        assert self._journal
        self._journal.discard_before(min((each["journal_row"] for each in headers), default=0))

    @property
    def _is_silent(self) -> bool:
        patience = _SILENT_STALLS * self.config.stall_seconds + 1 / self.config.control_rate
        return self._in_episode and time.monotonic() > self._heard_at + patience

    def _store_new_rows(self) -> list[Episode]:
        assert self._journal
        ended = []
        with self.timer.stage("storing"):
            for row in self._journal.rows():
                if row.after_physics_error:
                    self.physics_errors += 1
                    ended.append(self._episode)
                self._store(row)
                self._in_episode, self._heard_at = not row.last, time.monotonic()
                if row.last:
                    self._episode.values = dict(row.values)
                    ended.append(self._episode)
        return ended

    def _store(self, row: Row) -> None:
        if row.action is None:
            self._episode = Episode(0, row.episode)
            self._replay.add(0, None, dm_env.restart(row.observation))
            return
        reward = RewardVector(row.reward) if isinstance(row.reward, list) else row.reward
        kind = dm_env.StepType.LAST if row.last else dm_env.StepType.MID
        timestep = dm_env.TimeStep(kind, reward, row.discount, row.observation)
        extras = {**row.recorded, UPDATES_BEFORE: np.array(self._learner.updates)}
        executed = row.action if row.corrected else None
        self._replay.add(0, row.action, corrected(timestep, executed), extras)
        self.step, self._episode.steps = self.step + 1, self._episode.steps + 1
        self._episode.reward, self._episode.last_frame = self._episode.reward + reward, self.frame
        self._timings.append((row.late, row.act_seconds, row.policy_age))

    def _publish(self) -> None:
        learner, now, weights = self._learner, time.monotonic(), None
        if self._link.is_busy and self._published >= 0:
            return
        with self.timer.stage("publishing"):
            if learner.updates > self._published and now >= self._next_publication:
                # Copied, since the next update overwrites them.
                weights = [np.array(x) for x in jax.tree.leaves(learner.policy_params)]
                self._published = learner.updates
                self._next_publication = now + (time.monotonic() - now) / _PUBLISHING_SHARE
            if self._published == learner.updates:
                self._newest_at = now
            self._link.send(News(self.step, weights, self._newest_at))

    def _warn_if_often(self, late: int, steps: int) -> None:
        if late > math.ceil(_MANY_LATE * steps) and not self._has_warned:
            self._has_warned = True
            _log.warning(
                f"{late} of the last {steps} steps were late. The environment's step must return "
                f"within {1000 / self.config.control_rate:.3g} ms, less the time to act."
            )
