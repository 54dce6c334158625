"""A replay that draws its batches from its own store, repeatably."""

import collections
import contextlib
import itertools
import math
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from drqv2.batch import Batch
from drqv2.config.schema import ReplayConfig
from drqv2.errors import EmptyReplayError
from drqv2.replay.base import Position
from drqv2.replay.device import DeviceBatches
from drqv2.replay.disk import DiskBatches
from drqv2.replay.online import OnlineReplay
from drqv2.replay.sampler import SAMPLES_PER_PLAN, Sampler
from drqv2.specs import BatchSpec, Spec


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
        batch_spec: BatchSpec,
        config: ReplayConfig,
        seed: int,
        streams: int = 1,
        device_steps: int = 0,
    ) -> None:
        self.location = "device" if device_steps else "disk"
        self._lag, threads = config.lag, max(config.prefetch_threads, 1)
        super().__init__(directory, position)
        store = self._store
        self._sampler = Sampler(store, batch_spec, spec.frame_stack, config.capacity, seed, streams)
        self._batches: DeviceBatches | DiskBatches
        try:
            if device_steps:
                self._batches = DeviceBatches(store, device_steps, threads)
            else:
                self._batches = DiskBatches(self._sampler, threads, config.prefetch_depth)
        except BaseException:
            store.close()
            raise
        self._taken: int = position["batches"]
        self._as_of = collections.deque[int](position["as_of"])  # For each of the next batches.
        self._planned = 0  # How many of those have been requested.
        self._ahead = 0 if device_steps else config.prefetch_depth

    def add(self, stream: int, action: NDArray[Any] | None, timestep: Any) -> None:
        super().add(stream, action, timestep)
        if isinstance(self._batches, DeviceBatches):
            self._batches.remember(self._store.rows.stop - 1, timestep.observation)
        oldest_as_of = self._as_of[0] if self._as_of else self._store.steps.stop
        self._store.evict(self._sampler.oldest_needed(oldest_as_of))

    def take(self, count: int) -> Batch:
        known = self._lag + count
        self._as_of.extend([self._store.steps.stop] * (known - len(self._as_of)))
        try:
            while self._planned < min(count + self._ahead, known):
                self._request_more()
        except EmptyReplayError:  # Another try should see the steps that have come since.
            self._as_of = collections.deque(itertools.islice(self._as_of, self._planned))
            raise
        for _ in range(count):
            self._as_of.popleft()
        self._taken, self._planned = self._taken + count, self._planned - count
        return self._batches.take(count)

    def prepare(self, count: int) -> None:
        with contextlib.suppress(EmptyReplayError):  # `take` reports it.
            while self._planned < min(count + self._ahead, len(self._as_of)):
                self._request_more()

    def commit(self) -> Position:
        return {**super().commit(), "batches": self._taken, "as_of": list(self._as_of)}

    def close(self) -> None:
        self._batches.close()
        super().close()

    def _request_more(self) -> None:
        most = math.ceil(SAMPLES_PER_PLAN / self._sampler.batch_spec.size)
        known = enumerate(self._as_of, self._taken)
        requests = list(itertools.islice(known, self._planned, self._planned + most))
        self._batches.request(self._sampler.plan(requests))
        self._planned += len(requests)
