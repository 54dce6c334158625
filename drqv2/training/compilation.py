"""Compiles functions ahead of their first call, with the best options for the device."""

import functools
from collections.abc import Callable
from typing import Any

import jax

# XLA hands CPU convolutions to YNNPACK, whose weight gradient is many times slower than its own.
_FAST_CPU_CONVOLUTIONS = {"xla_cpu_experimental_ynn_fusion_type": ""}


@functools.cache
def compiler_options(deterministic: bool = False) -> dict[str, Any]:
    if jax.default_backend() != "cpu":
        return {"xla_gpu_deterministic_ops": True} if deterministic else {}
    try:
        jax.jit(lambda: 0).lower().compile(dict(_FAST_CPU_CONVOLUTIONS))
    except jax.errors.JaxRuntimeError:  # The option is experimental, and older JAX lacks it.
        return {}
    return _FAST_CPU_CONVOLUTIONS


def compile_ahead(
    function: Callable[..., Any],
    *examples: Any,
    donate: tuple[int, ...] = (),
    deterministic: bool = False,
) -> Callable[..., Any]:
    lowered = jax.jit(function, donate_argnums=donate).lower(*examples)
    return lowered.compile(compiler_options(deterministic) or None)
