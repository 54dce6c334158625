"""Usage: python -m benchmarks.gpu [--output=FILE]

Measures `fast` and then `paper` on cheetah_run on one GPU, and stops within eight minutes. MR.Q
and TD-MPC2 get a short stretch of `fast`, and the cartpole runs wholly on the device. Under
`alternatives`, a figure above 1 says that another of XLA's settings beats our default. The file is
written after each part. A part that fails is recorded. Running again adds what is missing, or
starts afresh if the code has changed.
"""

import hashlib
import importlib.util
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags

from benchmarks.measuring import RESULTS, in_a_process
from benchmarks.speed import BASELINE_ROWS, describe_update
from drqv2.errors import UserError
from drqv2.scripts.command import command, parse

_BUDGET_SECONDS = 460
_BASELINES = {row: BASELINE_ROWS[row][0] for row in ("as_it_comes", "bfloat16")} | {
    "cuda_graphs_bfloat16": ["channels_last", "compile", "cuda_graphs", "bfloat16"]
}
_CONVOLUTIONS_IN_GRAPHS = "--xla_gpu_enable_command_buffer=+CONVOLUTION"
_ASYNC_DISPATCH = {"PJRT_GPU_ENABLE_ASYNC_DISPATCH": "1"}
_SMALL: dict[str, Any] = {
    "task": "counting",
    "device": "cpu",
    "seed_frames": 200,
    "eval_every": 300,
    "log_every": 100,
    "env.image_size": 16,
    "agent.batch_size": 4,
    "agent.channels": 4,
    "agent.hidden_size": 8,
}


class Part(NamedTuple):
    call: tuple[Any, ...]  # The arguments of `in_a_process`.
    share: float = 0.25  # Of the budget at most, so that one that hangs leaves time for the rest.
    after: str = ""  # A part that must have worked.
    module: str = "drqv2"  # Without it, the part is left out.
    variables: Mapping[str, str] | None = None
    rival_of: str = ""  # The part that does the same with our defaults.


