"""The parts of the GPU benchmark that need many environments, each for `in_a_process`."""

import contextlib
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import drqv2
from benchmarks.measuring import log_rows
from drqv2.envs import pool
from drqv2.envs.batch_pool import make_pool
from drqv2.runs.checkpoints import Checkpoints
from drqv2.runs.schedule import Schedule


@mock.patch.object(pool, "_FIRST_FRAME_SECONDS", 30)  # So that a hang is named in time.
def draw(settings: dict[str, Any], seconds: float) -> dict[str, Any]:
    """Steps the environments at least once, with no agent and no replay."""
    config, began = drqv2.make_config(settings), time.monotonic()
    with contextlib.closing(make_pool(config, config.num_envs)) as envs:
        seeds = {env: env for env in range(len(envs))}
        envs.reset(seeds)
        started, ticks = time.monotonic(), 0
        while not ticks or time.monotonic() < started + seconds:
            envs.begin_step(dict.fromkeys(seeds, np.zeros(envs.spec.action_size, np.float32)))
            results = [result for _, result in envs.end_step()]
            if any(isinstance(result, Exception) or result.last() for result in results):
                envs.reset(seeds)
            ticks += 1
        frames = ticks * len(envs) * config.env.action_repeat
        return {
            "renderer": envs.renderer_description,
            "start_seconds": round(started - began, 1),
            "fps": round(frames / (time.monotonic() - started), 1),
        }


def train(settings: dict[str, Any]) -> dict[str, Any]:
    """A real run. Its rate is from its first logged update until its last evaluation is written."""
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        drqv2.train(drqv2.make_config(settings | {"run_dir": folder}))
        wall = time.monotonic() - began
        metrics, evaluations = (
            log_rows(Path(folder, f"{name}.csv")) for name in ("metrics", "eval")
        )
        frames, state = max(Checkpoints(Path(folder, "checkpoints")).headers("state").items())
    first, *later = (row for row in metrics if int(row["updates"]))
    seconds = Schedule.of(state).seconds - float(first["total_time"])
    fps = (frames - int(first["frame"])) / seconds
    stages = [name for name in first if name.startswith("time_")]
    return {
        "frames": frames,
        "wall_seconds": round(wall, 1),
        "fps": round(fps, 1),
        "minutes_for_a_million_frames": round((wall + (1e6 - frames) / fps) / 60, 1),
        "seconds_by_stage": {s: round(sum(float(row[s]) for row in later), 3) for s in stages},
        "return_by_frame": {row["frame"]: float(row["episode_reward"]) for row in evaluations},
    }
