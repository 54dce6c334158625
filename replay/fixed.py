"""Batches on the device from a store that is only read: a dataset, or demonstrations."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from drqv2.batch import Batch
from drqv2.config.schema import ReplayConfig
from drqv2.errors import UserError
from drqv2.replay.base import Position, Replay
from drqv2.replay.device import DeviceBatches
from drqv2.replay.disk import DiskBatches
from drqv2.replay.sampler import SAMPLES_PER_PLAN, Sampler
from drqv2.replay.store.chunk import FIRST, MISSING
from drqv2.replay.store.manifest import Manifest
from drqv2.replay.store.reading import Store
from drqv2.specs import BatchSpec, Spec

Moments = tuple[NDArray[np.float32], NDArray[np.float32]]  # The mean and the standard deviation.


class FixedReplay(Replay):
    """Batch k depends on the seed and k alone. `first` is the number of the next to be taken."""

    def __init__(
        self,
        directory: Path,
        manifest: Manifest,
        spec: Spec,
        batch_spec: BatchSpec,
        config: ReplayConfig,
        seed: int,
        first: int = 0,
        device_steps: int = 0,
    ) -> None:
        self.location = "device" if device_steps else "disk"
        self._store = store = Store(directory, manifest)
        self._sampler = Sampler(store, batch_spec, spec.frame_stack, store.steps.stop, seed)
        self._batches: DeviceBatches | DiskBatches
        try:
            if next(self._sampler.in_order(store.steps.stop), None) is None:
                raise UserError(
                    f"{directory} holds no complete window of {batch_spec.steps} steps. "
                    "Give it more steps, or lower --agent.n_step."
                )
            threads = max(config.prefetch_threads, 1)
            if device_steps:
                self._batches = DeviceBatches(store, device_steps, threads)
            else:
                self._batches = DiskBatches(self._sampler, threads, config.prefetch_depth)
        except BaseException:
            store.close()
            raise
        self._taken = self._planned = first
        self._ahead = 0 if device_steps else config.prefetch_depth

    def take(self, count: int) -> Batch:
        self._taken += count
        while self._planned < self._taken + self._ahead:
            stop = self._planned + math.ceil(SAMPLES_PER_PLAN / self._sampler.batch_spec.size)
            requests = [(index, self._store.steps.stop) for index in range(self._planned, stop)]
            self._batches.request(self._sampler.plan(requests))
            self._planned = stop
        return self._batches.take(count)

    def commit(self) -> Position:
        return self._store.manifest.to_json()

    def moments(self) -> dict[str, Moments]:
        """Of each vector observation, over the whole store."""
        store, moments = self._store, {}
        rows = np.arange(store.rows.start, store.rows.stop)
        rows = rows[store.rows.get("kind", rows) != MISSING]
        for name, array in store.manifest.observation.items():
            if not array.is_image:
                values = store.observations(name, rows)
                mean, deviation = values.mean(0, np.float64), values.std(0, np.float64)
                moments[name] = mean.astype(np.float32), deviation.astype(np.float32)
        return moments

    def action_range(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The lowest and the highest of each of the actions' numbers."""
        rows = np.arange(self._store.rows.start, self._store.rows.stop)
        steps = rows[~np.isin(self._store.rows.get("kind", rows), (FIRST, MISSING))]
        actions = self._store.rows.get("action", steps)
        return actions.min(axis=0), actions.max(axis=0)

    def close(self) -> None:
        self._batches.close()
        self._store.close()
