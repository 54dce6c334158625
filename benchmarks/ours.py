"""Measurements of our side, each for `in_a_process`. They take dotted settings."""

import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

import drqv2
from benchmarks.measuring import megabytes, timings
from drqv2.agents.parts.adapter import draws_of
from drqv2.agents.parts.base import Agent
from drqv2.agents.registry import make_agent
from drqv2.batch import Batch, abstract_batch
from drqv2.config.schema import Config
from drqv2.kernels.dense import dot
from drqv2.kernels.library import xla_only
from drqv2.launch.assembly import bare_loop, place_for
from drqv2.launch.profiling import profile
from drqv2.sampling.draws import abstract_samples
from drqv2.specs import ArraySpec, Spec
from drqv2.system import compilation
from drqv2.system.device import start_jax
from drqv2.training.learner import Learner

Settings = dict[str, Any]


def resolved(settings: Settings) -> Settings:
    """With every default filled in, for the baseline, which has no RE3."""
    every = drqv2.make_config(settings).walk()
    return {each.name: each.value for each in every if not each.name.startswith("re3.")}


def update(
    settings: Settings, repeats: int, burst: int, options: dict[str, Any] | None = None
) -> dict[str, Any]:
    """On batches that are on the device already. Each timing is of `burst` dispatches."""
    config = drqv2.make_config(settings)
    if options is not None:
        compilation.CPU_OPTIONS = compilation.GPU_OPTIONS = options
    (agent, spec), group = cheetah_agent(config), max(config.updates_per_dispatch, 1)
    with xla_only(config.xla_only):
        learner = Learner(agent, spec, config.seed, place_for(config, agent, group), group)
    random = np.random.default_rng(0)
    blank = abstract_samples(spec, draws_of(agent), (group,))
    batches = jax.tree.map(lambda array: np.ones(array.shape, array.dtype), blank)
    for batch in [batches] if isinstance(batches, Batch) else [x.batch for x in batches.values()]:
        for name, frames in batch.frames.items():
            low, high = (0, 256) if name in spec.images else (-1, 1)
            batch.frames[name] = random.uniform(low, high, frames.shape).astype(frames.dtype)
    batches = jax.device_put(batches)

    def updates() -> None:
        for _ in range(burst):
            learner.update(batches, step=0)
        learner.wait()

    seconds = [total / burst / group for total in timings(updates, repeats, 2, lead_in=True)]
    return {"seconds": seconds} | _memory()


def update_flops(settings: Settings) -> float:
    """XLA's count, before it optimises anything. It serves for the baseline too."""
    agent, spec = cheetah_agent(drqv2.make_config(settings | {"device": "cpu"}))
    key = jax.random.PRNGKey(0)
    examples = jax.eval_shape(agent.init, key), abstract_batch(spec, agent.batch_spec), key, 0
    with xla_only():  # It cannot count inside our kernels.
        costs: Any = jax.jit(agent.update).lower(*examples).cost_analysis()
    return float(costs["flops"])


def matrix_product_flops(side: int, precision: str = "float32") -> float:
    start_jax()
    matrix = jax.random.normal(jax.random.PRNGKey(0), (side, side), precision)
    square = compilation.compile_ahead(lambda x: dot(x, x), matrix)
    return 2 * side**3 / min(timings(lambda: square(matrix).block_until_ready(), repeats=10))


def whole_run(settings: Settings, seconds: float) -> dict[str, Any]:
    report = profile(drqv2.make_config(settings | {"eval_episodes": 0}), seconds)
    return report | _memory()


def prefetcher_rate(settings: Settings, count: int) -> dict[str, float]:
    """From the disk to the device, on the seed frames, with nothing beside it."""
    config = drqv2.make_config(settings | {"replay.location": "disk"})
    with tempfile.TemporaryDirectory() as folder, bare_loop(config, Path(folder)) as loop:
        while not loop.updates_pending:
            loop.tick()
        loop.replay.commit()
        size = sum(array.nbytes for array in jax.tree.leaves(loop.replay.take(1)))
        seconds = sum(timings(lambda: loop.replay.take(1), count, 2 * config.replay.prefetch_depth))
    return {"batches_per_second": count / seconds, "gb_per_second": count * size / seconds / 1e9}


def _memory() -> dict[str, float]:
    stats = jax.local_devices()[0].memory_stats() or {}
    return {
        "peak_mb": megabytes("VmHWM"),
        "peak_gpu_mb": round(stats.get("peak_bytes_in_use", 0) / 1e6),
        "gpu_pool_mb": round(stats.get("peak_pool_bytes", 0) / 1e6),
    }


def cheetah_agent(config: Config) -> tuple[Agent, Spec]:
    start_jax(config.device)
    pixels = ArraySpec((config.env.image_size, config.env.image_size, 3), "uint8")
    seen = pixels if config.observation == "pixels" else ArraySpec((17,), "float32")
    spec = Spec({config.observation: seen}, 6, config.env.frame_stack, config.env.action_repeat)
    return make_agent(config, spec), spec
