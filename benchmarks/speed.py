"""Ours and the PyTorch baseline in turn, on a CPU, at the paper's settings on cheetah_run."""

import collections
from typing import Any

from benchmarks.measuring import in_a_process, save, spread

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
_TURNS, _UPDATES, _RUN_SECONDS, _MATRIX_SIDE = 3, 5, 25, 2048


def describe_updates(results: list[dict[str, Any]], flops: float, peak: float) -> dict[str, Any]:
    seconds = spread([value for result in results for value in result["seconds"]])
    return {
        "seconds": seconds,
        "gflops_per_second": round(flops / seconds["median"] / 1e9, 1),
        "share_of_peak": round(flops / seconds["median"] / peak, 3),
        "peak_mb": max(result["peak_mb"] for result in results),
    }


def main() -> None:
    settings, flops = (in_a_process(f"ours:{f}", PAPER) for f in ("resolved", "update_flops"))
    updates, runs, peaks = collections.defaultdict(list), collections.defaultdict(list), []
    for _ in range(_TURNS):
        for row, (changes, variables) in _OUR_ROWS.items():
            arguments: tuple[Any, ...] = ("ours:update", PAPER | changes, _UPDATES, 1)
            updates[f"ours_{row}"].append(in_a_process(*arguments, variables=variables))
        for row, (tuning, variables) in BASELINE_ROWS.items():
            arguments = ("baseline.speed:update", settings, tuning, _UPDATES, 1)
            updates[f"baseline_{row}"].append(in_a_process(*arguments, variables=variables))
        for side, module in (("ours", "ours"), ("baseline", "baseline.speed")):
            peaks.append(in_a_process(f"{module}:matrix_product_flops", _MATRIX_SIDE))
            runs[side].append(in_a_process(f"{module}:whole_run", settings, _RUN_SECONDS))
    figures = {
        "torch": updates["baseline_as_it_comes"][0]["torch"],
        "gflop_per_update": round(flops / 1e9, 1),
        "peak_gflops_per_second": round(max(peaks) / 1e9, 1),
        "update": {row: describe_updates(each, flops, max(peaks)) for row, each in updates.items()},
        "whole_run": {
            side: {n: spread([run[n] for run in each]) for n in ("fps", "peak_mb")}
            for side, each in runs.items()
        },
        "our_stages": runs["ours"][-1]["stages"],
    }
    save("speed", figures)


if __name__ == "__main__":
    main()
