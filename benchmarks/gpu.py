"""Usage: python -m benchmarks.gpu [--output=FILE]

Measures the paper's settings on cheetah_run on one GPU, and stops within eight minutes. The file is
written after each part. A part that fails is recorded. Running again adds what is missing, or
starts afresh if the code has changed.
"""

import hashlib
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from absl import flags

from benchmarks.measuring import RESULTS, in_a_process
from benchmarks.speed import BASELINE_ROWS, describe_update
from drqv2.errors import UserError
from drqv2.scripts.command import command, parse

_BUDGET_SECONDS = 460
_LARGEST_SHARE = 0.3  # Of the budget, so that a part that hangs leaves time for the rest.
_TUNINGS = {row: tuning for row, (tuning, _) in BASELINE_ROWS.items()} | {
    "cuda_graphs": ["channels_last", "compile", "cuda_graphs"],
    "cuda_graphs_bfloat16": ["channels_last", "compile", "cuda_graphs", "bfloat16"],
}
_SMALL: dict[str, Any] = {
    "task": "counting",
    "device": "cpu",
    "seed_frames": 200,
    "eval_every": 300,
    "env.image_size": 16,
    "agent.batch_size": 4,
    "agent.channels": 4,
    "agent.hidden_size": 8,
}


def parts(small: bool) -> dict[str, tuple[Any, ...]]:
    """The arguments of `in_a_process`, the most telling first."""
    given = _SMALL if small else {"task": "cheetah_run", "device": "gpu"}
    settings = in_a_process("ours:resolved", given)
    seconds, side, capacity = (0.2, 64, 1000) if small else (5, 8192, 1_000_000)
    repeats, burst = (2, 2) if small else (7, 16)

    def update(precision: str, group: int = 1) -> tuple[Any, ...]:
        changes = {"agent.precision": precision, "updates_per_dispatch": group}
        return "ours:update", settings | changes, repeats, burst

    def baseline(row: str) -> tuple[Any, ...]:
        return "baseline.speed:update", settings, _TUNINGS[row], repeats, burst

    def run(envs: int, location: str, **changes: Any) -> tuple[Any, ...]:
        changes |= {"num_envs": envs, "replay.location": location}
        return "ours:whole_run", settings | changes, seconds

    scheduled = {"num_envs": 16, "replay.location": "device", "frames": 6 * settings["eval_every"]}
    return {
        "flops": ("ours:update_flops", settings),
        **{f"peak_{p}": ("ours:matrix_product_flops", side, p) for p in ("float32", "bfloat16")},
        "update_ours_float32": update("float32"),
        "update_ours_bfloat16": update("bfloat16"),
        **{
            f"update_baseline_{r}": baseline(r)
            for r in ("as_it_comes", "channels_last", "bfloat16")
        },
        **{f"run_{n}_envs_{at}": run(n, at) for at in ("device", "disk") for n in (16, 4, 1)},
        "prefetcher": ("ours:prefetcher_rate", settings, 10 * repeats),
        "full_copy": ("full_copy:check", capacity),
        "run_baseline": ("baseline.speed:whole_run", settings, seconds),
        "run_with_evaluations": ("ours:with_evaluations", settings | scheduled),
        "update_ours_8_in_a_dispatch": update("float32", group=8),
        "run_16_envs_device_bfloat16": run(16, "device", **{"agent.precision": "bfloat16"}),
        **{f"update_baseline_{r}": baseline(r) for r in ("cuda_graphs", "cuda_graphs_bfloat16")},
    }


def measure(output: Path | None, small: bool, budget: float) -> Path:
    deadline = time.monotonic() + budget
    machine = in_a_process("measuring:machine")
    if machine["device"] == "cpu" and not small:
        raise UserError(
            'JAX has no GPU here. Run `pip install ".[cuda,benchmark]"`, or use --small.'
        )
    name = "small" if small else re.sub(r"\W+", "_", machine["device"]).lower()
    output = output or RESULTS / f"{name}.json"
    header = {"machine": machine, "small": small}
    results = json.loads(output.read_text()) if output.exists() else header
    if not header.items() <= results.items():
        raise UserError(f"{output} is from another machine or size. Choose another --output.")
    if results.get("code") != (code := _code_digest()):
        results = header | {"code": code}
    output.parent.mkdir(parents=True, exist_ok=True)
    results["missing"] = {}
    for part, arguments in parts(small).items():
        if part not in results:
            print(f"{part}, with {deadline - time.monotonic():.0f} s left", file=sys.stderr)
            try:
                seconds = min(deadline - time.monotonic(), budget * _LARGEST_SHARE)
                result = in_a_process(*arguments, timeout=seconds)
                results[part] = _with_rates(part, result, results)
            except subprocess.TimeoutExpired:
                results["missing"][part] = "out of time"
            except subprocess.CalledProcessError as error:
                results["missing"][part] = f"failed with status {error.returncode}"
        output.write_text(json.dumps(results, indent=1) + "\n")
    if results["missing"]:
        raise UserError(f"{output} lacks {', '.join(results['missing'])}. Run again to add them.")
    return output


def _code_digest() -> str:
    folders = ("benchmarks", "drqv2", "envs", "replay")
    paths = sorted(p for folder in folders for p in (RESULTS.parents[1] / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


def _with_rates(part: str, result: Any, results: dict[str, Any]) -> Any:
    peak = results.get("peak_bfloat16" if "bfloat16" in part else "peak_float32")
    if part.startswith("update_") and peak and "flops" in results:
        return describe_update(result, results["flops"], peak)
    return result


@command
def main(arguments: list[str]) -> None:
    values = flags.FlagValues()
    flags.DEFINE_string("output", None, "Default: the card's name, in benchmarks/results/.", values)
    flags.DEFINE_bool("small", False, "Only try the code, at a tiny size on the CPU.", values)
    parse(values, arguments, __doc__)
    output = Path(values.output) if values.output else None
    print(measure(output, values.small, _BUDGET_SECONDS).read_text())


if __name__ == "__main__":
    sys.exit(main(None))
