"""The replay of an online run: steps go in, and batches come out on the device."""

import collections
import itertools
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from drqv2.batch import Batch
from drqv2.config.schema import ReplayConfig
from drqv2.replay.device import DeviceBatches
from drqv2.replay.disk import DiskBatches
from drqv2.replay.manifest import Manifest
from drqv2.replay.sampler import Sampler
from drqv2.replay.writer import StoreWriter
from drqv2.specs import BatchSpec, Spec

Position = Mapping[str, Any]  # JSON that a checkpoint keeps.
_SAMPLES_PER_PLAN = 16_384


def empty_position(spec: Spec, source: Mapping[str, Any]) -> Position:
    manifest = Manifest(spec.observation, spec.action_size, source)
    return {"store": manifest.to_json(), "batches": 0, "as_of": []}


class Replay:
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
        self._store = store = StoreWriter(directory, Manifest.from_json(position["store"]))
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
        """Stores a dm_env time step, and the action that led to it."""
        observation = timestep.observation
        if action is None:
            self._store.add_reset(stream, observation)
        else:
            self._store.add_step(
                stream, action, timestep.reward, timestep.discount, observation, timestep.last()
            )
        if isinstance(self._batches, DeviceBatches):
            self._batches.remember(self._store.rows.stop - 1, observation)
        oldest_as_of = self._as_of[0] if self._as_of else self._store.steps.stop
        self._store.evict(self._sampler.oldest_needed(oldest_as_of))

    def take(self, count: int) -> Batch:
        """The next batches, on the device, along a new first axis."""
        known = self._lag + count
        self._as_of.extend([self._store.steps.stop] * (known - len(self._as_of)))
        while self._planned < min(count + self._ahead, known):
            self._request_more()
        for _ in range(count):
            self._as_of.popleft()
        self._taken, self._planned = self._taken + count, self._planned - count
        return self._batches.take(count)

    def commit(self) -> Position:
        manifest = self._store.commit()
        return {"store": manifest.to_json(), "batches": self._taken, "as_of": list(self._as_of)}

    def retain(self, positions: Iterable[Position]) -> None:
        """Frees the disk of what is not needed to go on, or to return to one of `positions`."""
        self._store.retain(Manifest.from_json(position["store"]) for position in positions)

    def close(self) -> None:
        self._batches.close()
        self._store.close()

    def _request_more(self) -> None:
        most = math.ceil(_SAMPLES_PER_PLAN / self._sampler.batch_spec.size)
        known = enumerate(self._as_of, self._taken)
        requests = list(itertools.islice(known, self._planned, self._planned + most))
        self._batches.request(self._sampler.plan(requests))
        self._planned += len(requests)
