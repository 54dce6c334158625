"""The one training loop: begin a step, make the updates that are due, finish the step."""

import functools
from collections.abc import Collection, Generator, Mapping
from typing import Any

from drqv2.replay.base import Replay
from drqv2.runs.checkpoints import Saved
from drqv2.sampling.draws import Samples, mix, starts_of
from drqv2.training.learner import Learner
from drqv2.training.source import Episode, Source


class Loop:
    """Each batch has a part from each of `replays`. The source's steps go to the first."""

    def __init__(self, source: Source, replays: Mapping[str, Replay], learner: Learner) -> None:
        self.source, self.replays, self.learner = source, replays, learner
        self.replay, self.timer = next(iter(replays.values())), source.timer
        self._starts: list[dict[str, int]] = []  # Where each replay's part of each draw begins.

    @property
    def frame(self) -> int:
        return self.source.frame

    @property
    def updates_pending(self) -> int:
        return self.source.updates_due(self.learner.updates)

    def start(self, saved: Saved | None = None) -> list[Episode]:
        """Returns the episodes of `saved` that could not be continued, and should be logged."""
        return self.source.start(self.replay, saved)

    def turns(self, room: int) -> Generator[None, object, list[Episode]]:
        """A tick: the smallest piece of training. Returns the episodes that ended.

        It yields wherever the seeds of a pack must all have got so far. `room` is how far the
        source may go before the run has something to do.
        """
        self.source.room, first = room, self.learner.updates
        if not self.source.begin():
            return []
        yield
        while self.updates_pending:
            self._update(waits=self.learner.updates == first)
            yield
        with self.timer.stage("waiting_for_batch"):
            self.replay.prepare(self.learner.group)
        yield
        return self.finish()

    def tick(self) -> None:
        """For a loop that is measured, with no run around it."""
        for _ in self.turns(max(self.source.clock.length - self.frame, 1)):
            pass

    def finish(self) -> list[Episode]:
        """While the device updates."""
        return self.source.finish()

    def _update(self, waits: bool) -> None:
        """One call to the device."""
        learner, stage = self.learner, self.timer.stage
        with stage("waiting_for_batch"):
            batches = self.take(learner.group if self.updates_pending >= learner.group else 1)
        with stage("updating"):
            if waits:  # Only now, so that fetching overlaps the last tick.
                learner.wait()
            if report := learner.update(batches, self.source.schedule_step):
                for replay, starts in zip(self.replays.values(), self._starts, strict=True):
                    replay.prioritize(report, starts)

    def take(self, count: int) -> Samples:
        parts = [replay.take(count) for replay in self.replays.values()]
        self._starts = self._starts or starts_of(parts)
        batches: Samples = functools.reduce(mix, parts)
        return batches

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """A checkpoint's JSON and arrays. It also commits the replays."""
        header, trees = self.source.snapshot()
        trees |= {name: replay.snapshot() for name, replay in self.replays.items()}
        positions = {name: replay.commit() for name, replay in self.replays.items()}
        return self.learner.snapshot() | positions | header, {"agent": self.learner.state} | trees

    def retain(self, headers: Collection[Mapping[str, Any]]) -> None:
        """Frees the disk of the steps that none of these checkpoints needs."""
        self.source.retain(headers)
        for name, replay in self.replays.items():
            replay.retain(header[name] for header in headers)
