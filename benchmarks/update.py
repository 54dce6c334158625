"""What each of XLA's options gains with --kernels=xla. Each row adds to the one before."""

from typing import Any

from benchmarks.measuring import in_turns, save, spread
from benchmarks.speed import HUGE_PAGES, PAPER
from drqv2.system.compilation import CPU_OPTIONS

_ON_XLA = PAPER | {"kernels": "xla"}
_YNNPACK = "xla_cpu_experimental_ynn_fusion_type"
_CHANGES = {
    "xla_defaults": {},
    "ynnpack_off": {_YNNPACK: ""},
    **{
        row: {option: CPU_OPTIONS[option]}
        for row, option in (
            ("ynnpack_for_sums", _YNNPACK),
            ("stored_relu", "xla_disable_hlo_passes"),
            ("memory_scheduler", "xla_cpu_scheduler_type"),
        )
    },
}

if __name__ == "__main__":
    calls: dict[str, Any] = {}
    options: dict[str, Any] = {}
    for row, change in _CHANGES.items():
        options = options | change
        repeats = 11 if change else 2  # The defaults are slow.
        calls[row] = ("ours:update", _ON_XLA, repeats, 1, options), {}
    calls["huge_pages"] = ("ours:update", _ON_XLA, 11, 1), HUGE_PAGES
    calls["two_in_a_dispatch"] = ("ours:update", _ON_XLA | {"updates_per_dispatch": 2}, 2, 1), {}
    results = in_turns(calls).items()
    save("update", {row: each | {"seconds": spread(each["seconds"])} for row, each in results})
