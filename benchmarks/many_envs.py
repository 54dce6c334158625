"""The parts of the GPU benchmark that need many environments, each for `in_a_process`."""

import contextlib
import csv
import signal
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import drqv2
from drqv2.envs.batch_pool import make_pool
from drqv2.training.loop import Loop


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


def train(settings: dict[str, Any], seconds: float) -> dict[str, Any]:
    """A real run, which a signal stops `seconds` after its first update."""
    began, tick = time.monotonic(), Loop.tick
    marks: list[tuple[float, int]] = []

    def timed(loop: Loop) -> Any:
        if loop.learner.updates:
            marks[1:] = [(time.monotonic(), loop.frame)]
            if marks[-1][0] > marks[0][0] + seconds:
                signal.raise_signal(signal.SIGTERM)
        return tick(loop)

    with tempfile.TemporaryDirectory() as folder:
        config = drqv2.make_config(settings | {"run_dir": folder})
        with mock.patch.object(Loop, "tick", timed), contextlib.suppress(drqv2.Preempted):
            drqv2.train(config)
        metrics, evaluations = (_rows(Path(folder, f"{name}.csv")) for name in ("metrics", "eval"))
    (first_time, first_frame), (last_time, last_frame) = marks
    fps, start = (last_frame - first_frame) / (last_time - first_time), first_time - began
    stages = [name for name in metrics[-1] if name.startswith("time_")]
    return {
        "frames": last_frame,
        "start_seconds": round(start, 1),
        "fps": round(fps, 1),
        "minutes_for_a_million_frames": round((start + 1e6 / fps) / 60, 1),
        "seconds_by_stage": {s: round(sum(float(r[s] or 0) for r in metrics), 2) for s in stages},
        "return_by_frame": {row["frame"]: float(row["episode_reward"]) for row in evaluations},
        "evaluations_unfinished": last_frame // config.eval_every + 1 - len(evaluations),
    }


def _rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []
