"""The CPU time of eight seeds of SAC's `quick`, together and apart: `python -m benchmarks.seeds`.

The two sides run at the same time, each on a core of its own. It takes a third of a run's frames.
"""

import concurrent.futures
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measuring import log_rows, save

_SEEDS, _FRAMES = range(2, 10), 50_000


def _train(core: int, *flags: str) -> float:
    """Returns its CPU seconds."""
    command = ["taskset", "-c", str(core), sys.executable, "-m", "drqv2.scripts.train"]
    process = subprocess.Popen([*command, "--agent=sac", "--preset=quick", *flags])
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, flags
    return usage.ru_utime + usage.ru_stime


def _side(root: Path, core: int, packed: bool, frames: int) -> dict[str, Any]:
    length = f"--frames={frames}"
    if packed:
        seconds = _train(core, length, f"--seeds={_SEEDS[0]}-{_SEEDS[-1]}", f"--run_dir={root}")
    else:
        seconds = sum(
            _train(core, length, f"--seed={s}", f"--run_dir={root}/seed={s}") for s in _SEEDS
        )
    runs = [root / f"seed={seed}" for seed in _SEEDS]
    rates = [float(row["fps"]) for run in runs for row in log_rows(run / "metrics.csv")]
    scores = [float(log_rows(run / "eval.csv")[-1]["episode_reward"]) for run in runs]
    return {
        "cpu_seconds": round(seconds),
        "median_fps_of_all_seeds": round(statistics.median(rates) * (len(_SEEDS) if packed else 1)),
        "returns": list(map(round, scores)),
    }


def measure(frames: int) -> dict[str, Any]:
    cores = sorted(os.sched_getaffinity(0))[:2]
    with tempfile.TemporaryDirectory() as root, concurrent.futures.ThreadPoolExecutor() as pool:
        sides = [
            pool.submit(_side, Path(root, str(core)), core, packed, frames)
            for core, packed in zip(cores, (True, False), strict=True)
        ]
        together, apart = (side.result() for side in sides)
    share = round(together["cpu_seconds"] / apart["cpu_seconds"], 2)
    return {"frames": frames, "together": together, "apart": apart, "share_of_cpu_time": share}


if __name__ == "__main__":
    save("seeds", measure(_FRAMES))
