"""Timing, a fresh process for each measurement, and the results files."""

import importlib
import json
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"
SCRATCH = Path("runs/benchmarks")


def timings(call: Callable[[], object], repeats: int, warm_up: int = 1) -> list[float]:
    seconds = []
    for _ in range(warm_up + repeats):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds[warm_up:]


def spread(values: Sequence[float]) -> dict[str, float]:
    figures = {"median": statistics.median(values), "min": min(values), "max": max(values)}
    return {name: float(f"{value:.4g}") for name, value in figures.items()}


def megabytes(field: str, file: str = "/proc/self/status") -> float:
    lines = Path(file).read_text().splitlines()
    return round(next(int(line.split()[1]) for line in lines if line.startswith(field)) / 976.6, 1)


def in_a_process(
    function: str,
    *arguments: Any,
    variables: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> Any:
    """Calls "module:function" under benchmarks/, so that its memory and its device are its own."""
    command = [sys.executable, "-m", "benchmarks.measuring", function, json.dumps(arguments)]
    output = subprocess.check_output(
        command, env={**os.environ, **(variables or {})}, timeout=timeout
    )
    return json.loads(output.splitlines()[-1])


def machine() -> dict[str, Any]:
    from drqv2.training import provenance  # Here, so that the baseline's process has no JAX.
    from drqv2.training.device import start_jax

    start_jax()
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {name.strip(): value for name, _, value in (line.partition(": ") for line in lines)}
    return {
        "cpu": facts.get("model name", platform.processor()),
        "avx512": "avx512f" in facts.get("flags", ""),
        "cores": os.cpu_count(),
        "device": provenance.describe_device(),
        "versions": provenance.package_versions(),
    }


def save(name: str, figures: dict[str, Any]) -> None:
    text = json.dumps(figures | {"machine": in_a_process("measuring:machine")}, indent=1)
    (RESULTS / f"{name}.json").write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    module, name = sys.argv[1].split(":")
    function = getattr(importlib.import_module(f"benchmarks.{module}"), name)
    print(json.dumps(function(*json.loads(sys.argv[2]))))
