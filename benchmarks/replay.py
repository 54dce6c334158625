"""Fills a store past 1M steps of real frames, and measures it at 100k and at 1M. Linux only.

It needs 8 GB of disk under runs/. Each measurement has a process of its own, so that its memory
is its own.
"""

import contextlib
import itertools
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import drqv2
from benchmarks import frames
from benchmarks.measuring import save
from drqv2.config.schema import EnvConfig
from drqv2.envs.factory import make_environment
from drqv2.replay.manifest import Manifest
from drqv2.replay.sampler import Sampler
from drqv2.replay.store import Store
from drqv2.replay.writer import StoreWriter
from drqv2.specs import BatchSpec
from drqv2.training.loop import Loop

STORE = frames.SCRATCH / "replay"
CAPACITY, COMMIT_EVERY, SECONDS = 1_000_000, 25_000, 3.0


def megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return round(next(int(line.split()[1]) for line in lines if line.startswith(field)) / 976.6, 1)


def disk_bytes() -> int:
    return sum(path.stat().st_size for path in STORE.iterdir())


def write(until: str) -> dict[str, float]:
    """Appends, commits and evicts as training does."""
    base, start = megabytes("VmRSS"), time.perf_counter()
    store = StoreWriter(STORE, Manifest.read(STORE) if STORE.exists() else frames.EMPTY)
    first, commits, peak_disk = store.steps.stop, [store.manifest], 0
    for steps in frames.fill(store):
        store.evict(steps - CAPACITY)
        if steps % COMMIT_EVERY == 0:
            commits = [commits[-1], store.commit()]
            peak_disk = max(peak_disk, disk_bytes())
            store.retain(commits)
        if steps >= int(until):
            break
    held = sum((STORE / entry.file_name).stat().st_size for entry in store.manifest.chunks)
    return {
        "steps_written": steps,
        "kb_per_step": round(held / (steps - store.steps.start) / 1000, 2),
        "peak_disk_gb": round(peak_disk / 1e9, 2),
        "files": len(list(STORE.iterdir())),
        "steps_written_per_second": round((steps - first) / (time.perf_counter() - start)),
        "writer_peak_mb": round(megabytes("VmHWM") - base),  # With 11 MB of the pool's frames.
    }


def drop_page_cache() -> None:
    for path in STORE.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def rate(sample: Callable[[], object], threads: int, beside: Any = None) -> float:
    """Batches a second, while the main thread sleeps or steps the environment `beside`."""
    stop, random = threading.Event(), np.random.default_rng(0)

    def work() -> int:
        return sum(1 for _ in iter(stop.is_set, True) if sample())

    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        counts = [pool.submit(work) for _ in range(threads)]
        while time.perf_counter() - start < SECONDS:
            beside.step(random.uniform(-1, 1, 6)) if beside else time.sleep(0.05)
        stop.set()
        return round(sum(count.result() for count in counts) / (time.perf_counter() - start), 1)


def read() -> dict[str, float]:
    drop_page_cache()
    base, start = megabytes("VmRSS"), time.perf_counter()
    store = Store(STORE)
    figures = {"cold_open_seconds": round(time.perf_counter() - start, 2)}
    figures["open_store_mb"] = round(megabytes("VmRSS") - base)
    sampler, indices = Sampler(store, BatchSpec(256, 3), 3, CAPACITY, seed=0), itertools.count()

    def sample() -> object:
        return sampler.sample(next(indices), store.steps.stop)

    start = time.perf_counter()
    for _ in range(10):  # Few, since each warms the cache.
        sample()
    figures["cold_batches_per_second"] = round(10 / (time.perf_counter() - start), 1)
    for path in STORE.iterdir():
        with path.open("rb") as file:
            while file.read(2**20):
                pass
    rounds = [(rate(sample, 1), rate(sample, 2)) for _ in range(3)]
    figures["one_thread"], figures["two_threads"] = np.median(rounds, axis=0).tolist()
    figures["reader_peak_mb"] = round(megabytes("VmHWM") - base)  # With two batches being built.
    for renderer in ("gl", "warp"):
        env = make_environment("walker_walk", EnvConfig(action_repeat=2), renderer)
        with contextlib.closing(env):
            env.reset()
            figures[f"one_thread_beside_{renderer}"] = rate(sample, 1, env)
            if renderer == "warp":  # With no rendering, the loop holds the GIL the most.
                physics: Any = env._inner
                figures["one_thread_beside_physics"] = rate(sample, 1, physics._inner)
    return figures


def train() -> dict[str, float]:
    """The paper's settings, on the full store."""
    config = drqv2.make_config({"task": "cheetah_run", "seed_frames": 6})
    with contextlib.closing(Loop(config)) as loop:
        loop.compile()
        loop._open(STORE, {"store": Manifest.read(STORE).to_json(), "batches": 0, "as_of": []})
        loop.collector.start_episode(0)
        while loop.learner.updates < 8:
            loop.tick()
    return {"peak_mb": round(megabytes("VmHWM"))}


def in_a_process(*arguments: str) -> dict[str, float]:
    output = subprocess.check_output([sys.executable, "-m", "benchmarks.replay", *arguments])
    figures: dict[str, float] = json.loads(output)
    return figures


if __name__ == "__main__":
    if sys.argv[1:]:
        parts: dict[str, Callable[..., object]] = {"write": write, "read": read, "train": train}
        print(json.dumps(parts[sys.argv[1]](*sys.argv[2:])))
    else:
        subprocess.run([sys.executable, "-m", "benchmarks.frames"], check=True)
        shutil.rmtree(STORE, ignore_errors=True)
        results = {
            "100k": in_a_process("write", "100000") | in_a_process("read"),
            "1M": in_a_process("write", "1100000") | in_a_process("read"),
            "training_on_the_full_store": in_a_process("train"),
        }
        shutil.rmtree(STORE)
        save("replay", results)
