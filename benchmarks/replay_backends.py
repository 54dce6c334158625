"""The replay's benchmark for Reverb beside our store, on the same frames. Linux only.

Run it in the reverb extra's environment, by way of `python -m tests.support.isolated`. It needs
14 GB of memory and 6 GB of disk under runs/.
"""

import contextlib
import itertools
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dm_env
import jax
import numpy as np

from benchmarks import frames
from benchmarks.measuring import SCRATCH, in_a_process, megabytes, save, spread, timings
from drqv2.config.schema import ReplayConfig
from drqv2.replay.base import Position, Replay
from drqv2.replay.local import LocalReplay
from drqv2.replay.online import empty_position
from drqv2.replay.reverb import support
from drqv2.replay.sampler import Sampler
from drqv2.sampling.draws import Draws
from drqv2.specs import BatchSpec, Spec

SPEC, BATCH = Spec(frames.EMPTY.observation, 6, frame_stack=3), BatchSpec(256, 3)
UPDATE_SECONDS, ROUNDS, BATCHES = 0.1, 5, 20


def _open(backend: str, folder: Path, position: Position) -> Any:
    config = ReplayConfig(prefetch_threads=2)
    if backend == "local":
        return LocalReplay(folder, position, SPEC, Draws.of_one(BATCH), config, seed=0)
    from drqv2.replay.reverb.online import ReverbReplay

    return ReverbReplay(folder, position, SPEC, BATCH, config)


def _fill(replay: Replay, steps: int) -> None:
    action = np.zeros(6, np.float32)
    for number in range(steps // frames.STEPS):
        first, *middle, last = ({"pixels": f} for f in frames.episode(number % frames.EPISODES))
        replay.add(0, None, dm_env.restart(first))
        for observation in middle:
            replay.add(0, action, dm_env.transition(0.0, observation))
        replay.add(0, action, dm_env.truncation(0.0, last))


def _server_megabytes() -> float:
    children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    return sum(megabytes("VmRSS", f"/proc/{child}/status") for child in children)


def _on_demand(replay: Any, steps: int) -> Callable[[], Any]:
    """One thread builds each batch when it is asked for."""
    if replay.location != "reverb":
        sampler, indices = Sampler(replay._store, BATCH, 3, steps, seed=0), itertools.count()
        return lambda: jax.device_put(sampler.sample(next(indices), steps))
    from drqv2.replay.reverb import items

    dataset = items.batches(replay.table.address, replay.table.name, SPEC, BATCH, threads=1)
    iterator = dataset.as_numpy_iterator()
    return lambda: jax.device_put(next(iterator))


def _rates(take: Callable[[], Any], pause: float) -> dict[str, float]:
    def round_of_batches() -> None:
        for _ in range(BATCHES):
            jax.block_until_ready(take())
            time.sleep(pause)

    return spread([BATCHES / seconds for seconds in timings(round_of_batches, ROUNDS)])


def measure(backend: str, steps: int) -> dict[str, Any]:
    if backend == "reverb":
        support.load()
    folder = SCRATCH / "backends"
    shutil.rmtree(folder, ignore_errors=True)
    with contextlib.closing(_open(backend, folder, empty_position(SPEC, {}))) as replay:
        own, server = megabytes("VmRSS"), _server_megabytes()
        (seconds,) = timings(lambda: _fill(replay, steps), repeats=1, warm_up=0)
        position = replay.commit()
        growth = megabytes("VmRSS") - own + _server_megabytes() - server
        figures: dict[str, Any] = {
            "inserts_per_second": round(steps / seconds),
            "kb_per_step": round(1000 * growth / steps, 2),
            "own_mb_when_empty": own,
            "server_mb_when_empty": server,
        }
        takes = {"on_demand": _on_demand(replay, steps), "prefetched": lambda: replay.take(1)}
        for name, take in takes.items():
            figures[f"batches_per_second_{name}"] = _rates(take, pause=0)
            figures[f"updates_per_second_{name}"] = _rates(take, UPDATE_SECONDS)
        figures["own_peak_mb"], figures["server_mb"] = megabytes("VmHWM"), _server_megabytes()
        del takes, take
    start = time.perf_counter()
    with contextlib.closing(_open(backend, folder, position)):
        figures["resuming_seconds"] = round(time.perf_counter() - start, 1)
    shutil.rmtree(folder)
    return figures


if __name__ == "__main__":
    for number in range(frames.EPISODES):
        frames.episode(number)
    backends = ("local", "reverb")
    save(
        "replay_backends", {b: in_a_process("replay_backends:measure", b, 10**6) for b in backends}
    )
