"""A replay that draws its batches from its own store, repeatably."""

import collections
import contextlib
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from drqv2.config.schema import ReplayConfig
from drqv2.errors import EmptyReplayError
from drqv2.replay.base import NO_EXTRAS, Extras, Position
from drqv2.replay.feedback import open_feed
from drqv2.replay.online import OnlineReplay
from drqv2.sampling.draws import Draws, Samples
from drqv2.sampling.queue import queues_of
from drqv2.sampling.report import Report
from drqv2.specs import OBJECTIVES, Spec


class LocalReplay(OnlineReplay):
    """Batch k is drawn from the store as it stood when batch k - lag was taken.

    So threads can build batches ahead, and their number and timing change nothing. Nor does
    `device_steps`, which asks for a copy of so many steps' images on the device.
    """

    def __init__(
        self,
        directory: Path,
        position: Position,
        spec: Spec,
        draws: Draws,
        config: ReplayConfig,
        seed: int,
        streams: int = 1,
        device_steps: int = 0,
    ) -> None:
        super().__init__(directory, position)
        self._needs_objectives = OBJECTIVES in draws.extras
        self._needs_own_actions = bool(queues_of(draws))
        how = spec.frame_stack, config, seed, streams, position["batches"], device_steps
        try:
            self._feed = open_feed(self._store, draws, *how)
        except BaseException:
            self._store.close()
            raise
        self._lag = config.lag
        self._as_of = collections.deque[int](position["as_of"])  # For each of the next batches.

    @property
    def location(self) -> str:
        return self._feed.location

    def add(
        self, stream: int, action: NDArray[Any] | None, timestep: Any, extras: Extras = NO_EXTRAS
    ) -> None:
        super().add(stream, action, timestep, extras)
        self._feed.remember(timestep.observation)
        oldest_as_of = self._as_of[0] if self._as_of else self._store.steps.stop
        self._store.evict(self._feed.sampler.oldest_needed(oldest_as_of))

    def take(self, count: int) -> Samples:
        self._as_of.extend([self._store.steps.stop] * (self._lag + count - len(self._as_of)))
        try:
            self._feed.plan(count, self._as_of)
        except EmptyReplayError:  # Another try should see the steps that have come since.
            self._as_of = collections.deque(itertools.islice(self._as_of, self._feed.planned))
            raise
        for _ in range(count):
            self._as_of.popleft()
        return self._feed.take(count)

    def prepare(self, count: int) -> None:
        with contextlib.suppress(EmptyReplayError):  # `take` reports it.
            self._feed.plan(count, self._as_of)

    def prioritize(self, report: Report, starts: Mapping[str, int]) -> None:
        self._feed.prioritize(report, starts)

    def snapshot(self) -> dict[str, Any]:
        return self._feed.snapshot(self._as_of)

    def restore(self, saved: Mapping[str, NDArray[Any]]) -> None:
        self._feed.restore(saved)

    def commit(self) -> Position:
        return {**super().commit(), "batches": self._feed.taken, "as_of": list(self._as_of)}

    def close(self) -> None:
        self._feed.close()
        super().close()
