"""The one training loop: begin a step, make the updates that are due, finish the step."""

import functools
from collections.abc import Collection, Mapping
from typing import Any

from drqv2.replay.base import Replay
from drqv2.runs.checkpoints import Saved
from drqv2.sampling.draws import Delivery, mix, starts_of
from drqv2.training.learner import Learner
from drqv2.training.source import Episode, Source


class Loop:
    """Each batch has a part from each of `replays`. The source's steps go to the first."""

    def __init__(self, source: Source, replays: Mapping[str, Replay], learner: Learner) -> None:
        self.source, self.replays, self.learner = source, replays, learner
        self.replay, self.timer = next(iter(replays.values())), source.timer
        self._starts: list[dict[str, int]] = []  # Where each replay's part of each draw begins.
        self._updates_before = 0  # This tick.

    @property
    def frame(self) -> int:
        return self.source.frame

    @property
    def updates_pending(self) -> int:
        return self.source.updates_due(self.learner.updates)

    def start(self, saved: Saved | None = None) -> list[Episode]:
        """Returns the episodes of `saved` that could not be continued, and should be logged."""
        return self.source.start(self.replay, saved)

    def tick(self) -> list[Episode]:
        """The smallest piece of training. Returns the episodes that ended."""
        if not self.begin():
            return []
        while self.updates_pending:
            self.update()
        self.prepare()
        return self.source.finish()  # While the device updates.

    def begin(self) -> bool:
        self._updates_before = self.learner.updates
        return self.source.begin()

    def update(self) -> None:
        """One call to the device."""
        learner, stage = self.learner, self.timer.stage
        with stage("waiting_for_batch"):
            batches = self.take(learner.group if self.updates_pending >= learner.group else 1)
        with stage("updating"):
            # Only now, so that fetching overlaps the last tick.
            if learner.updates == self._updates_before:
                learner.wait()
            if report := learner.update(batches, self.source.schedule_step):
                for replay, starts in zip(self.replays.values(), self._starts, strict=True):
                    replay.prioritize(report, starts)

    def prepare(self) -> None:
        with self.timer.stage("waiting_for_batch"):
            self.replay.prepare(self.learner.group)

    def take(self, count: int) -> Delivery:
        parts = [replay.take(count) for replay in self.replays.values()]
        self._starts = self._starts or starts_of(parts)
        batches: Delivery = functools.reduce(mix, parts)
        return batches

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """A checkpoint's JSON and arrays. It also commits the replays."""
        header, trees = self.source.snapshot()
        trees |= {name: replay.snapshot() for name, replay in self.replays.items()}
        positions = {name: replay.commit() for name, replay in self.replays.items()}
        return self.learner.snapshot() | positions | header, {"agent": self.learner.state} | trees

    def retain(self, headers: Collection[Mapping[str, Any]]) -> None:
        """Frees the disk of the steps that none of these checkpoints needs."""
        for name, replay in self.replays.items():
            replay.retain(header[name] for header in headers)
