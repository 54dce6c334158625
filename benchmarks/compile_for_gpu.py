"""Usage: python -m benchmarks.compile_for_gpu [--kernels] [--check] [PROGRAM ...]

Compiles the programs of a `fast` run on cheetah_run for an H100, and runs none. It needs no card,
only `make install-cuda`. It fails if a program copies the replay's images or the agent's state,
or if the device's loop waits for the host more than once in a tick.
With no PROGRAM, it compiles them all and writes benchmarks/results/compiled_for_h100.json.
--check writes nothing, and fails if a program waits more often or moves over 2% more bytes than
that file says.
"""

import collections
import contextlib
import functools
import json
import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from absl import flags
from jax.experimental import topologies

import drqv2
from benchmarks import hlo
from benchmarks.measuring import RESULTS, in_a_process, save
from benchmarks.ours import cheetah_agent
from drqv2.batch import abstract_batch
from drqv2.config.schema import Config
from drqv2.envs.batch_pool import make_pool
from drqv2.errors import UserError, unknown_name
from drqv2.evaluation import policy
from drqv2.launch.assembly import assemble, make_learner
from drqv2.replay import device as ring
from drqv2.sampling.draws import plain_samples
from drqv2.scripts.command import command, parse
from drqv2.system import compilation, device
from drqv2.system.packing import first_of, pack_each
from drqv2.training import learner
from drqv2.training.places import single
from drqv2.training.places.stack import Stack, _is_counter

