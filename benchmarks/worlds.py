"""The parts of the GPU benchmark in which the whole run is on the device, for `in_a_process`."""

import statistics
import tempfile
import time
from typing import Any
from unittest import mock

import jax

import drqv2
from benchmarks.measuring import log_rows
from drqv2.modes.device.source import DeviceWorlds

_GOOD_RETURN = 800


def train(settings: dict[str, Any], seeds: int) -> dict[str, Any]:
    """It fails if the loop fetches anything from a GPU. JAX does not guard a CPU's fetches."""
    begin = DeviceWorlds.begin

    def guarded_begin(self: DeviceWorlds) -> bool:
        with jax.transfer_guard_device_to_host("disallow_explicit"):
            return begin(self)

    with (
        tempfile.TemporaryDirectory() as root,
        mock.patch.object(DeviceWorlds, "begin", guarded_begin),
    ):
        configs = [
            drqv2.make_config(settings | {"seed": seed, "run_dir": f"{root}/{seed}"})
            for seed in range(1, seeds + 1)
        ]
        began = time.monotonic()
        folders = drqv2.train_seeds(configs) if seeds > 1 else [drqv2.train(configs[0])]
        wall = time.monotonic() - began
        metrics = log_rows(folders[0] / "metrics.csv")
        curves = [log_rows(folder / "eval.csv") for folder in folders]
    first, last = metrics[0], metrics[-1]
    returns = {
        rows[0]["frame"]: statistics.fmean(float(row["episode_reward"]) for row in rows)
        for rows in zip(*curves, strict=True)
    }
    good = [row for row in curves[0] if returns[row["frame"]] >= _GOOD_RETURN]
    seconds = float(last["total_time"]) - float(first["total_time"])
    return {
        "seeds": seeds,
        "wall_seconds": round(wall, 1),
        "seconds_after_compiling": round(seconds, 2),
        "fps_of_each_seed": round((int(last["frame"]) - int(first["frame"])) / seconds, 1),
        f"seconds_to_{_GOOD_RETURN}": float(good[0]["total_time"]) if good else None,
        "return_by_frame": returns,
    }
