"""Actors on Ray step the environments, and the learner stores what they have sent."""

import collections
import logging
from typing import Any

from drqv2.config.schema import Config
from drqv2.modes.actors.fleet import Fleet
from drqv2.modes.actors.messages import Rollout, Round
from drqv2.modes.actors.traffic import Traffic
from drqv2.replay.base import Replay
from drqv2.reporting.timer import StageTimer
from drqv2.runs.checkpoints import Saved
from drqv2.training.clock import Clock
from drqv2.training.source import Episode, Lap, Source

_log = logging.getLogger(__name__)
STAGES = ("waiting_for_actors", "receiving", "publishing")
_LONGEST_WAIT_SECONDS = 0.2  # Between ticks, the run answers signals.


class Actors(Source):
    """A tick takes one step from each environment of one actor.

    So frames, updates and evaluations fall due exactly as they do with no actors.
    """

    def __init__(self, config: Config, clock: Clock, timer: StageTimer, fleet: Fleet) -> None:
        super().__init__(config, clock, timer)
        self._fleet, self._traffic = fleet, Traffic(clock.tick)
        self._rounds: collections.deque[Round] = collections.deque()  # Of the open rollout.
        self._rollouts_version = 0

    @property
    def has_started(self) -> bool:
        return self._fleet.has_started

    @property
    def episodes_ended(self) -> int:
        return sum(begun - 1 for begun in self._fleet.episodes_begun if begun)

    def start(self, replay: Replay, saved: Saved | None) -> list[Episode]:
        self._replay, learner = replay, self._learner
        if saved:
            begun = saved.header["episodes_begun"]  # The number of actors may have changed.
            self._fleet.episodes_begun[: len(begun)] = begun
            self._fleet.replaced = saved.header["actors_replaced"]
        self._fleet.publish(learner.policy_params, learner.updates)
        self._fleet.start()
        if self.step:
            _log.info("The actors' episodes under way are truncated.")
        return []

    def begin(self) -> bool:
        if not self._rounds and (rollout := self._receive()):
            self._rounds.extend(rollout.rounds)
            self._rollouts_version = rollout.version
            self._traffic.note_rollout(rollout)
        return bool(self._rounds)

    def finish(self) -> list[Episode]:
        round = self._rounds.popleft()
        with self.timer.stage("storing"):
            for env, action, timestep, extras in round.rows:
                self._replay.add(env, action, timestep, extras)
                self._fleet.episodes_begun[env] += action is None
        self.step += self.config.num_envs
        self.physics_errors += round.physics_errors
        with self.timer.stage("updating"):
            self._learner.wait()  # Or an update would count as time spent waiting for actors.
        self._traffic.note_lag(self._learner.updates - self._rollouts_version)
        return round.ended

    def lap(self, wall: float, stages: dict[str, float]) -> Lap:
        lap = self._traffic.lap(wall, stages, self._fleet.working)
        counts = {"actors_working": self._fleet.working, "actors_replaced": self._fleet.replaced}
        return lap._replace(figures=lap.figures | counts)

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Any]]:
        fleet = self._fleet
        ours = {"episodes_begun": fleet.episodes_begun, "actors_replaced": fleet.replaced}
        return super().snapshot()[0] | ours, {}

    def _receive(self) -> Rollout | None:
        stage, learner, fleet = self.timer.stage, self._learner, self._fleet
        if learner.updates - fleet.version >= self.config.distributed.publish_every:
            with stage("publishing"):
                learner.check_metrics(self.clock.at(self.frame))
                fleet.publish(learner.policy_params, learner.updates)
        with stage("waiting_for_actors"):
            fleet.wait(_LONGEST_WAIT_SECONDS)
        with stage("receiving"):
            return fleet.next_rollout(self.step)
