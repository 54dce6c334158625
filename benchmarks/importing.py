"""The speed, the peak memory and the sizes of `drqv2 dataset import`, on DrQ-v2's files."""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.measuring import SCRATCH, in_a_process, megabytes, save

STEPS = (10_000, 100_000)
DISTINCT_EPISODES = 20  # Repeats gain the codec nothing: each frame is compressed alone.


def official_file(number: int) -> Path:
    """An episode as the official code saves it. Written once."""
    from benchmarks import frames  # Here, so that the measured process holds only the command.

    path = SCRATCH / f"official/{number}.npz"
    if not path.exists():
        images, random = frames.episode(number).transpose(0, 3, 1, 2), np.random.default_rng(number)
        rows = len(images)
        stacks = images[np.maximum(np.arange(rows)[:, None] + [-2, -1, 0], 0)]
        action = random.uniform(-1, 1, (rows, 6)).astype(np.float32)
        action[0] = 0  # The reset's row.
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(
            path,
            observation=np.ascontiguousarray(stacks.reshape(rows, 9, 84, 84)),
            action=action,
            reward=random.random((rows, 1), np.float32),
            discount=np.ones((rows, 1), np.float32),
        )
    return path


def run_import(source: str, destination: str) -> dict[str, float]:
    """The time includes loading the command's modules, and dm_control for the task's name."""
    start = time.perf_counter()
    from drqv2.scripts import cli

    assert cli.main(["dataset", "import", source, destination, "--task=walker_walk"]) == 0
    return {"seconds": round(time.perf_counter() - start, 2), "peak_mb": megabytes("VmHWM")}


def measure(steps: int) -> dict[str, float]:
    from benchmarks import frames

    files = [official_file(i % DISTINCT_EPISODES) for i in range(steps // frames.STEPS)]
    with tempfile.TemporaryDirectory(dir=SCRATCH) as scratch:
        source, destination = Path(scratch, "buffer"), Path(scratch, "dataset")
        source.mkdir()
        for index, path in enumerate(files):
            os.link(path, source / f"20000101T000000_{index}_{frames.STEPS}.npz")
        figures: dict[str, float] = in_a_process(
            "importing:run_import", str(source), str(destination)
        )
        return figures | {
            "steps_per_second": round(len(files) * frames.STEPS / figures["seconds"]),
            "loaded_mb": round(len(files) * (frames.STEPS + 1) * 9 * 84 * 84 / 1e6, 1),
            "source_mb": _megabytes_in(source),
            "dataset_mb": _megabytes_in(destination),
        }


def _megabytes_in(folder: Path) -> float:
    return round(sum(path.stat().st_size for path in folder.iterdir()) / 1e6, 1)


if __name__ == "__main__":
    save("importing", {str(steps): measure(steps) for steps in map(int, sys.argv[1:] or STEPS)})
