"""Ours and the PyTorch baseline in turn, on a CPU, at the paper's settings on cheetah_run.

`python -m benchmarks.speed [update] [run] [agents]` measures those parts, or all.
"""

import collections
import sys
from typing import Any

from benchmarks.measuring import in_a_process, in_turns, save, spread
from drqv2.agents.registry import AGENTS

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
_OUR_ROWS = {
    "as_it_comes": ({}, {}),
    "tuned_allocator": ({}, HUGE_PAGES),
    "bfloat16": ({"agent.precision": "bfloat16"}, HUGE_PAGES),
}
_UPDATES, _RUNS, _RUN_SECONDS, _MATRIX_SIDE = 21, 3, 25, 2048


def describe_update(result: dict[str, Any], flops: float, peak: float) -> dict[str, Any]:
    seconds = spread(result["seconds"])
    return result | {
        "seconds": seconds,
        "gflops_per_second": round(flops / seconds["median"] / 1e9, 1),
        "share_of_peak": round(flops / seconds["median"] / peak, 3),
    }


def update() -> dict[str, Any]:
    settings, flops = (in_a_process(f"ours:{f}", PAPER) for f in ("resolved", "update_flops"))
    calls: dict[str, Any] = {
        f"ours_{row}": (("ours:update", PAPER | changes, _UPDATES, 1), variables)
        for row, (changes, variables) in _OUR_ROWS.items()
    }
    for row, (tuning, variables) in BASELINE_ROWS.items():
        repeats = 3 if row == "bfloat16" else _UPDATES  # It is slow without AVX-512.
        arguments = ("baseline.speed:update", settings, tuning, repeats, 1)
        calls[f"baseline_{row}"] = arguments, variables
    for module in ("ours", "baseline.speed"):
        calls[module] = (f"{module}:matrix_product_flops", _MATRIX_SIDE), {}
    results = in_turns(calls)
    peak = max(results.pop("ours"), results.pop("baseline.speed"))
    figures = {"gflop": round(flops / 1e9, 1), "peak_gflops_per_second": round(peak / 1e9, 1)}
    return figures | {row: describe_update(each, flops, peak) for row, each in results.items()}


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


def agents() -> dict[str, Any]:
    """Each one's own update. Timings come in pairs, since some train the actor every other time."""
    rows: dict[str, Any] = {n: {"agent": n} for n in AGENTS if not hasattr(AGENTS[n], "offline")}
    rows |= {f"{name}_re3": {"agent": name, "exploration": "re3"} for name in ("drqv2", "sac")}
    results = in_turns(
        {row: (("ours:update", PAPER | each, 5, 2), {}) for row, each in rows.items()}
    )
    return {row: each | {"seconds": spread(each["seconds"])} for row, each in results.items()}


if __name__ == "__main__":
    parts = {"update": update, "run": run, "agents": agents}
    for part in sys.argv[1:] or parts:
        save(f"speed_{part}", parts[part]())
