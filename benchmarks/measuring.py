"""Timing, and the results files with the machine that they come from."""

import json
import os
import platform
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from drqv2.training import provenance

RESULTS = Path(__file__).parent / "results"


def median_seconds(call: Callable[[], object], repeats: int) -> float:
    """After one call that is not counted."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def spread(values: Sequence[float]) -> dict[str, float]:
    figures = {"median": statistics.median(values), "min": min(values), "max": max(values)}
    return {name: float(f"{value:.4g}") for name, value in figures.items()}


def save(name: str, figures: dict[str, Any]) -> None:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    machine = {
        "cpu": names[0] if names else platform.processor(),
        "cores": os.cpu_count(),
        "device": provenance.describe_device(),
        "versions": provenance.package_versions(),
    }
    text = json.dumps(figures | {"machine": machine}, indent=1)
    (RESULTS / f"{name}.json").write_text(text + "\n")
    print(text)