# An H100 SXM, from NVIDIA's data sheet. A GPU multiplies float32 as TF32.
_BYTES_PER_SECOND, _FLOPS, _BFLOAT16_FLOPS = 3.35e12, 495e12, 989e12
_H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  clock_rate_ghz: 1.98 core_count: 132 fpus_per_core: 128
  memory_bandwidth: 3352320000000 device_memory_size: 84942979072 l2_cache_size: 52428800
  shared_memory_per_core: 233472 shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  threads_per_core_limit: 2048 threads_per_block_limit: 1024 threads_per_warp: 32
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}
"""
_GROUP = 8  # Updates in a dispatch.
_RING_STEPS = 1_000_000


class Program(NamedTuple):
    function: Callable[..., Any]
    examples: tuple[Any, ...]
    donate: tuple[int, ...] = ()
    repeats: int = 1  # The figures are for one of these.
    most_waits: float = math.inf


def update(agent: str, precision: str) -> Program:
    config = _config(agent, precision)
    with _instead_of_compiling(single) as programs:
        learner.Learner(*cheetah_agent(config), config.seed, group=_GROUP)
    [grouped] = [
        p for p in programs if p.donate and len(jax.tree.leaves(p.examples[1])[0]) == _GROUP
    ]
    return grouped._replace(repeats=_GROUP)


def act(agent_name: str) -> Program:
    config = _config(agent_name)
    agent, spec = cheetah_agent(config)
    params = agent.policy_params(jax.eval_shape(agent.init, jax.random.PRNGKey(0)))
    with _instead_of_compiling(policy) as programs:
        policy.Policy(agent, spec, params, config, explore=True)
    return programs[0]


def replay_insert() -> Program:
    images = _ring()
    block = {"pixels": np.zeros((ring.BLOCK, images["pixels"].shape[1]), np.uint8)}
    return Program(ring.write_block, (images, block, np.int32(0)), donate=(0,))


def replay_sample() -> Program:
    agent, spec = cheetah_agent(_config("drqv2"))
    batches = abstract_batch(spec, agent.batch_spec, (_GROUP,))
    rows = {"batch": np.zeros(batches.frames["pixels"].shape[:3], np.uint32)}
    rest = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), batches._replace(frames={}))
    shapes = {"pixels": spec.observation["pixels"].shape}
    inputs = rows, plain_samples(rest)
    gather = functools.partial(ring.gather, shapes=shapes, like=first_of(inputs))
    return Program(gather, (_ring(), pack_each(inputs)), repeats=_GROUP)


def device_loop(seeds: int) -> Program:
    """A call of --simulator=device. Its figures are for one tick, after seeding."""
    import warp

    settings = {"task": "cheetah_run", "preset": "fast", "simulator": "device"}
    config = drqv2.make_config(settings | {"frames": 2 * _RING_STEPS // seeds})
    with (
        contextlib.ExitStack() as stack,
        _instead_of_compiling(single) as programs,
        mock.patch.object(single.Place, "allocate", single.Place.put),
        mock.patch.object(device, "room_bytes", lambda: math.inf),
        mock.patch.object(warp, "is_cuda_available", lambda: True),
        mock.patch("drqv2.envs.device.bridge._devices", lambda: ["cpu"]),
    ):
        parts = assemble(config, stack)
        parts.source.attach(make_learner(parts), None)
        function, (arrays, own, shared), donate = programs[-1][:3]
        pack = Stack(seeds, None)
        if seeds > 1:
            function, arrays = pack._for_all(function, _is_counter), pack.stacked_shapes(arrays)
        function = jax.jit(function, inline=True)
        function.eval_shape(arrays, own, shared)  # Warp allocates now, for so many worlds.
    return Program(function, (arrays, own, shared), donate, most_waits=1)


_AGENTS = ("drqv2", "drq", "sac_ae", "mrq", "tdmpc2")
PROGRAMS: dict[str, Callable[[], Program]] = {
    "drqv2_update_float32": functools.partial(update, "drqv2", "float32"),
    **{f"{agent}_update": functools.partial(update, agent, "bfloat16") for agent in _AGENTS},
    **{f"{agent}_act": functools.partial(act, agent) for agent in _AGENTS},
    "replay_insert": replay_insert,
    "replay_sample": replay_sample,
    "device_loop": functools.partial(device_loop, 1),
    "device_loop_ten_seeds": functools.partial(device_loop, 10),
}


def report(program: Program, show_kernels: bool = False) -> dict[str, Any]:
    """Raises UserError if the program copies what it should change in place, or only read."""
    place = jax.sharding.SingleDeviceSharding(_card())
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place), program.examples
    )
    lowered = jax.jit(program.function, donate_argnums=program.donate).lower(*shapes)
    compiled: Any = lowered.compile(compilation.compiler_options() or None)
    kernels, memory = hlo.kernels_of(compiled.as_text()), compiled.memory_analysis()
    if show_kernels:
        for k in sorted(kernels, key=lambda k: -k.bytes * k.calls)[:60]:
            print(f"{k.bytes / 1e6:8.1f} MB x{k.calls} {k.kind:12}{k.name:44}{k.result:.90}")
    refuse_copies(program, kernels, memory.alias_size_in_bytes)
    if transfer := hlo.transfer_in(compiled.as_text()):
        raise UserError(f"It calls on the host: {transfer}")
    if (waits := hlo.waits_in(compiled.as_text())) > program.most_waits:
        raise UserError(f"The host waits for the card {waits} times in a tick.")
    counts = collections.Counter[str]()
    for kernel in kernels:
        counts[kernel.kind] += kernel.calls
    seconds = sum(_least_seconds(kernel) * kernel.calls for kernel in kernels)
    return {
        "kernels": {kind: round(count / program.repeats, 1) for kind, count in counts.items()},
        "waits": waits / program.repeats,
        "temporary_mb": round(memory.temp_size_in_bytes / 1e6, 1),
        "moved_mb": round(hlo.bytes_moved(kernels) / program.repeats / 1e6, 1),
        "gflop": round(sum(k.flops * k.calls for k in kernels) / program.repeats / 1e9, 1),
        "roofline_ms": round(1000 * seconds / program.repeats, 4),
    }


def warp_kernels() -> dict[str, int]:
    """Compiles what drawing and stepping launch. Returns each module's bytes of machine code."""
    import warp

    config = drqv2.make_config({"task": "cup_catch", "renderer": "warp_batch", "device": "cpu"})
    with (
        mock.patch.object(warp, "launch", wraps=warp.launch) as launch,
        mock.patch.object(warp, "launch_tiled", wraps=warp.launch_tiled) as tiled,
        contextlib.closing(make_pool(config, 1)) as envs,
    ):
        from drqv2.envs.device.suite import Suite

        envs.reset({0: 0})
        for task, actions in (("cartpole_swingup", 1), ("cheetah_run", 6)):
            worlds = Suite(task, envs.spec, starts=1)
            state = worlds.reset(jax.random.split(jax.random.PRNGKey(0), 2))
            jax.eval_shape(worlds.advance, state, np.zeros((2, actions), np.float32))
    calls = launch.call_args_list + tiled.call_args_list
    kernels = [call.kwargs.get("kernel") or call.args[0] for call in calls]
    sizes = {}
    for module in {kernel.module for kernel in kernels}:
        with tempfile.TemporaryDirectory() as folder:
            warp.compile_aot_module(module, arch=90, module_dir=folder, use_ptx=False)
            [binary] = Path(folder).glob("*.sm90.cubin")
            sizes[module.name] = binary.stat().st_size
    return dict(sorted(sizes.items()))