def parts(small: bool) -> dict[str, Part]:
    """The most telling come first. The later ones reuse what the first have compiled."""
    given = _SMALL if small else {"task": "cheetah_run", "device": "gpu"}
    fast = given | {"preset": "fast"} | ({"num_envs": 2} if small else {})
    paper = in_a_process("ours:resolved", given)
    seconds, side, capacity = (0.2, 64, 1000) if small else (5, 8192, 1_000_000)
    repeats, burst = (2, 2) if small else (7, 16)

    def draw(duration: float, **changes: Any) -> tuple[Any, ...]:
        return "many_envs:draw", fast | {"task": "cheetah_run"} | changes, duration

    def train(**changes: Any) -> tuple[Any, ...]:
        return "many_envs:train", fast | {"frames": 1000 if small else 100_000} | changes

    def run_of(agent: str) -> Part:
        """Its frames a second, where they go, and the time of an update alone."""
        sizes = {"agent.latent_size": 8, "agent.encoder": "small"} if small else {}
        seeding = {"seed_frames": 200 if small else 1000}  # Each of `paper`'s takes much longer.
        return Part(("ours:whole_run", fast | sizes | seeding | {"agent": agent}, seconds))

    def on_device(seeds: int, frames: int, in_warp: bool = True) -> Part:
        """Without Warp, the example's environment stands in for the cartpole."""
        settings = fast | {"simulator": "device", "task": "cartpole_swingup", "video_size": 0}
        settings |= {"frames": 400, "eval_max_frames": 20} if small else {"frames": frames}
        settings |= {"agent.noise_steps": frames // 8}  # Or the noise would not fall in time.
        if not in_warp:
            settings |= {"task": "examples.jax_environment:Reach", "stagger_frames": 50}
            settings |= {"observation": "state"}
        call = "worlds:train", settings, min(seeds, 2) if small else seeds
        return Part(call, share=0.9, module="mujoco_warp" if in_warp else "drqv2")

    def baseline(row: str) -> Part:
        call = "baseline.speed:update", paper, _BASELINES[row], repeats, burst
        return Part(call, module="torch")

    in_warp, grouped = {"renderer": "warp_batch"}, {"updates_per_dispatch": 2 if small else 8}
    peak, update = "ours:matrix_product_flops", ("ours:update", fast | grouped, repeats, burst)
    in_graphs = {"XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} {_CONVOLUTIONS_IN_GRAPHS}"}
    own = on_device(1, 80_000, in_warp=False)

    def rival(of: str, call: tuple[Any, ...], variables: Mapping[str, str] | None = None) -> Part:
        return Part(call, after=of, variables=variables, rival_of=of)

    return {
        "workers_start": Part(draw(0)),
        "run_fast": Part(train(), share=0.6, after="workers_start"),
        "rendering_gl": Part(draw(seconds), after="workers_start"),
        "rendering_warp_batch": Part(draw(seconds, **in_warp), module="mujoco_warp"),
        "flops": Part(("ours:update_flops", paper)),
        "peak_bfloat16": Part((peak, side, "bfloat16")),
        "update_fast_bfloat16": Part(update),
        "with_convolutions_in_graphs": rival("update_fast_bfloat16", update, in_graphs),
        "with_triton": rival("update_fast_bfloat16", (*update, {})),
        "with_async_dispatch": rival("update_fast_bfloat16", update, _ASYNC_DISPATCH),
        "device_own_one_seed": own,
        "loop_with_async_dispatch": rival("device_own_one_seed", own.call, _ASYNC_DISPATCH),
        **{f"run_fast_{agent}": run_of(agent) for agent in ("mrq", "tdmpc2")},
        "run_fast_warp_batch": Part(train(**in_warp), 0.6, "rendering_warp_batch", "mujoco_warp"),
        "device_own_ten_seeds": on_device(10, 80_000, in_warp=False),
        "device_cartpole_one_seed": on_device(1, 640_000),
        "device_cartpole_ten_seeds": on_device(10, 160_000),
        "full_copy": Part(("full_copy:check", capacity)),
        "peak_float32": Part((peak, side, "float32")),
        "update_paper_float32": Part(("ours:update", paper, repeats, burst)),
        "run_paper": Part(("ours:whole_run", paper, seconds)),
        "prefetcher": Part(("ours:prefetcher_rate", paper, 10 * repeats)),
        "run_baseline": Part(("baseline.speed:whole_run", paper, seconds), module="torch"),
        **{f"update_baseline_{row}": baseline(row) for row in _BASELINES},
    }


def measure(output: Path | None, small: bool, budget: float) -> Path:
    deadline = time.monotonic() + budget
    machine = in_a_process("measuring:machine")
    if machine["device"] == "cpu" and not small:
        raise UserError(
            'JAX has no GPU here. Run `pip install -e ".[cuda,benchmark]"`, or use --small.'
        )
    card = "small" if small else re.sub(r"\W+", "_", machine["device"]).lower()
    output = output or RESULTS / f"{card}.json"
    header = {"machine": machine, "small": small}
    results = json.loads(output.read_text()) if output.exists() else header
    if not header.items() <= results.items():
        raise UserError(f"{output} is from another machine or size. Choose another --output.")
    if results.get("code") != (code := _code_digest()):
        results = header | {"code": code}
    output.parent.mkdir(parents=True, exist_ok=True)
    results |= {"missing": {}, "left_out": {}}
    for name, part in parts(small).items():
        left = deadline - time.monotonic()
        if name in results:
            continue
        if not importlib.util.find_spec(part.module):
            results["left_out"][name] = f"{part.module} is not installed"
        elif part.after and part.after not in results:
            results["missing"][name] = f"needs {part.after}"
        else:
            print(f"{name}, with {left:.0f} s left", file=sys.stderr)
            try:
                seconds = min(left, budget * part.share)
                result = in_a_process(*part.call, variables=part.variables, timeout=seconds)
                results[name] = _with_rates(name, result, results)
                if part.rival_of:
                    gain = _speed(result) / _speed(results[part.rival_of])
                    results.setdefault("alternatives", {})[name] = round(gain, 3)
            except subprocess.TimeoutExpired:
                results["missing"][name] = "out of time"
            except subprocess.CalledProcessError as error:
                said = error.output.decode().strip().rpartition("\n")[2]
                results["missing"][name] = f"failed with status {error.returncode}: {said}"
        output.write_text(json.dumps(results, indent=1) + "\n")
    if results["missing"]:
        raise UserError(f"{output} lacks {', '.join(results['missing'])}. Run again to add them.")
    return output


def _code_digest() -> str:
    folders = ("benchmarks", "drqv2", "envs", "replay")
    paths = sorted(p for folder in folders for p in (RESULTS.parents[1] / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


def _speed(result: dict[str, Any]) -> float:
    if (seconds := result.get("seconds")) is None:
        return float(result["fps_of_each_seed"])
    return 1 / float(seconds["median"] if isinstance(seconds, dict) else statistics.median(seconds))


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
