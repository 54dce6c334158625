"""Times any side's training in the same way."""

from collections.abc import Callable
from typing import Any

from benchmarks.measuring import megabytes, timings


def measure(train: Callable[[], object], updates: Callable[[], int], turns: int) -> dict[str, Any]:
    """Call it after seeding. The first two stretches of training compile, and are not timed."""
    train()
    train()
    before = updates()
    seconds = timings(train, turns, warm_up=0)
    return {"seconds": seconds, "updates": updates() - before, "peak_mb": megabytes("VmHWM")}