def refuse_copies(program: Program, kernels: list[hlo.Kernel], in_place: int) -> None:
    kept = sum(_bytes(program.examples[place]) for place in program.donate)
    if in_place < kept:
        raise UserError(f"Only {in_place} of {kept} bytes are changed in place.")
    # The first argument is the state or the ring. Each copy reads and writes.
    copied = hlo.bytes_moved([k for k in kernels if k.kind == "copy"]) / 2 / program.repeats
    if copied > _bytes(program.examples[0]) / 10:
        raise UserError(f"It copies {copied / 1e6:,.1f} MB, which is over a tenth of its state.")
    if max(k.bytes for k in kernels) > _bytes(_ring()) / 2:
        raise UserError("It moves as many bytes as a copy of the replay's images would.")


def _least_seconds(kernel: hlo.Kernel) -> float:
    peak = _BFLOAT16_FLOPS if kernel.half_precision else _FLOPS
    return max(kernel.bytes / _BYTES_PER_SECOND, kernel.flops / peak)


def _bytes(tree: Any) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def _config(agent: str, precision: str = "bfloat16") -> Config:
    settings = {"agent": agent, "task": "cheetah_run", "agent.precision": precision}
    return drqv2.make_config(settings | {"preset": "fast"})


def _ring() -> dict[str, Any]:
    pixels = cheetah_agent(_config("drqv2"))[1].observation["pixels"]
    width = math.prod(pixels.shape)
    slots = ring.device_bytes({"pixels": pixels}, _RING_STEPS) // width
    return {"pixels": jax.ShapeDtypeStruct((slots, width), np.uint8)}


@functools.cache
def _card() -> Any:
    try:
        topology = topologies.get_topology_desc("", "cuda", target_config=_H100, topology="1x1x1")
    except (RuntimeError, NotImplementedError) as error:
        raise UserError("This JAX cannot compile for a GPU. Run `make install-cuda`.") from error
    return topology.devices[0]


@contextlib.contextmanager
def _instead_of_compiling(module: Any) -> Iterator[list[Program]]:
    """Collects what `module` would compile. Each "compiled" function gives only shapes."""
    programs: list[Program] = []

    def note(function: Any, *examples: Any, donate: tuple[int, ...] = (), **_: Any) -> Any:
        programs.append(Program(function, examples, donate))
        return functools.partial(jax.eval_shape, function)

    def blank_state(agent: Any, key: Any) -> Any:
        return jax.eval_shape(agent.init, key)

    with (
        mock.patch.object(module, "compile_ahead", note),
        mock.patch.object(learner, "_initial_state", blank_state),
    ):
        yield programs


@contextlib.contextmanager
def as_on_a_gpu() -> Iterator[None]:
    """Our code asks for the backend, and must take the branches that it takes on a card."""
    os.environ["JAX_PLATFORMS"] = "cpu"  # The CUDA plugin then asks for no driver.
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)  # A real card must tune its own.
    with mock.patch.object(jax, "default_backend", lambda: "gpu"):
        yield


@command
def main(arguments: list[str]) -> None:
    values = flags.FlagValues()
    flags.DEFINE_bool("kernels", False, "List the kernels that move the most bytes.", values)
    flags.DEFINE_bool("check", False, "Compare with the recorded figures.", values)
    names = [word for word in arguments if not word.startswith("-")]
    parse(values, [word for word in arguments if word not in names], __doc__)
    figures, record = {}, RESULTS / "compiled_for_h100.json"
    with as_on_a_gpu():
        for name in names or PROGRAMS:
            if name not in PROGRAMS:
                raise unknown_name("program", name, PROGRAMS)
            print(f"{name}:", flush=True)
            figures[name] = report(PROGRAMS[name](), values.kernels)
            print(f"  {figures[name]}")
            if values.check:
                recorded = json.loads(record.read_text())[name]
                for figure in ("moved_mb", "waits"):
                    if figures[name][figure] > 1.02 * recorded[figure]:
                        raise UserError(f"{name} has a {figure} of {recorded[figure]} in {record}.")
    if not names:
        figures["warp_sm90_bytes"] = in_a_process("compile_for_gpu:warp_kernels")
        print(f"Warp's kernels: {figures['warp_sm90_bytes']}")
        if not values.check:
            save(record.stem, figures)


if __name__ == "__main__":
    sys.exit(main(None))
