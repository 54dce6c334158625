"""The learner's loop when actors step the environments: update, and store what they have sent."""

import collections
import logging
from pathlib import Path
from typing import Any

from drqv2.agents.registry import make_agent
from drqv2.config.schema import Config
from drqv2.runs.checkpoints import Saved
from drqv2.training.base_loop import ActorsLap
from drqv2.training.sources.collector import Episode
from drqv2.training.sources.online import OnlineLoop
from drqv2.training.sources.ray.cluster import Cluster
from drqv2.training.sources.ray.fleet import Fleet
from drqv2.training.sources.ray.messages import Parcel, Round
from drqv2.training.sources.ray.traffic import Traffic

_log = logging.getLogger(__name__)
_STAGES = ("waiting_for_actors", "receiving", "publishing")
_LONGEST_WAIT_SECONDS = 0.2  # Between ticks, the run answers signals.


class DistributedLoop(OnlineLoop):
    """A tick takes one step from each environment of one actor.

    So frames, updates and evaluations fall due exactly as they do in the local loop.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(config, workers=False, stages=_STAGES)
        self._episodes_begun = [0] * config.total_envs
        self._rounds: collections.deque[Round] = collections.deque()  # Of the open parcel.
        self._parcels_version = 0
        self._physics_errors, self._traffic = 0, Traffic(config.tick)
        try:
            self.spec = self._open_evaluation_envs()  # A mistake in the task is found here first.
            self.agent = make_agent(config, self.spec)
            self._check_settings()
            cluster = Cluster(config)
            self._closing.callback(cluster.close)
            renderer = self.renderer_description
            self.fleet = Fleet(cluster, config, self.spec, renderer, self._episodes_begun)
        except BaseException:
            self.close()
            raise

    @property
    def has_started(self) -> bool:
        return self.fleet.has_started

    @property
    def episodes_ended(self) -> int:
        return sum(begun - 1 for begun in self._episodes_begun if begun)

    @property
    def physics_errors(self) -> int:
        return self._physics_errors

    def start(self, replay_directory: Path) -> None:
        self._open_replay(replay_directory, None)
        self._start_actors()

    def tick(self) -> list[Episode]:
        """Makes no progress if nothing arrives in a moment."""
        if not self._rounds and (parcel := self._receive()):
            self._rounds.extend(parcel.rounds)
            self._parcels_version = parcel.version
            self._traffic.note_parcel(parcel)
        if not self._rounds:
            return []
        self._dispatch_updates()
        with self.timer.stage("storing"):  # While the device updates.
            ended = self._store(self._rounds.popleft())
        self._end_tick()
        self._traffic.note_lag(self.learner.updates - self._parcels_version)
        return ended

    def actors_lap(self, wall: float, stages: dict[str, float]) -> ActorsLap:
        lap = self._traffic.lap(wall, stages, self.fleet.working)
        counts = {"actors_working": self.fleet.working, "actors_replaced": self.fleet.replaced}
        return lap._replace(figures=lap.figures | counts)

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Any]]:
        header, trees = super().snapshot()
        ours = {"episodes_begun": self._episodes_begun, "actors_replaced": self.fleet.replaced}
        return header | ours, trees

    def restore(self, replay_directory: Path, saved: Saved) -> list[Episode]:
        super().restore(replay_directory, saved)
        begun = saved.header["episodes_begun"]
        self._episodes_begun[: len(begun)] = begun  # The number of actors may have changed.
        self._physics_errors = saved.header["physics_errors"]
        self.fleet.replaced = saved.header["actors_replaced"]
        self._start_actors()
        if self.step:
            _log.info("The actors' episodes under way are truncated.")
        return []

    def _start_actors(self) -> None:
        self.fleet.publish(self.learner.policy_params, self.learner.updates)
        self.fleet.start()

    def _receive(self) -> Parcel | None:
        stage, learner, fleet = self.timer.stage, self.learner, self.fleet
        if learner.updates - fleet.version >= self.config.distributed.publish_every:
            with stage("publishing"):
                self.check_metrics()
                fleet.publish(learner.policy_params, learner.updates)
        with stage("waiting_for_actors"):
            fleet.wait(_LONGEST_WAIT_SECONDS)
        with stage("receiving"):
            return fleet.next_parcel(self.step)

    def _store(self, round: Round) -> list[Episode]:
        for env, action, timestep in round.rows:
            self.replay.add(env, action, timestep)
            self._episodes_begun[env] += action is None
        self._physics_errors += round.physics_errors
        return round.ended
