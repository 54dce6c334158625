"""Checks the device replay at full size, where offsets into it pass 32 bits."""

import contextlib
import itertools
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.frames import EMPTY
from benchmarks.measuring import spread, timings
from drqv2.replay.device import DeviceBatches
from drqv2.replay.sampler import Sampler
from drqv2.replay.store.writer import StoreWriter
from drqv2.specs import BatchSpec
from drqv2.system.device import start_jax

_STEPS = 200


def check(capacity: int) -> dict[str, Any]:
    """Puts a few steps at the far end of a copy for `capacity`, and draws batches from them."""
    start_jax()
    random, indices = np.random.default_rng(0), itertools.count()
    with tempfile.TemporaryDirectory() as folder:
        store = StoreWriter(Path(folder), EMPTY)
        store.rows.start = store.rows.stop = capacity - _STEPS
        first, *frames = random.integers(256, size=(_STEPS + 1, 84, 84, 3), dtype=np.uint8)
        store.add_reset(0, {"pixels": first})
        for frame in frames:
            store.add_step(0, np.zeros(6), 0.0, 1.0, {"pixels": frame}, last=False)
        sampler = Sampler(store, BatchSpec(256, 3), 3, capacity, seed=0)
        with contextlib.closing(DeviceBatches(store, capacity, threads=1)) as batches:

            def take() -> Any:
                batches.request(sampler.plan([(next(indices), _STEPS)]))
                return jax.block_until_ready(batches.take(1)["batch"].batch)

            expected = sampler.sample(0, _STEPS).frames["pixels"]
            return {
                "same_as_disk": np.array_equal(take().frames["pixels"][0], expected),
                "seconds_per_batch": spread(timings(take, repeats=20)),
                "device_memory": jax.local_devices()[0].memory_stats(),
            }
