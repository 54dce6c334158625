"""The replay of an online run: steps go in, and batches come out on the device."""

import collections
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
        self._lag, threads = config.lag, config.prefetch_threads
        self._store = store = StoreWriter(directory, Manifest.from_json(position["store"]))
        self._sampler = Sampler(store, batch_spec, spec.frame_stack, config.capacity, seed, streams)
        self._batches: DeviceBatches | DiskBatches
        try:
            if device_steps:
                self._batches = DeviceBatches(store, self._sampler, device_steps, threads)
            else:
                self._batches = DiskBatches(self._sampler, threads, config.prefetch_depth)
        except BaseException:
            store.close()
            raise
        self._taken: int = position["batches"]
        self._as_of: collections.deque[int] = collections.deque()  # For each batch requested.
        for as_of in position["as_of"]:
            self._request(as_of)

    def add(self, stream: int, action: NDArray[Any] | None, timestep: Any) -> None:
        """Stores a dm_env time step, and the action that led to it."""
        observation = timestep.observation
        if action is None:
            self._store.add_reset(stream, observation)
        else:
            self._store.add_step(
                stream, action, timestep.reward, timestep.discount, observation, timestep.last()
            )
        oldest_as_of = self._as_of[0] if self._as_of else self._store.steps.stop
        self._store.evict(self._sampler.oldest_needed(oldest_as_of))

    def take(self, count: int) -> Batch:
        """The next batches, on the device, along a new first axis."""
        for _ in range(count):
            while len(self._as_of) <= self._lag:
                self._request(self._store.steps.stop)
            self._as_of.popleft()
            self._taken += 1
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

    def _request(self, as_of: int) -> None:
        self._batches.request(self._taken + len(self._as_of), as_of)
        self._as_of.append(as_of)
