"""Fills a store past 1M steps of real frames, and measures it at 100k and at 1M. Linux only.

It needs 8 GB of disk under runs/. Each measurement has a process of its own, so that its memory
is its own.
"""

import collections
import itertools
import os
import shutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import drqv2
from benchmarks import frames
from benchmarks.measuring import SCRATCH, in_a_process, megabytes, save, spread
from drqv2.config.schema import EnvConfig
from drqv2.envs.control import DmControl
from drqv2.envs.factory import make_environment
from drqv2.launch import assembly as build
from drqv2.replay.sampler import Sampler
from drqv2.replay.store.manifest import Manifest
from drqv2.replay.store.reading import Store
from drqv2.replay.store.writer import StoreWriter
from drqv2.specs import BatchSpec

STORE = SCRATCH / "replay"
CAPACITY, COMMIT_EVERY, SECONDS, ROUNDS = 1_000_000, 25_000, 2.0, 5


def disk_bytes() -> int:
    return sum(path.stat().st_size for path in STORE.iterdir())


def append(store: StoreWriter, until: int) -> float:
    """Appends, commits and evicts as training does. Returns the disk's peak, in bytes."""
    commits, peak_disk = [store.manifest], 0
    for steps in frames.fill(store):
        store.evict(steps - CAPACITY - COMMIT_EVERY // 10)  # Some are left for batches under way.
        if steps % COMMIT_EVERY == 0:
            commits = [commits[-1], store.commit()]
            peak_disk = max(peak_disk, disk_bytes())
            store.retain(commits)
        if steps >= until:
            break
    return peak_disk


def write(steps: int) -> dict[str, float]:
    """Its last steps go in while two threads sample, so the memory is that of both together."""
    base, start = megabytes("VmRSS"), time.perf_counter()
    store = StoreWriter(STORE, Manifest.read(STORE) if STORE.exists() else frames.EMPTY)
    first = store.steps.stop
    peak_disk = append(store, steps - COMMIT_EVERY)
    written = (store.steps.stop - first) / (time.perf_counter() - start)
    rate(sampling(store), 2, lambda: append(store, steps))
    held = sum((STORE / entry.file_name).stat().st_size for entry in store.manifest.chunks)
    return {
        "steps_written": store.steps.stop,
        "kb_per_step": round(held / (store.steps.stop - store.steps.start) / 1000, 2),
        "peak_disk_gb": round(max(peak_disk, disk_bytes()) / 1e9, 2),
        "files": len(list(STORE.iterdir())),
        "steps_written_per_second": round(written),
        "peak_mb": round(megabytes("VmHWM") - base),  # With an episode of the pool's frames.
    }


def drop_page_cache() -> None:
    for path in STORE.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def warm_page_cache() -> None:
    for path in STORE.iterdir():
        with path.open("rb", buffering=0) as file:
            while file.read(2**20):
                pass


def bytes_read_from_disk() -> int:
    counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counts["read_bytes"])


def sampling(store: Store) -> Callable[[], object]:
    sampler, indices = Sampler(store, BatchSpec(256, 3), 3, CAPACITY, seed=0), itertools.count()
    return lambda: sampler.sample(next(indices), store.steps.stop)


def rate(sample: Callable[[], object], threads: int, meanwhile: Callable[[], object]) -> float:
    """Batches a second, for as long as `meanwhile` takes on the main thread."""
    stop = threading.Event()

    def work() -> int:
        return sum(1 for _ in iter(stop.is_set, True) if sample())

    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        counts = [pool.submit(work) for _ in range(threads)]
        try:
            meanwhile()
        finally:
            stop.set()
        return round(sum(count.result() for count in counts) / (time.perf_counter() - start), 1)


def stepping(env: Any) -> Callable[[], None]:
    def step_for_a_while() -> None:
        random, end = np.random.default_rng(0), time.perf_counter() + SECONDS
        while time.perf_counter() < end:
            env.step(random.uniform(-1, 1, 6))

    env.reset()
    return step_for_a_while


def read() -> dict[str, Any]:
    drop_page_cache()
    base, start = megabytes("VmRSS"), time.perf_counter()
    store = Store(STORE)
    figures: dict[str, Any] = {"cold_open_seconds": round(time.perf_counter() - start, 2)}
    figures["open_store_mb"] = round(megabytes("VmRSS") - base)
    sample, start = sampling(store), time.perf_counter()
    for _ in range(10):  # Few, since each warms the cache.
        sample()
    figures["cold_batches_per_second"] = round(10 / (time.perf_counter() - start), 1)

    gl, warp = (make_environment("walker_walk", EnvConfig(2), name) for name in ("gl", "warp"))
    physics = DmControl("walker_walk", "warp")  # With no rendering, it holds the GIL the most.
    cases = {
        "one_thread": (1, lambda: time.sleep(SECONDS)),
        "two_threads": (2, lambda: time.sleep(SECONDS)),
        "one_thread_beside_gl": (1, stepping(gl)),
        "one_thread_beside_warp": (1, stepping(warp)),
        "one_thread_beside_physics": (1, stepping(physics)),
    }
    rates, missed = collections.defaultdict(list), 0
    for _ in range(ROUNDS):
        for name, (threads, meanwhile) in cases.items():
            warm_page_cache()  # Each time, as a virtual machine may reclaim idle pages.
            before = bytes_read_from_disk()
            rates[name].append(rate(sample, threads, meanwhile))
            missed += bytes_read_from_disk() - before
    figures["warm_mb_read_from_disk"] = round(missed / 1e6)
    return figures | {name: spread(values) for name, values in rates.items()}


def train() -> dict[str, float]:
    """The paper's settings, on the full store."""
    config = drqv2.make_config({"task": "cheetah_run", "seed_frames": 6})
    full = {"store": Manifest.read(STORE).to_json(), "batches": 0, "as_of": []}
    with (
        mock.patch.object(build, "empty_position", return_value=full),
        build.bare_loop(config, STORE) as loop,
    ):
        while loop.learner.updates < 8:
            loop.tick()
    return {"peak_mb": round(megabytes("VmHWM"))}


if __name__ == "__main__":
    for number in range(frames.EPISODES):
        frames.episode(number)
    shutil.rmtree(STORE, ignore_errors=True)
    results = {
        size: in_a_process("replay:write", steps) | in_a_process("replay:read")
        for size, steps in (("100k", 100_000), ("1M", 1_100_000))
    }
    results["training_on_the_full_store"] = in_a_process("replay:train")
    shutil.rmtree(STORE)
    save("replay", results)
