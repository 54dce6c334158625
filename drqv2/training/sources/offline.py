"""The offline loop: updates on a dataset. It counts them where the online loop counts frames."""

import contextlib
from pathlib import Path

from drqv2.agents.base import Standardizer
from drqv2.agents.registry import make_agent
from drqv2.config.schema import Config
from drqv2.envs.factory import environment_of
from drqv2.replay.fixed import FixedReplay
from drqv2.runs.checkpoints import Saved
from drqv2.runs.provenance import NO_RENDERER
from drqv2.specs import Spec
from drqv2.training.base_loop import BaseLoop
from drqv2.training.sources.collector import Episode


class OfflineLoop(BaseLoop):
    replay: FixedReplay
    renderer_description = NO_RENDERER

    def __init__(self, config: Config) -> None:
        super().__init__(config, workers=False)
        try:
            self.spec = self._meet_task() if config.task else self.datasets["dataset"].spec(config)
            self.agent = make_agent(config, self.spec)
            self._check_datasets()
        except BaseException:
            self.close()
            raise

    @property
    def frame(self) -> int:
        return self.learner.updates

    @property
    def step(self) -> int:
        return self.learner.updates

    @property
    def updates_pending(self) -> int:
        """One at a time where a whole group would pass a point at which something is due."""
        c = self.config
        intervals = (c.eval_every, c.log_every, c.checkpoint_every, c.keep_every, c.updates)
        room = min(every - self.frame % every for every in intervals if every)
        return self.group if room >= self.group else 1

    def start(self, replay_directory: Path) -> None:
        self.replay = self._open_dataset("dataset", self._open_demos())
        # Weights from another run come with the scale of the inputs that they learned on.
        if isinstance(self.agent, Standardizer) and not self.config.inherits_policy:
            self.learner.state = self.agent.standardized(self.learner.state, self.replay.moments())

    def tick(self) -> list[Episode]:
        with self.timer.stage("waiting_for_batch"):
            batches = self.take(self.updates_pending)
        with self.timer.stage("updating"):
            self.learner.wait()  # Only now, so that fetching overlaps the update before.
            self.learner.update(batches, step=None)
        return []

    def restore(self, replay_directory: Path, saved: Saved) -> list[Episode]:
        super().restore(replay_directory, saved)
        self.replay = self._open_dataset("dataset", self._open_demos())
        return []

    def _meet_task(self) -> Spec:
        config = self.config
        if not config.eval_episodes:  # The policy still needs the task's range of actions.
            with contextlib.closing(environment_of(config)) as env:
                spec: Spec = env.spec
                return spec
        return self._open_evaluation_envs()
