"""`python -m benchmarks.rehearsal` times the host's side of a `fast` run, with no GPU.

The loop, the physics, the store, the logs, the evaluator and the checkpoints are real. What a card
would do is left out or slept through: the networks, gathering a batch's images, and rendering.
"""

import collections
import contextlib
import math
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax.numpy as jnp

import drqv2
from benchmarks.measuring import in_a_process, save
from benchmarks.stand_in_task import RENDER_SECONDS, record_pictures
from drqv2.agents.online.drqv2 import DrQV2
from drqv2.launch import assembly
from drqv2.modes import host
from drqv2.replay import device
from drqv2.reporting.timer import StageTimer
from drqv2.sampling.draws import abstract_samples, plain_samples
from drqv2.training import health, learner
from drqv2.training.loop import Loop

GOAL_FPS = 1700
_UPDATE_SECONDS = 0.001  # A guess at one bfloat16 update on an H100.


class StandIn(DrQV2):
    """It has DrQ-v2's weights, so its calls and its checkpoints cost the host as much."""

    def act(self, params: Any, carry: Any, key: Any, observations: Any, *_: Any) -> Any:
        # The actions follow a pixel, or JAX would leave the images' transfer out.
        pixel = observations["pixels"][:, 60, 40, : self.spec.action_size]
        return jnp.sin(pixel.astype(jnp.float32)), carry

    def update(self, state: Any, batch: Any, key: Any, step: Any, weight: Any = 1.0) -> Any:
        return state, {"batch_reward": batch.reward.mean()}


class _SleepingLearner(learner.Learner):
    _busy_until = 0.0

    def update(self, batches: Any, step: int | None) -> Any:
        report = super().update(batches, step)
        seconds = len(batches["batch"].batch.mask) * _UPDATE_SECONDS
        self._busy_until = max(self._busy_until, time.monotonic()) + seconds
        return report

    def wait(self) -> None:
        super().wait()
        time.sleep(max(self._busy_until - time.monotonic(), 0))


class _TwoClocks(StageTimer):
    """With fewer cores than workers, the wall's time is mostly the others' work."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.totals: dict[str, float] = collections.defaultdict(float)
        self._busy = time.thread_time()

    def _switch(self, name: str | None) -> str | None:
        since, busy = self._since, self._busy
        previous, self._busy = super()._switch(name), time.thread_time()
        self.totals[f"busy/{previous or 'other'}"] += self._busy - busy
        self.totals[f"wall/{previous or 'other'}"] += self._since - since
        return previous


def rehearse(changes: dict[str, Any], pictures: int = 1000) -> dict[str, Any]:
    """From the first tick after one interval of evaluation, to the last tick."""
    marks: list[dict[str, float]] = []
    turns = Loop.turns
    # The main thread gets a core of its own, as it would among 16. Or it finds its caches cold.
    first, *others = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, others or [first])

    def marking(loop: Any, room: int) -> Any:
        config = loop.source.config
        if not loop.frame:  # Every other thread and process has started, on the other cores.
            os.sched_setaffinity(0, [first])
        if loop.frame >= (config.frames - loop.source.clock.tick if marks else config.eval_every):
            marks.append({"frames": loop.frame, **loop.timer.totals, **_processor_seconds()})
        return turns(loop, room)

    with tempfile.TemporaryDirectory() as folder, _card_left_out():
        record_pictures(path := Path(folder, "pictures.npy"), pictures)
        settings = {
            "preset": "fast",
            "agent": "benchmarks.rehearsal:StandIn",
            "task": "benchmarks.stand_in_task:Cheetah",
            "env.arguments.pictures": str(path),
            "env.action_repeat": 2,  # As on cheetah_run. A task of one's own gets 1.
            "env.replay_on_resume": True,
            "device": "cpu",
            "replay.location": "device",
            "updates_per_dispatch": 8,
            "run_dir": f"{folder}/run",
        }
        with mock.patch.object(Loop, "turns", marking):
            drqv2.train(config := drqv2.make_config(settings | changes))
    spent = {name: value - marks[0].get(name, 0) for name, value in marks[-1].items()}
    return _figures(spent, config.env.action_repeat)


def _figures(spent: dict[str, float], action_repeat: int) -> dict[str, Any]:
    busy, wall, processes = (
        {name.split("/")[1]: value for name, value in spent.items() if name.startswith(kind)}
        for kind in ("busy/", "wall/", "process/")
    )
    frames, steps = spent["frames"], spent["frames"] / action_repeat
    return {
        "frames": frames,
        "fps": round(frames / sum(wall.values())),
        "main_thread_ms_per_step": round(1000 * sum(busy.values()) / steps, 4),
        "by_stage": {name: round(1000 * value / steps, 4) for name, value in busy.items()},
        "evaluating_share_of_wall_time": round(wall["evaluating"] / sum(wall.values()), 4),
        "evaluating_share_of_busy_time": round(busy["evaluating"] / sum(busy.values()), 4),
        "cores_at_goal": {n: round(s / frames * GOAL_FPS, 2) for n, s in processes.items()},
        "slept_seconds": {"update": _UPDATE_SECONDS, "render": RENDER_SECONDS},
    }


def _processor_seconds() -> dict[str, float]:
    """Of this process, its workers, and the evaluator with its own workers and ffmpeg."""
    seconds = {"process/run": time.process_time(), "process/workers": 0, "process/evaluator": 0}
    for child in _children(os.getpid()):
        is_worker = b"envs.worker" in Path(f"/proc/{child}/cmdline").read_bytes()
        seconds["process/workers" if is_worker else "process/evaluator"] += _family_seconds(child)
    return seconds


def _family_seconds(pid: int) -> float:
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
        living = sum(map(_family_seconds, _children(pid)))
    except (FileNotFoundError, ProcessLookupError):  # It has just ended.
        return 0
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK") + living


def _children(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for path in lists for child in path.read_text().split()]


@contextlib.contextmanager
def _card_left_out() -> Iterator[None]:
    gather = device.gather

    def no_images(images: Any, packed: Any, shapes: Any, like: Any) -> Any:
        return gather(images, packed, {}, like)

    def batch_with_no_images(*arguments: Any, **options: Any) -> Any:
        batch: Any = abstract_samples(*arguments, **options)["batch"].batch
        return plain_samples(batch._replace(frames={}))

    with (
        mock.patch.object(device, "gather", no_images),
        mock.patch.object(learner, "abstract_samples", batch_with_no_images),
        mock.patch.object(health, "UPDATES_BETWEEN", math.inf),
        mock.patch.object(assembly, "Learner", _SleepingLearner),
        mock.patch.object(host, "StageTimer", _TwoClocks),
    ):
        yield


if __name__ == "__main__":
    save("rehearsal", in_a_process("rehearsal:rehearse", {"frames": 120_000}))
