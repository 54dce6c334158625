"""What each change to the paper's update gains on a CPU. Each row adds to the one before."""

import collections

from benchmarks.measuring import in_a_process, save, spread
from benchmarks.speed import HUGE_PAGES, PAPER
from drqv2.training.compilation import CPU_OPTIONS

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
    seconds: dict[str, list[float]] = collections.defaultdict(list)
    for turn in range(3):
        options: dict[str, object] = {}
        for row, change in _CHANGES.items():
            options |= change
            if change or turn == 0:  # The defaults take minutes.
                seconds[row] += in_a_process("ours:update", PAPER, 4, 1, options)["seconds"]
        seconds["huge_pages"] += in_a_process("ours:update", PAPER, 4, 1, variables=HUGE_PAGES)[
            "seconds"
        ]
    grouped = PAPER | {"updates_per_dispatch": 2}
    seconds["two_in_a_dispatch"] = in_a_process("ours:update", grouped, 2, 1)["seconds"]
    save("update", {row: spread(values) for row, values in seconds.items()})
