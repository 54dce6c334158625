"""Timing, a fresh process for each measurement, and the results files."""

import contextlib
import csv
import importlib
import json
import math
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"
SCRATCH = Path("runs/benchmarks")
_TURN = "BENCHMARK_WAITS_ITS_TURN"


def timings(
    call: Callable[[], object], repeats: int, warm_up: int = 1, lead_in: bool = False
) -> list[float]:
    """With `lead_in`, each turn begins with a call that is not timed.

    A virtual machine gives back the memory that a process has freed while the others had turns.
    """
    seconds = []
    for turn in range(warm_up + repeats):
        if os.environ.get(_TURN):
            input(f"{_TURN}\n")
            if lead_in and turn >= warm_up:
                call()
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds[warm_up:]


def log_rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


def spread(values: Sequence[float]) -> dict[str, float]:
    figures = {"median": statistics.median(values), "min": min(values), "max": max(values)}
    return {name: float(f"{value:.4g}") for name, value in figures.items()}


def megabytes(field: str, file: str = "/proc/self/status") -> float:
    """NaN in a sandbox that lacks the figure, which should not cost the timing beside it."""
    lines = Path(file).read_text().splitlines() if Path(file).exists() else []
    found = (int(line.split()[1]) for line in lines if line.startswith(field))
    return round(next(found, math.nan) / 976.6, 1)


def in_a_process(
    function: str,
    *arguments: Any,
    variables: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> Any:
    """Calls "module:function" under benchmarks/, so that its memory and its device are its own."""
    output = subprocess.check_output(
        _command(function, *arguments), env={**os.environ, **(variables or {})}, timeout=timeout
    )
    return json.loads(output.splitlines()[-1])


def in_turns(calls: Mapping[str, tuple[tuple[Any, ...], Mapping[str, str]]]) -> dict[str, Any]:
    """Like `in_a_process` for each (arguments, variables), but they take their `timings` in turn.

    A shared machine's speed drifts by more than the differences between them.
    """
    processes: dict[str, Any] = {}
    results: dict[str, Any] = {}
    with contextlib.ExitStack() as stack:
        while waiting := [name for name in calls if name not in results]:
            for name in waiting:
                if name in processes:
                    print(file=processes[name].stdin, flush=True)
                else:
                    command, variables = _command(*calls[name][0]), {_TURN: "1", **calls[name][1]}
                    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
                    process = subprocess.Popen(command, env=os.environ | variables, **pipes)
                    processes[name] = stack.enter_context(process)
                if (line := processes[name].stdout.readline()).strip() != _TURN:
                    results[name] = json.loads(line)
                    processes[name].wait()
    return {name: results[name] for name in calls}


@contextlib.contextmanager
def on_cores(count: int) -> Iterator[None]:
    """For the processes that start inside it."""
    allowed = os.sched_getaffinity(0)
    assert len(allowed) >= count, f"This needs {count} cores."
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def median_ratio(slower: Sequence[float], faster: Sequence[float]) -> float:
    """Of timings that were taken in turn, pair by pair, so that a drift cancels."""
    return round(statistics.median(a / b for a, b in zip(slower, faster, strict=False)), 2)


def _command(function: str, *arguments: Any) -> list[str]:
    return [sys.executable, "-m", "benchmarks.measuring", function, json.dumps(arguments)]


def machine() -> dict[str, Any]:
    from drqv2.runs import provenance  # Here, so that the baseline's process has no JAX.
    from drqv2.system.device import start_jax

    start_jax()
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {name.strip(): value for name, _, value in (line.partition(": ") for line in lines)}
    return {
        "cpu": facts.get("model name", platform.processor()),
        "family": facts.get("cpu family", ""),  # A virtual machine's name may hide the generation.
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
    try:
        print(json.dumps(function(*json.loads(sys.argv[2]))))
    except Exception as error:
        print(f"{error!r:.500}")  # For the caller's record. Its traceback goes to stderr.
        raise
