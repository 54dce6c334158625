"""Times the baseline's update and its whole run."""

import collections
import itertools
import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.baseline import replay
from benchmarks.baseline.agent import Baseline, Settings
from benchmarks.measuring import megabytes, timings
from drqv2.config.schema import EnvConfig
from drqv2.envs.factory import make_environment

_ACTION_SIZE = 6  # cheetah_run's.


def update(settings: Settings, tuning: list[str], repeats: int, burst: int) -> dict[str, Any]:
    """On a batch that is on the device already. Each timing is of `burst` updates."""
    agent, size = Baseline(settings, _ACTION_SIZE, tuning), settings["agent.batch_size"]
    shape = (2, size, 3 * settings["env.frame_stack"], *[settings["env.image_size"]] * 2)
    now, later = torch.randint(256, shape, dtype=torch.uint8)
    arrays = now, torch.rand(size, _ACTION_SIZE), torch.rand(size), torch.rand(size), later
    batch = [array.to(agent.device) for array in arrays]

    def updates() -> None:
        for _ in range(burst):
            losses = agent.update(batch, step=0)
        float(losses["actor_loss"])  # Waits for the device.

    seconds = [total / burst for total in timings(updates, repeats, 2, lead_in=True)]
    on_device = torch.cuda.max_memory_allocated() if agent.device == "cuda" else 0
    memory = {"peak_mb": megabytes("VmHWM"), "peak_gpu_mb": round(on_device / 1e6)}
    return {"seconds": seconds, "torch": torch.__version__} | memory


def matrix_product_flops(side: int) -> float:
    matrix = torch.rand(side, side)
    return 2 * side**3 / min(timings(lambda: matrix @ matrix, repeats=10))


def whole_run(settings: Settings, seconds: float) -> dict[str, float]:
    """As `drqv2 profile` measures it: over whole cycles, after seeding and two updates."""
    with tempfile.TemporaryDirectory() as folder:
        frames_at_updates = _train(settings, Path(folder))
        *_, first = itertools.islice(frames_at_updates, 2)
        start = time.perf_counter()
        last = next(frame for frame in frames_at_updates if time.perf_counter() > start + seconds)
        fps = (last - first) / (time.perf_counter() - start)
        loaders = [f"/proc/{child.pid}/smaps_rollup" for child in multiprocessing.active_children()]
        memory = megabytes("VmHWM") + sum(megabytes("Private_Dirty", file) for file in loaders)
    return {"fps": fps, "peak_mb": memory}


def _train(settings: Settings, directory: Path) -> Iterator[int]:
    """Yields the frame after each update."""
    repeat, stack = settings["env.action_repeat"], settings["env.frame_stack"]
    env = make_environment(
        settings["task"], EnvConfig(repeat, stack, settings["env.image_size"]), "gl"
    )
    agent, batches = Baseline(settings, env.spec.action_size), replay.batches(directory, settings)
    random, step, saved = np.random.default_rng(0), 0, 0
    while True:
        timestep, action = env.reset(), np.zeros(env.spec.action_size, np.float32)
        frames: collections.deque[Any] = collections.deque(maxlen=stack)
        episode: dict[str, list[Any]] = collections.defaultdict(list)
        while True:
            frame = timestep.observation["pixels"].transpose(2, 0, 1).copy()
            frames.extend([frame] * (stack if timestep.first() else 1))
            episode["observation"].append(observation := np.concatenate(frames))
            episode["action"].append(action)
            episode["reward"].append(np.float32(timestep.reward or 0))
            episode["discount"].append(np.float32(1 if timestep.first() else timestep.discount))
            if timestep.last():
                break
            if step * repeat < settings["seed_frames"]:
                action = random.uniform(-1, 1, len(action)).astype(np.float32)
            else:
                action = agent.act(observation, step)
                if step % round(1 / settings["updates_per_step"]) == 0:
                    agent.update(next(batches), step)
                    yield step * repeat
            timestep, step = env.step(action), step + 1
        if len(episode["reward"]) > settings["agent.n_step"]:
            replay.save_episode(directory, saved, episode)
            saved += 1
