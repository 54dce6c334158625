"""The learner's loop when actors step the environments: update, and store what they have sent."""

import collections
import logging
from pathlib import Path
from typing import Any

from drqv2.agents.registry import make_agent
from drqv2.config.schema import Config
from drqv2.envs.pool import EnvironmentPool
from drqv2.training.checkpoints import Saved
from drqv2.training.collector import Episode
from drqv2.training.distributed.cluster import Cluster
from drqv2.training.distributed.fleet import Fleet
from drqv2.training.distributed.messages import Parcel, Round
from drqv2.training.distributed.traffic import Traffic
from drqv2.training.online_loop import OnlineLoop

_log = logging.getLogger(__name__)
_STAGES = ("waiting_for_actors", "receiving", "publishing")
_LONGEST_WAIT_SECONDS = 0.2  # Between ticks, the run answers signals.


class DistributedLoop(OnlineLoop):
    """A tick takes one step from each environment of one actor.

    So frames, updates and evaluations fall due exactly as they do in the local loop.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(config, workers=False, stages=_STAGES)
        self.episodes = [Episode(env, 0) for env in range(config.total_envs)]
        self._rounds: collections.deque[Round] = collections.deque()  # Of the open parcel.
        self._ended: list[Episode] = []  # Not yet returned.
        self._physics_errors, self._traffic = 0, Traffic(config)
        try:
            self._meet_task()
            self.agent = make_agent(config, self.spec)
            self._check_settings()
            cluster = Cluster(config)
            self._closing.callback(cluster.close)
            self.fleet = Fleet(cluster, config, self.spec, self.renderer_description, self._restart)
        except BaseException:
            self.close()
            raise

    @property
    def has_started(self) -> bool:
        return self.fleet.has_started

    @property
    def episodes_ended(self) -> int:
        return sum(episode.number for episode in self.episodes)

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
            self._version = parcel.version
            self._traffic.note_parcel(parcel)
        if self._rounds:
            self._dispatch_updates()
            with self.timer.stage("storing"):  # While the device updates.
                self._store(self._rounds.popleft())
            self._end_tick()
            self._traffic.note_lag(self.learner.updates - self._version)
        ended, self._ended = self._ended, []
        return ended

    def actor_figures(self, wall: float, stages: dict[str, float]) -> dict[str, Any]:
        return self._traffic.lap(wall, stages) | {"actors_replaced": self.fleet.replaced}

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Any]]:
        header, trees = self._snapshot(self.episodes)
        return header | {"actors_replaced": self.fleet.replaced}, trees

    def restore(self, replay_directory: Path, saved: Saved) -> list[Episode]:
        super().restore(replay_directory, saved)
        header = saved.header
        self.episodes = [Episode(env, **each) for env, each in enumerate(header["episodes"])]
        self._physics_errors = header["physics_errors"]
        self.fleet.replaced = header["actors_replaced"]
        self._start_actors()
        cut, self._ended = self._ended, []
        if cut:
            _log.info("The actors' episodes under way are truncated.")
        return cut

    def _meet_task(self) -> None:
        """Here first, where a mistake in the task is found at once. Evaluation stays here too."""
        config = self.config
        envs = EnvironmentPool(config, max(min(config.num_envs, config.eval_episodes), 1))
        self.spec, self.renderer_description = envs.spec, envs.renderer_description
        if not config.eval_episodes:
            envs.close()
            return
        self._closing.callback(envs.close)
        self.evaluation_envs = envs
        if config.video_size and not self.spec.images:
            envs.render(config.video_size)  # Only the videos will need the renderer.

    def _start_actors(self) -> None:
        self.fleet.publish(self.learner.policy_params, self.learner.updates)
        self.fleet.start(self.step)

    def _restart(self, actor: int) -> list[int]:
        """The replay takes a stream's next reset for a truncation."""
        envs = range(actor * self.config.num_envs, (actor + 1) * self.config.num_envs)
        self._end([self.episodes[env] for env in envs if self.episodes[env].steps])
        return [self.episodes[env].number for env in envs]

    def _receive(self) -> Parcel | None:
        stage, learner, fleet = self.timer.stage, self.learner, self.fleet
        if learner.updates - fleet.version >= self.config.distributed.publish_every:
            with stage("publishing"):
                self.check_metrics()
                fleet.publish(learner.policy_params, learner.updates)
        with stage("waiting_for_actors"):
            fleet.wait(_LONGEST_WAIT_SECONDS)
        with stage("receiving"):
            return fleet.open(self.step)

    def _store(self, round: Round) -> None:
        for env, action, timestep in round.rows:
            self.replay.add(env, action, timestep)
            if action is not None:
                self.episodes[env].steps += 1
                self.episodes[env].reward += timestep.reward
        if round.physics_errors:
            self._physics_errors += round.physics_errors
            _log.warning(f"A physics error ended an episode at {self.config.at(self.frame)}.")
        self._end(round.ended)

    def _end(self, episodes: list[Episode]) -> None:
        self._ended += episodes
        for episode in episodes:
            self.episodes[episode.env] = Episode(episode.env, episode.number + 1)
