"""How much of its time a consumer waits for batches, with the prefetcher and without."""

import contextlib
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax

from benchmarks import frames
from benchmarks.measuring import save, timings
from drqv2.config.schema import ReplayConfig
from drqv2.replay.prefetcher import Prefetcher
from drqv2.replay.sampler import Sampler
from drqv2.replay.store.writer import StoreWriter
from drqv2.specs import BatchSpec

BATCHES, STEPS = 100, 4000


def waiting_share(take: Callable[[], object], sleep: float) -> float:
    waited, start = 0.0, time.perf_counter()
    for _ in range(BATCHES):
        before = time.perf_counter()
        take()
        waited += time.perf_counter() - before
        time.sleep(sleep)
    return waited / (time.perf_counter() - start)


def measure(store: StoreWriter) -> dict[str, float]:
    next(steps for steps in frames.fill(store) if steps >= STEPS)
    store.commit()
    sampler, indices = Sampler(store, BatchSpec(256, 3), 3, STEPS, seed=0), itertools.count()

    def build() -> object:
        return jax.block_until_ready(jax.device_put(sampler.sample(next(indices), STEPS)))

    build_seconds = statistics.median(timings(build, 20))
    sleep = 1.2 * build_seconds
    prefetcher = Prefetcher(sampler.sample, threads=2, depth=ReplayConfig().prefetch_depth)
    with contextlib.closing(prefetcher):
        for index in range(BATCHES):
            prefetcher.request(index, STEPS)
        with_prefetcher = waiting_share(prefetcher.take, sleep)
    return {
        "build_seconds": build_seconds,
        "sleep_seconds": sleep,
        "waiting_with_prefetcher": with_prefetcher,
        "waiting_without": waiting_share(build, sleep),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        save("prefetch", measure(StoreWriter(Path(folder), frames.EMPTY)))
