"""Compiles functions ahead of their first call, with the best options for the device."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from drqv2.system.memory import return_freed_memory

# Each is tried alone, since they are experimental and older JAX lacks some.
CPU_OPTIONS: dict[str, Any] = {
    # YNNPACK sums faster than XLA, but its convolutions' weight gradient is many times slower.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE",
    # This pass would remove the encoder's barriers before they have had their effect.
    "xla_disable_hlo_passes": "cse_barrier_expander",
    # Halves the scratch memory, each page of which faults anew in every update.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # Or bfloat16 would skip roundings that a GPU makes.
    "xla_allow_excess_precision": False,
}
_HASTY_CPU_OPTIONS: dict[str, Any] = {  # They save three quarters of the compiler's time.
    "xla_backend_optimization_level": 0,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}
# For Triton, XLA pads the trunk's inputs and splits small products. cuBLAS needs neither.
GPU_OPTIONS: dict[str, Any] = {"xla_gpu_enable_triton_gemm": False}
_REPEATABLE: dict[str, Any] = {
    "xla_gpu_deterministic_ops": True,
    # Or XLA would take the kernels that ordinary runs have chosen, repeatable or not.
    "xla_gpu_per_fusion_autotune_cache_dir": "",
}


@functools.cache
def compiler_options(deterministic: bool = False) -> dict[str, Any]:
    if jax.default_backend() != "cpu":
        options = {name: value for name, value in GPU_OPTIONS.items() if _is_supported(name, value)}
        return options | (_REPEATABLE if deterministic else {})
    options = dict(CPU_OPTIONS)
    if jax.__version_info__ < (0, 5):  # Trying a list there prints a fatal error, to no effect.
        options.pop("xla_disable_hlo_passes", None)
    return {name: value for name, value in options.items() if _is_supported(name, value)}


@functools.cache
def _hasty_options() -> dict[str, Any]:
    options = _HASTY_CPU_OPTIONS.items() if jax.default_backend() == "cpu" else ()
    return {name: value for name, value in options if _is_supported(name, value)}


@functools.cache
def _wide_options() -> dict[str, Any]:
    name, bits = "xla_cpu_prefer_vector_width", 512
    return {name: bits} if _is_supported(name, bits) else {}


def _is_supported(name: str, value: Any) -> bool:
    try:
        jax.jit(jax.lax.optimization_barrier).lower(0.0).compile({name: value})
    except RuntimeError:  # Not always JAX's own kind: 0.4.34 fails inside protobuf.
        return False
    return True


def compile_ahead(
    function: Callable[..., Any],
    *examples: Any,
    donate: tuple[int, ...] = (),
    deterministic: bool = False,
    seldom: bool = False,
    wide: bool = False,
) -> Callable[..., Any]:
    """A function that `seldom` runs is compiled in haste.

    A `wide` one uses all of AVX-512's lanes, and so may round otherwise.
    """
    lowered = jax.jit(function, donate_argnums=donate).lower(*examples)
    options = compiler_options(deterministic) | (_hasty_options() if seldom else {})
    options |= _wide_options() if wide else {}
    compiled = lowered.compile(options or None)
    return_freed_memory()  # Or glibc would keep the 200 MB that the compiler has freed.
    return compiled


def inputs_read(program: Any) -> set[int]:
    """The places of the arrays that a jaxpr computes with, or returns."""
    jaxpr = program.jaxpr
    read = {id(x) for step in jaxpr.eqns for x in step.invars} | set(map(id, jaxpr.outvars))
    return {place for place, x in enumerate(jaxpr.invars) if id(x) in read}
