"""Ours and the PyTorch baseline in turn, on a CPU, on cheetah_run.

`python -m benchmarks.speed [update] [run] [agents]` measures those parts, or all.
"""

import collections
import functools
import math
import sys
from typing import Any

from benchmarks.measuring import in_a_process, in_turns, median_ratio, on_cores, save, spread

PAPER = {"task": "cheetah_run", "device": "cpu"}
# Without these, glibc maps each large array anew, and every page of it faults.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**36)}
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
BASELINE_ROWS = {
    "as_it_comes": ([], {}),
    "tuned_allocator": ([], KEEP_MEMORY | HUGE_PAGES),
    "channels_last": (["channels_last"], KEEP_MEMORY | HUGE_PAGES),
    "compiled": (["channels_last", "compile"], KEEP_MEMORY | HUGE_PAGES),
    "bfloat16": (["channels_last", "bfloat16"], KEEP_MEMORY | HUGE_PAGES),
}
_CPU_ROWS = ("as_it_comes", "channels_last", "compiled", "bfloat16")
_TIMINGS = {"quick": (11, 8), "paper": (5, 1)}  # How many, and the updates in each.
_RUNS, _RUN_SECONDS, _MATRIX_SIDE = 3, 25, 2048


def describe_update(result: dict[str, Any], flops: float, peak: float) -> dict[str, Any]:
    seconds = spread(result["seconds"])
    return result | {
        "seconds": seconds,
        "gflops_per_second": round(flops / seconds["median"] / 1e9, 1),
        "share_of_peak": round(flops / seconds["median"] / peak, 3),
    }


def update() -> dict[str, Any]:
    figures = {}
    for cores in (1, 2):
        with on_cores(cores):
            sides = ("ours", "baseline.speed")
            calls: dict[str, Any] = {
                side: ((f"{side}:matrix_product_flops", _MATRIX_SIDE), {}) for side in sides
            }
            peak = max(in_turns(calls).values())
            for preset in _TIMINGS:
                figures[f"{preset}_on_{cores}"] = _updates_in_turn(preset, peak)
    return figures


@functools.cache
def _settings_and_flops(preset: str) -> tuple[dict[str, Any], float]:
    given = PAPER | {"preset": preset, "agent.encoder": "drq"}  # The baseline has no other.
    return in_a_process("ours:resolved", given), in_a_process("ours:update_flops", given)


def _updates_in_turn(preset: str, peak: float) -> dict[str, Any]:
    (settings, flops), counts = _settings_and_flops(preset), _TIMINGS[preset]
    calls: dict[str, Any] = {
        row: (("ours:update", settings | {"kernels": kernels}, *counts), {})
        for row, kernels in (("ours", "auto"), ("ours_on_xla", "xla"))
    }
    for row in _CPU_ROWS:
        tuning, variables = BASELINE_ROWS[row]
        calls[f"baseline_{row}"] = ("baseline.speed:update", settings, tuning, *counts), variables
    results = in_turns(calls)
    ours, fewer = results["ours"]["seconds"], flops - _saved_by_winograd(settings)
    figures: dict[str, Any] = {
        "gflop": round(flops / 1e9, 2),
        "gflop_with_winograd": round(fewer / 1e9, 2),
        "peak_gflops_per_second": round(peak / 1e9, 1),
    }
    for row, each in results.items():
        figures[row] = describe_update(each, fewer if row == "ours" else flops, peak)
        figures[row]["times_ours"] = median_ratio(each["seconds"], ours)
    return figures


def _saved_by_winograd(settings: dict[str, Any]) -> float:
    """In two forward passes and both gradients. The transforms' own arithmetic is not counted."""
    sides = [(settings["env.image_size"] - 1) // 2 - 2 * layer for layer in (1, 2, 3)]
    saved = sum(9 * side**2 - 36 * math.ceil(side / 4) ** 2 for side in sides)
    return float(4 * 2 * saved * settings["agent.channels"] ** 2 * settings["agent.batch_size"])


def run() -> dict[str, Any]:
    settings, runs = in_a_process("ours:resolved", PAPER), collections.defaultdict(list)
    for _ in range(_RUNS):
        for side, module in (("ours", "ours"), ("baseline", "baseline.speed")):
            runs[side].append(in_a_process(f"{module}:whole_run", settings, _RUN_SECONDS))
    figures = {
        side: {name: spread([run[name] for run in each]) for name in ("fps", "peak_mb")}
        for side, each in runs.items()
    }
    return figures | {"our_stages": runs["ours"][-1]["stages"]}


TIMED_AGENTS = ("drqv2", "drq", "sac_ae", "mrq", "tdmpc2", "sac", "td3", "ddpg")


def agents() -> dict[str, Any]:
    """Each one's own update. Timings come in pairs, since some train the actor every other time."""
    rows: dict[str, Any] = {name: {"agent": name} for name in TIMED_AGENTS}
    rows |= {f"{name}_re3": {"agent": name, "exploration": "re3"} for name in ("drqv2", "sac")}
    results = in_turns(
        {row: (("ours:update", PAPER | each, 5, 2), {}) for row, each in rows.items()}
    )
    return {row: each | {"seconds": spread(each["seconds"])} for row, each in results.items()}


if __name__ == "__main__":
    parts = {"update": update, "run": run, "agents": agents}
    for part in sys.argv[1:] or parts:
        save(f"speed_{part}", parts[part]())
